"""The contracts of the parts before and after a search: readers to report sections."""

import json
import os
from collections.abc import Iterator
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from attrs import evolve

from mixsel.api.loading import load
from mixsel.api.selection import select
from mixsel.io.cells import Cells, RawRows
from mixsel.io.readers.dispatch import convert_rows
from mixsel.io.readers.files import describe_content
from mixsel.model import Table
from mixsel.model.guard import is_built_in
from mixsel.model.json_values import to_json_value
from mixsel.plugin import Pilot, ReaderInput
from mixsel.plugin.plugin_errors import GuardedPart
from mixsel.preprocessing.pipeline import prepare_dataset
from mixsel.report.document import Document
from mixsel.report.renderers.html import render_html
from mixsel.report.renderers.latex import render_latex
from mixsel.report.renderers.markdown import render_markdown
from mixsel.report.renderers.terminal import render_text
from mixsel.testing.fixture import Scene


def check_reader(part: Any, fixture: Scene) -> Iterator[str]:
    reader = GuardedPart(part)
    unrelated_files = [
        describe_content(b"", "empty", {}),
        describe_content(b"x,y\n1,2\n", "table.csv", {}),
        describe_content(bytes(range(255, -1, -1)), "binary.unknown", {}),
    ]
    accepts_files = [reader.can_read(source) for source in unrelated_files]
    accepts_any_object = reader.can_read(ReaderInput(value=object()))
    cls: type = type(part)
    if (all(accepts_files) or accepts_any_object) and not is_built_in(cls):
        yield "`can_read` accepts unrelated inputs, which hides them from the built-in readers."
    if fixture.example is None:
        return
    source = ReaderInput(value=fixture.example)
    if isinstance(fixture.example, str | os.PathLike):
        path = Path(fixture.example)
        source = describe_content(path, path.name, {})
    if not reader.can_read(source):
        yield "`can_read` rejects the example."
        return
    expected = convert_rows(reader.read_columns(source))
    source = evolve(source, path=None)  # as for a compressed file or standard input
    if reader.can_read(source):
        actual = convert_rows(reader.read_columns(source))
        if not _has_same_cells(actual, expected):
            yield "A second read of the example, with `path` set to None, gives different values."


def _has_same_cells(first: RawRows, second: RawRows) -> bool:
    if isinstance(first, Cells) and isinstance(second, Cells):
        return first.frame.equals(second.frame)
    if isinstance(first, Cells) or isinstance(second, Cells):
        return False
    return np.array_equal(first, second, equal_nan=True)


def _build_pilot(fixture: Scene) -> Pilot:
    """The Scene of a preprocessor has run no other, so its rows are in the user's units."""
    block = fixture.data.pilot
    spreads = fixture.data.preparation.spread
    medians = np.nanmedian(np.unique(block.rows, axis=0), axis=0)
    return Pilot(
        values=block.rows,
        weights=block.weights,
        medians=medians,
        spreads=spreads,
        fences=medians + np.outer([-10, 10], spreads),
        procedure=fixture.procedure,
    )


def call_preprocessor(part: Any, fixture: Scene) -> Any:
    return GuardedPart(part)(_build_pilot(fixture), fixture.data.preparation)


def check_preprocessor(part: Any, fixture: Scene) -> Iterator[str]:
    pilot = _build_pilot(fixture)
    scaled = fixture.data.preparation.rescale_columns(pilot.medians, 2 * pilot.spreads)
    for before in (fixture.data.preparation, scaled):
        after = GuardedPart(part)(pilot, before).preparation
        if after.columns != before.columns:
            yield "It changes `preparation.columns`. Return `excluded` or a `projection` instead."
        elif not np.allclose(after.spread * after.scale, before.spread * before.scale):
            yield "Its `scale` and `spread` are inconsistent. Use preparation.rescale_columns."
    # The pipeline restarts after an exclusion or a projection, and rejects one that never ends.
    table = Table(values=pilot.values, columns=scaled.columns, weights=pilot.weights)
    prepare_dataset(table, evolve(fixture.procedure, preprocessors=(part,)))


def check_analysis(part: Any, fixture: Scene) -> Iterator[str]:
    for result in _select_results(fixture):
        first, second = (to_json_value(GuardedPart(part)(result)) for _ in range(2))
        if json.dumps(first) != json.dumps(second):
            yield "Two calls on the same result differ. Seed random numbers with `result.seed`."


def _select_results(fixture: Scene) -> list[Any]:
    block = fixture.data.rows()
    rows = fixture.data.preparation.restore(block.rows)
    return [select(rows, fixture.procedure, k=k, weights=block.weights) for k in ("2:3", 1)]


def check_section(part: Any, fixture: Scene) -> Iterator[str]:
    if not isinstance(part.position, Real):
        yield "`position` is not a number."
    results = _select_results(fixture)
    with TemporaryDirectory() as directory:  # a loaded result has no rows
        results[0].save(path := Path(directory, "result.json"))
        results.append(load(path))
    for result in results:
        for detailed in (False, True):
            document = GuardedPart(part)(result, detailed)
            if not isinstance(document, Document):
                yield f"It returned {type(document).__name__}, but Document is required."
                return
            if render_text(document) != render_text(part(result, detailed)):
                yield "Two calls on the same result gave different documents."
            render_html(document, prefer_matplotlib=False)
            render_markdown(document)
            render_latex(document)
