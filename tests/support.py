"""Data, contexts and assertions that many tests use."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from attrs import frozen

from mixsel.config.procedures import resolve_procedure
from mixsel.engine.context import Run
from mixsel.errors import MixselError
from mixsel.io.tables import read_table
from mixsel.preprocessing.pipeline import prepare_dataset

EXAMPLES = Path(__file__).parent.parent / "examples"
FIXTURES = Path(__file__).parent / "data"


def make_blobs(k=3, d=2, n=300, separation=8.0, seed=0):
    """Rows and labels of k unit normal clusters whose closest centres are `separation` apart."""
    rng = np.random.default_rng(seed)
    candidates = rng.uniform(size=(50, k, d))
    gaps = np.linalg.norm(candidates[:, :, None] - candidates[:, None], axis=3) + 9 * np.eye(k)
    closest = gaps.min(axis=(1, 2))
    labels = np.arange(n) % k
    centres = candidates[closest.argmax()] * separation / closest.max()
    return centres[labels] + rng.normal(size=(n, d)), labels


def build_run(rows, procedure="em", k=None, weights=None, **options):
    """The Dataset and the context that parts would get in a run on `rows`."""
    recipe = resolve_procedure(procedure, options)
    data = prepare_dataset(read_table(rows, weights=weights), recipe).data
    return data, Run.start(data, recipe, k)


def make_part_class(kind, call=None, decorate=frozen, **members):
    """The class of a part called "mine", declared as a third party would."""
    members = {"name": "mine", "__module__": __name__, **members}
    return decorate(type(kind)("Mine", (kind,), members | ({"__call__": call} if call else {})))


@contextmanager
def raises_code(code, **fields):
    """Expect a MixselError with this code, whose fields include `fields`."""
    with pytest.raises(MixselError) as caught:
        yield caught
    assert caught.value.code == code, str(caught.value)
    assert {name: caught.value.fields[name] for name in fields} == fields


def get_note_fields(holder, code):
    """The fields of the first of `holder.notes` with this code, or None."""
    return next((note.fields for note in holder.notes if note.code == code), None)
