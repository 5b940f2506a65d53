"""What commit 4fab865 documented, generated or saved still works.

The files in tests/data/released were written by that commit, and must never be regenerated.
"""

import json
import pkgutil
import runpy

import attrs
import numpy as np
import pandas as pd
import pytest

import mixsel
from manual import run_page
from mixsel import model, plugin
from mixsel.config.options import build_part
from mixsel.config.procedures import resolve_procedure
from mixsel.plugin import hooks
from mixsel.testing import check_part
from support import EXAMPLES, FIXTURES

RELEASED = FIXTURES / "released"
ROWS = pd.read_csv(EXAMPLES / "penguins.csv").iloc[::20]
RELEASED_OPTIONS = {
    "auto": {
        "preprocessors": ["redundant-columns", "scaling", "rounding"],
        "search.initialiser.iterations": 100,
    },
    "em": {"preprocessors": ["redundant-columns", "scaling", "rounding"]},
    "kmeans": {"preprocessors": ["redundant-columns", "scaling", "rounding"]},
    "lpa": {"analyses": []},
    "procedure-a": {"families": ["VVV"], "search.fallback": False, "search.initialiser.most": 2000},
}
"""The options that restore the released parts of a built-in procedure whose defaults differ."""


def read_json_lines(name):
    return list(map(json.loads, (RELEASED / name).read_text(encoding="utf-8").splitlines()))


def parametrise_files(pattern):
    return pytest.mark.parametrize("path", sorted(RELEASED.glob(pattern)), ids=lambda p: p.name)


def assert_contains(actual, expected):
    """Every value of the JSON `expected` is in `actual`, which may have further keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("expected", read_json_lines("predictions.jsonl"), ids=lambda e: e["name"])
def test_saved_file_opens_whole_and_predicts_the_same(expected):
    path = RELEASED / f"{expected['name']}.json"
    loaded = mixsel.load(path)
    assert loaded.predict(ROWS).tolist() == expected["labels"]
    np.testing.assert_allclose(loaded.predict_proba(ROWS), expected["probabilities"], atol=1e-8)
    document = json.loads(path.read_text(encoding="utf-8"))
    if "selected" in document and loaded.data.preparation.transforms:
        # The file's "means" are back-transformed locations, and its covariances are linearised.
        np.testing.assert_allclose(loaded.centres, document["selected"].pop("means"))
        del document["selected"]["covariances"]
    assert_contains(loaded.to_dict(), document)
    assert "bill_length_mm" in getattr(loaded, "report", loaded.__str__)()


def test_saved_bootstrap_gives_its_tables():
    loaded = mixsel.load(RELEASED / "em-bootstrap.json")
    assert set(loaded.bootstrap_tables()) == {"tests", "stability", "errors"}


def test_take_replaces_saved_notes_about_the_selected_step():
    loaded = mixsel.load(RELEASED / "em-taken.json")
    assert "engine.step_taken" in [note.code for note in loaded.notes]
    restored = loaded.take(step=loaded.extras["taken_from"])
    assert "engine.step_taken" not in [note.code for note in restored.notes]


@parametrise_files("procedures/*.toml")
def test_procedure_file_resolves_to_same_parts(path):
    saved = resolve_procedure(path)
    built_in = resolve_procedure(path.stem, RELEASED_OPTIONS.get(path.stem))
    assert attrs.evolve(saved, description="") == attrs.evolve(built_in, description="")


@parametrise_files("plugins/*.py.txt")
def test_plugin_passes_contract(path):
    namespace = runpy.run_path(str(path), run_name="released_plugin")
    (part_class,) = (
        value
        for value in namespace.values()
        if isinstance(value, type) and value.__module__ == "released_plugin"
    )
    check_part(part_class())


@parametrise_files("manual/*.md")
def test_manual_code_runs(path, tmp_path, monkeypatch, fresh_registry):
    run_page(path, tmp_path, monkeypatch)


@pytest.mark.parametrize(("section", "names"), read_json_lines("reference-names.jsonl"))
def test_reference_names_exist(section, names):
    chapter, _, title = section.partition("/")
    if chapter == "Functions":
        owners = [pkgutil.resolve_name(name) for name in names]
        assert all(map(callable, owners))
        return
    if section == "Procedures":
        assert [resolve_procedure(name).name for name in names] == names
        return
    if chapter.startswith("Parts: "):
        kind = chapter.removeprefix("Parts: ")
        owners = [build_part(kind, name, kind) for name in title.split(", ")]
        names = [name.partition(".")[0] for name in names]
    else:
        modules = {"Protocols": plugin, "Values": model}
        owner = {"Hooks": hooks, "Procedures": plugin.Procedure}.get(chapter)
        owners = [owner or getattr(modules[chapter], title)]
    assert [name for owner in owners for name in names if not hasattr(owner, name)] == []
