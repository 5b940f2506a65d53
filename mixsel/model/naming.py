"""How clusters are displayed: by the user's names, or by numbers from 0 or 1."""

import csv
import numbers
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import field, frozen

from mixsel.errors import MixselError, Note
from mixsel.model.arrays import Array

NamesLike = str | Iterable[str]
"""A name for each cluster in order, or one string of them as a line of CSV."""


@frozen
class Naming:
    """The display form of cluster indices. Every output converts an index with one of its methods.

    The indices themselves, as in `labels` and `predict`, always count from 0.
    """

    names: tuple[str, ...] = field(default=())
    """One for each cluster, or none."""
    number_from: int = field(default=0)

    @names.validator
    def _validate_names(self, _: object, names: tuple[str, ...]) -> None:
        if not all(name.strip() for name in names):
            raise MixselError(Note("naming.empty_name", names=list(names)))
        # Names become column headers, which spreadsheets and databases compare without case.
        keys = [unicodedata.normalize("NFC", name).casefold() for name in names]
        counts = Counter(keys)
        for name, key in zip(names, keys, strict=True):
            if counts[key] > 1:
                raise MixselError(Note("naming.duplicate_name", name=name))

    @number_from.validator
    def _validate_number_from(self, _: object, value: int) -> None:
        if type(value) is not int or value not in (0, 1):
            raise MixselError(Note("naming.invalid_first_number", value=value))

    def get_label(self, cluster: int) -> str | int:
        """The value for a table's `cluster` column: the name, or else the number."""
        return self.names[cluster] if self.names else int(cluster) + self.number_from

    def format_name(self, cluster: int, noun: str = "") -> str:
        """The name, or else the number after any `noun`, as in "class 2"."""
        if self.names:
            return self.names[cluster]
        return f"{noun} {self.get_label(cluster)}".lstrip()

    def convert_labels(self, labels: Array) -> Array:
        """`get_label` of each index. An unusable row's -1 stays, or is "" among names."""
        if self.names:
            return np.asarray(np.array([*self.names, ""])[labels])
        return np.where(labels < 0, labels, labels + self.number_from)

    def format_note(self, text: str) -> str:
        """A Note with the indices in its fields `cluster` and `clusters` displayed.

        `clusters` is a list of indices, or of pairs of them. The Note's fields keep the indices.
        """
        note = Note.from_text(text)
        fields = dict(note.fields)
        if isinstance(fields.get("cluster"), numbers.Integral):
            fields["cluster"] = self._format_indices(fields["cluster"])
        if isinstance(fields.get("clusters"), list | tuple):
            fields["clusters"] = list(map(self._format_indices, fields["clusters"]))
        if fields.keys() & {"cluster", "clusters"}:
            # A loaded Note may have another release's fields, or an uninstalled catalogue.
            with suppress(LookupError, OSError, TypeError, ValueError):
                formatted = str(Note(note.code, **fields))
                return Note.from_text(formatted, note.code, note.severity, note.fields)
        return text

    def _format_indices(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"({', '.join(map(self._format_indices, value))})"
        return self.format_name(value)


def parse_names(names: NamesLike) -> tuple[str, ...]:
    """The names without outer spaces. In a string, double quotes enclose a name with a comma."""
    values: Any = names
    if isinstance(names, str):
        with suppress(csv.Error):
            values = next(csv.reader([names], skipinitialspace=True))
    is_ordered = isinstance(values, Iterable) and not isinstance(values, str | Mapping | Set)
    texts = list(values) if is_ordered else [None]
    if not all(isinstance(text, str) for text in texts):
        raise MixselError(Note("naming.invalid_names", value=names))
    return tuple(str(text).strip() for text in texts)
