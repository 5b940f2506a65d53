"""`mixsel new-plugin` creates a working package. CI also installs, lints and type-checks each."""

import inspect
import re
import runpy
import sys
import tomllib
from functools import partial
from importlib import import_module

import pytest
from click.testing import CliRunner

import mixsel
from mixsel.cli import main
from mixsel.cli.new_plugin import KINDS, TEMPLATE_DIRECTORY, new_plugin
from mixsel.plugin.hooks import HOOKS
from mixsel.plugin.loading import PluginLoader
from support import EXAMPLES, raises_code

KINDS_WITHOUT_PROCEDURE = ("classifier", "reader", "report-section")


@pytest.fixture(autouse=True)
def _isolate_package(tmp_path, monkeypatch, fresh_registry):
    monkeypatch.chdir(tmp_path)
    yield
    for name in [name for name in sys.modules if name.startswith("mixsel_my_idea")]:
        del sys.modules[name]


def run_new_plugin(*arguments):
    return CliRunner().invoke(main, ["new-plugin", *arguments])


def test_every_kind_has_template():
    assert {kind.replace("-", " ") for kind in KINDS} == set(HOOKS.values()) - {"procedure"}


@pytest.mark.parametrize("kind", KINDS)
def test_generated_package_loads_and_passes_tests(kind, tmp_path, monkeypatch):
    assert run_new_plugin("my-idea", "--kind", kind).exit_code == 0
    project = tomllib.loads((tmp_path / "my-idea/pyproject.toml").read_text())["project"]
    (module,) = project["entry-points"]["mixsel"].values()
    (tmp_path / "my-idea/src" / module / "messages.toml").touch()  # not a procedure
    monkeypatch.syspath_prepend(tmp_path / "my-idea/src")
    loader = PluginLoader("", "", "")
    loader.load_plugin(partial(import_module, module))
    assert loader.problems == []
    has_procedure = kind not in KINDS_WITHOUT_PROCEDURE
    kinds = [kind.replace("-", " "), "procedure"] if has_procedure else [kind.replace("-", " ")]
    assert list(loader.entries) == [(entry_kind, "my-idea") for entry_kind in kinds]
    namespace = runpy.run_path(f"my-idea/tests/test_{module}.py")
    tests = [test for name, test in namespace.items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        test(**dict.fromkeys(inspect.signature(test).parameters, tmp_path))
    if has_procedure:
        result = mixsel.select(EXAMPLES / "penguins.csv", "my-idea", k=3, truth="species")
        assert result.agreement.adjusted_rand > 0.5


def test_family_density_is_zero_outside_support():
    run_new_plugin("my-idea", "--kind", "family")
    mixsel.register(runpy.run_path("my-idea/src/mixsel_my_idea/part.py")["MyIdeaFamily"])
    model = {"family": "my-idea", "means": [1.0], "covariances": 0.25}
    study = mixsel.simulate(model, "em", runs=1, k=1)  # a normal fit has mass below 0
    assert study.trials[0].similarity == pytest.approx(0.94, abs=0.02)
    keywords = {"procedure": "em", "k": 1, "options": {"options.families": ["my-idea"]}}
    result = mixsel.classify([1, 2, 3, 11, 12, 14], list("aaabbb"), "mixture", **keywords)
    assert result.predict([-1, 2, 13]).tolist() == [None, "a", "b"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["3d"], "plugin.invalid_package_name"),
        (['a"b'], "plugin.invalid_package_name"),
        (["runnalls"], "plugin.package_name_taken"),
        (["em"], "plugin.package_name_taken"),
        (["mixsel-plugins"], "plugin.package_name_taken"),
        (["mine", "--kind", "famly"], "plugin.unknown_template"),
        (["full"], "plugin.directory_exists"),
        (["full/notes.txt/mine"], "plugin.cannot_create"),
    ],
)
def test_invalid_request_writes_nothing(arguments, code, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/notes.txt").write_text("mine")
    with raises_code(code) as caught:
        new_plugin(arguments, standalone_mode=False)
    assert "famly" not in arguments or caught.value.fields["hint"].fields == {"name": "family"}
    assert run_new_plugin(*arguments).exit_code == 2
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["full", "notes.txt"]


def test_templates_and_examples_import_only_public_modules():
    paths = [*TEMPLATE_DIRECTORY.glob("*.py.tmpl"), *EXAMPLES.glob("mixsel-*/*/**/*.py")]
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    modules = set(re.findall(r"(?:from|import) (mixsel(?:\.|_plugins)\S*)", text))
    public = r"mixsel\.(errors|model|plugin|testing|report\.document|(numerics|toolkit)\.\w+)"
    assert "mixsel.plugin" in modules
    assert [module for module in modules if not re.fullmatch(public, module)] == []
