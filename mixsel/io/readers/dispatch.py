"""Offer an input to the registered readers, and convert the result to Cells or an array."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from attrs import evolve

from mixsel.config.options import build_registered_parts
from mixsel.errors import MixselError
from mixsel.io.annotated import AnnotatedCells
from mixsel.io.cells import Cells, RawRows
from mixsel.io.column_names import generate_names
from mixsel.io.inference.arrays import convert_array
from mixsel.io.matrices import convert_matrix, is_matrix
from mixsel.io.readers import files
from mixsel.io.settings import ReaderSettings
from mixsel.plugin import AnnotatedData, Reader, ReaderInput, guard_part

FALLBACK_READER = "delimited"
"""The name of the reader that accepts any file, and is therefore asked last."""


def select_reader(source: ReaderInput) -> Reader:
    """The first reader that accepts `source`: plugins, then built-in readers, then the fallback."""
    readers = build_registered_parts("reader")
    ordered: list[Reader] = sorted(readers, key=lambda reader: reader.name == FALLBACK_READER)
    return next(reader for reader in ordered if guard_part(reader).can_read(source))


def run_reader(source: ReaderInput) -> RawRows:
    return convert_rows(guard_part(select_reader(source)).read_columns(source))


def read_input(data: Any, settings: ReaderSettings) -> RawRows:
    """The rows of a path, of "-" for standard input, or of a Python object."""
    if isinstance(data, Cells):
        return data
    if not isinstance(data, str | os.PathLike):
        return run_reader(ReaderInput(value=data, settings=settings.to_keywords()))
    origin = "standard input" if data == "-" else os.fspath(data)
    with files.annotate_errors(origin):
        rows = run_reader(files.open_file(data, settings.to_keywords()))
    if not isinstance(rows, Cells):
        return rows
    paths = () if data == "-" else (Path(data).expanduser().absolute(),)
    return evolve(rows, name=os.path.basename(origin), files=paths, native=None)


def is_series(data: Any) -> bool:
    """Whether `data` is a pandas or polars Series."""
    return (
        not hasattr(type(data), "columns") and hasattr(data, "to_frame") and hasattr(data, "name")
    )


def convert_rows(data: Any) -> RawRows:
    """A frame, Series, mapping or array with fields or text as Cells; anything else as floats."""
    if isinstance(data, Cells):
        return data
    if isinstance(data, AnnotatedData):
        return AnnotatedCells.from_cells(cast(Cells, convert_rows(data.columns)), data)
    if is_matrix(data):
        return cast(RawRows, convert_matrix(data))
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if not (isinstance(data, Mapping) or hasattr(type(data), "columns") or is_series(data)):
        try:
            return convert_array(data)
        except MixselError as error:
            if error.code != "reader.text_in_array":
                raise
        array = np.asarray(data, dtype=object)
        columns = array.reshape(len(array), -1).T
        cells = convert_rows(dict(zip(generate_names(len(columns)), columns, strict=True)))
        return evolve(cast(Cells, cells), named=False)
    from mixsel.io.readers.frames import convert_frame

    if not is_series(data):
        return convert_frame(data)
    if data.name in (None, ""):
        return evolve(convert_frame(data.to_frame(name="x1")), named=False)
    return convert_frame(data.to_frame())
