"""Plugins load in isolation, and each name resolves to one part."""

import json
import os
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import mixsel
from mixsel import MixselError, Procedure
from mixsel.cli import main
from mixsel.config.inventory import build_inventory
from mixsel.config.procedures import resolve_procedure
from mixsel.execution.processes import map_seeds
from mixsel.plugin.hooks import HOOKS
from mixsel.plugin.registry import get_registry, load_plugin_file
from support import make_blobs, raises_code

pytestmark = pytest.mark.usefixtures("fresh_registry")

ROWS = make_blobs(n=90)[0]
SOURCE_TEMPLATE = """
from __future__ import annotations

from attrs import frozen
from mixsel.plugin import Criterion, hookimpl, option

@frozen
class Steep(Criterion):
    "A steep penalty."
    name = "{name}"
    slope: float = option({slope}, "The cost of a parameter.")

    def __call__(self, steps, data, ctx):
        return [-2 * step.log_likelihood + self.slope * step.n_parameters for step in steps]

@hookimpl
def mixsel_criteria():
    return [Steep()]
"""
REGISTER_CALL = "import mixsel; mixsel.register(Steep)"


def make_source(name="steep", slope=5.0, suffix=""):
    return SOURCE_TEMPLATE.format(name=name, slope=slope) + suffix


@pytest.fixture
def install_package(tmp_path, monkeypatch):
    """Put a package on `sys.path` with pip's metadata. The last one installed is found first."""
    modules = []

    def write_package(package, source):
        directory = tmp_path / package
        module = package.replace("-", "_")
        metadata_directory = directory / f"{module}-2.1.dist-info"
        metadata_directory.mkdir(parents=True)
        (metadata_directory / "METADATA").write_text(f"Name: {package}\nVersion: 2.1\n")
        (metadata_directory / "entry_points.txt").write_text(f"[mixsel]\nextra = {module}\n")
        (directory / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(directory)
        modules.append(module)
        return directory

    yield write_package
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def data_path(tmp_path):
    np.savetxt(tmp_path / "rows.csv", ROWS, delimiter=",", header="x,y", comments="")
    return tmp_path / "rows.csv"


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_built_in_plugins_load_and_cover_every_kind():
    inventory = json.loads(run_cli("plugins", "--json").stdout)
    assert inventory["problems"] == []
    assert {part["kind"] for part in inventory["parts"]} == set(HOOKS.values()) - {"procedure"}


def test_installed_part_is_listed_and_runs(install_package):
    install_package("steep-plugin", make_source(suffix="print('hello')"))
    parts = json.loads(run_cli("plugins", "--json").stdout)["parts"]
    (steep,) = [part for part in parts if part["name"] == "steep"]
    assert (steep["package"], steep["version"]) == ("steep-plugin", "2.1")
    assert steep["options"]["slope"]["default"] == 5
    assert "steep-plugin 2.1" in run_cli("plugins").stdout
    result = mixsel.select(ROWS, "em", k="1:4", criterion="steep")
    assert result.n_clusters == 3
    assert result.procedure["versions"]["criterion steep"] == "steep-plugin 2.1"


BAD_SOURCE = make_source("bad")


@pytest.mark.parametrize(
    ("source", "code", "detail"),
    [
        ("import no_such_library", "located_exception", "ModuleNotFoundError"),
        ("import sys; sys.exit(3)", "located_exception", "SystemExit: 3 (bad_plugin.py, line 1)"),
        ("def (", "exception", "SyntaxError"),
        (BAD_SOURCE + "MIXSEL_API = 2", "api_mismatch", "version 2"),
        (f"{BAD_SOURCE}{REGISTER_CALL}; 1 / 0", "located_exception", "ZeroDivisionError"),
        (BAD_SOURCE.replace("return [Steep()]", "raise KeyError"), "located_exception", "KeyError"),
        (BAD_SOURCE.replace("[Steep()]", "[42]"), "not_a_part", "int"),
        (BAD_SOURCE.replace("@hookimpl", ""), "unmarked_hook", "@hookimpl"),
        (BAD_SOURCE.replace("_criteria", "_criterias"), "unknown_hook", "'mixsel_criteria'"),
        (BAD_SOURCE.replace("_criteria", "_fitters"), "wrong_kind", "'fitter'"),
        (make_source("bic"), "name_conflict", "by mixsel"),
    ],
    ids=lambda value: value[:20],
)
def test_faulty_plugin_is_reported_and_isolated(install_package, source, code, detail):
    install_package("bad-plugin", source)
    install_package("good-plugin", make_source())
    output = run_cli("plugins", "--json")
    (problem,) = json.loads(output.stdout)["problems"]
    assert output.exit_code == 0
    assert problem["package"] == "bad-plugin"
    assert detail in problem["cause"]
    assert build_inventory()["problems"][0]["cause"].code == f"plugin.{code}"
    assert ("criterion", "bad") not in get_registry().entries
    assert get_registry().find("criterion", "bic").package == "mixsel"
    assert resolve_procedure("em", {"criterion": "steep"}).criterion.slope == 5


def test_unknown_name_mentions_failed_plugin(install_package):
    install_package("bad-plugin", "import no_such_library")
    with raises_code("config.invalid_value") as caught:
        resolve_procedure("em", {"criterion": "steep"})
    assert caught.value.fields["cause"].fields["warning"].fields == {"packages": ["bad-plugin"]}
    output = run_cli("plugins")
    assert output.exit_code == 0
    assert "no_such_library" in output.stdout


@pytest.mark.parametrize("packages", [("one", "two"), ("two", "one")])
def test_name_resolution_ignores_install_order(install_package, packages):
    hook = "@hookimpl\ndef mixsel_procedures():\n    return __file__.replace('.py', '.toml')"
    for package in packages:
        slope = {"one": 1.0, "two": 2.0}[package]
        directory = install_package(package, make_source(slope=slope, suffix=hook))
        (directory / f"{package}.toml").write_text('extends = "em"\ncriterion = "steep"')
    with raises_code("config.invalid_value") as caught:
        resolve_procedure("em", {"criterion": "steep"})
    assert caught.value.fields["cause"].fields["choices"] == ["one:steep", "two:steep"]
    assert [resolve_procedure(name).criterion.slope for name in ("one", "two")] == [1, 2]
    config = mixsel.select(ROWS, "em", k=1, criterion="two:steep").procedure
    assert resolve_procedure(config).criterion.slope == 2


def test_working_directory_loads_no_code(install_package, monkeypatch):
    directory = install_package("uninstalled", "raise SystemExit")
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "path", [str(directory), "", *sys.path[1:]])
    assert get_registry().problems == []


def test_procedure_and_saved_result_load_no_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "uninstalled.py").write_text("open('executed', 'w').close()")
    document = mixsel.select(ROWS, "em", k=1).to_dict()
    for name in ("uninstalled", "uninstalled.py", "uninstalled:Part"):
        with raises_code("config.unknown_key", key="plugin"):
            resolve_procedure({"extends": "em", "plugin": name})
        with raises_code("config.invalid_value", key="criterion"):
            resolve_procedure({"extends": "em", "criterion": name})
        document["path"][0]["model"]["family"] = name
        (tmp_path / "saved.json").write_text(json.dumps(document))
        with pytest.raises(MixselError, match="There is no family"):
            mixsel.load(tmp_path / "saved.json")
    assert not (tmp_path / "executed").exists()


def test_registering_again_replaces_part():
    for slope in (1.0, 7.0):
        exec(make_source(slope=slope, suffix=REGISTER_CALL), {"__name__": "__main__"})
        mixsel.register(Procedure(name="mine", search="sweep", criterion="steep"))
        assert resolve_procedure({"extends": "mine"}).criterion.slope == slope


def test_script_cannot_register_package_name():
    with raises_code("plugin.name_taken", name="bic", package="mixsel"):
        exec(make_source("bic", suffix=REGISTER_CALL), {"__name__": "__main__"})


def test_plugin_file_works_in_cli_and_workers(tmp_path, data_path, monkeypatch):
    path = tmp_path / "json.py"
    # The alias exists only in the plugin's module, which workers do not have.
    path.write_text(make_source(suffix="Slope = float").replace("slope: float", "slope: Slope"))
    output = run_cli(
        "fit", data_path, "-p", "em", "-k", 3, "--criterion", "steep", "--plugin", path, "--json"
    )
    assert json.loads(output.stdout)["procedure"]["versions"]["criterion steep"] == "json.py"
    assert sorted(child.name for child in tmp_path.iterdir()) == ["json.py", "rows.csv"]

    def resolve_slope(slope):
        part = resolve_procedure("em", {"criterion": {"use": "steep", "slope": slope}}).criterion
        return part.slope, os.getpid()

    monkeypatch.setattr("mixsel.execution.processes.STARTUP_SECONDS", -1)
    slopes, process_ids = zip(*map_seeds(resolve_slope, [1, 2, 3], "", workers=2), strict=True)
    assert slopes == (1, 2, 3)
    assert process_ids[-1] != os.getpid()


@pytest.mark.parametrize(
    ("source", "code", "detail"),
    [
        (None, "plugin.file_not_found", "no such Python file"),
        ("x = 1", "plugin.file_empty", "registers nothing"),
        ("\n1 / 0", "plugin.file_failed", "line 2"),
    ],
)
def test_invalid_plugin_file_is_rejected(tmp_path, source, code, detail):
    if source:
        (tmp_path / "mine.py").write_text(source)
    with raises_code(code):
        load_plugin_file(tmp_path / "mine.py")
    output = run_cli("plugins", "--plugin", tmp_path / "mine.py", "--json")
    assert output.exit_code == 0
    assert detail in output.stdout


def test_cli_error_names_package_and_line(install_package, data_path):
    install_package("steep-plugin", make_source().replace("self.slope *", "self.slop *"))
    output = run_cli("fit", data_path, "-p", "em", "--criterion", "steep")
    assert output.exit_code == 2
    assert "criterion 'steep' from steep-plugin 2.1 raised AttributeError" in output.stderr
    assert "steep_plugin.py, line 14" in output.stderr
