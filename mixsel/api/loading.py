"""`load`: a saved result or classifier."""

from typing import Any

import attrs

from mixsel.api.result import Result
from mixsel.errors import MixselError, Note
from mixsel.io.writers.files import FilePath
from mixsel.persistence import results
from mixsel.persistence.documents import read_document
from mixsel.plugin import attribute_part_errors


@attribute_part_errors()
def load(path: FilePath) -> Any:
    """Open a saved Result, or a saved classifier."""
    document = read_document(path)
    if document.get("kind") == "classifier":
        from mixsel.api.classification import load_classifier

        return load_classifier(document)
    selection, partitions = results.from_document(document)
    return Result(**attrs.asdict(selection, recurse=False), partitions=partitions)


def load_result(path: FilePath) -> Result:
    """As `load`, but a saved classifier is refused."""
    result = load(path)
    if not isinstance(result, Result):
        raise MixselError(Note("persistence.not_a_clustering", path=path))
    return result
