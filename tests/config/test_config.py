"""Procedures from files, settings and objects, and the rejection of invalid keys and values."""

import json
import subprocess
import sys
import tomllib
from typing import Any

import numpy as np
import pytest
from attrs import frozen

import mixsel
from mixsel import MixselError, Procedure
from mixsel.config.inventory import build_inventory
from mixsel.config.options import build_part, structure_value, unstructure_value
from mixsel.config.procedures import parse_settings, resolve_procedure, to_config
from mixsel.plugin import Family, option
from mixsel.report.procedures import format_procedure, format_setting
from mixsel_plugins.em import EM, Sweep
from support import raises_code

INVENTORY = build_inventory()


@pytest.fixture
def write_procedure(tmp_path):
    def write_file(text, name="mine.toml", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding=encoding)
        return path

    return write_file


def apply_settings(procedure, *settings):
    return resolve_procedure(procedure, parse_settings(settings))


def get_root_cause(error):
    """The innermost Note of `error`."""
    note = error.note
    while hasattr(note.fields.get("cause"), "code"):
        note = note.fields["cause"]
    return note


@pytest.mark.parametrize("name", [record["name"] for record in INVENTORY["procedures"]])
def test_procedure_round_trips(name):
    procedure = resolve_procedure(name)
    assert procedure.description
    assert resolve_procedure(json.loads(json.dumps(to_config(procedure)))) == procedure
    assert resolve_procedure(procedure) == procedure
    table = tomllib.loads(format_procedure(procedure).plain)
    assert resolve_procedure({**table, "name": name}) == procedure


def test_toml_output_quotes_keys_and_escapes_strings():
    phases = {"最初 1": {"before": "coarse", "until": 40}}
    options = {"description": 'a "b"\n\x1b', "search.phases": phases}
    procedure = resolve_procedure("procedure-a", options)
    table = tomllib.loads(format_procedure(procedure).plain)
    assert table["description"] == options["description"]
    assert list(table["search"]["phases"]) == ["最初 1", "coarse", "final"]


def test_resolving_does_not_import_tomlkit():
    code = "import sys, mixsel.config.procedures as p; p.resolve_procedure('auto'); "
    subprocess.run([sys.executable, "-c", code + "assert 'tomlkit' not in sys.modules"], check=True)


def test_extends_changes_only_named_keys(write_procedure):
    path = write_procedure('extends = "procedure-a"\nsearch.phases.final.merge = "measure1"')
    procedure = resolve_procedure(path)
    assert procedure.name == "mine"
    assert procedure.search == resolve_procedure("procedure-b").search
    assert procedure.search != resolve_procedure("procedure-a").search
    assert list(procedure.search.phases) == ["coarse", "final"]
    assert procedure.search.phases["final"].fitter.name == "l2e"


def test_extends_path_is_relative_to_file(write_procedure):
    write_procedure('extends = "em"\ncriterion = "aic"\nsearch.starts = 9', "inner/base.toml")
    path = write_procedure('extends = "base.toml"\nsearch.starts = 7', "inner/mine.toml")
    procedure = resolve_procedure(path)
    assert (procedure.criterion.name, procedure.search.starts) == ("aic", 7)


def test_file_does_not_shadow_procedure_name(write_procedure, tmp_path, monkeypatch):
    write_procedure('extends = "em"\ncriterion = "aic"', "em.toml")
    monkeypatch.chdir(tmp_path)
    assert resolve_procedure("em").criterion.name == "bic"
    assert resolve_procedure("em.toml").criterion.name == "aic"


def test_file_with_bom_and_crlf_is_read(write_procedure):
    path = write_procedure('extends = "em"\r\nscale = "none"\r\n', encoding="utf-8-sig")
    assert resolve_procedure(path).scale == "none"


@pytest.mark.parametrize(
    ("text", "encoding", "key", "code", "detail"),
    [
        ('extends = "mine.toml"', "utf-8", "extends", "config.circular_extends", "mine.toml"),
        ('extends = "procedur-a"', "utf-8", "extends", "plugin.unknown_name", "'procedure-a'"),
        ('extends = "absent.toml"', "utf-8", "extends", "config.unreadable_file", "absent.toml"),
        ("extends = 3", "utf-8", "extends", "config.invalid_extends", "3"),
        ('extend = "em"', "utf-8", "extend", "config.unknown_key", "'extends'"),
        ("extends = em", "utf-8", None, "config.invalid_toml", "line 1"),
        ('extends = "em"', "utf-16", None, "config.not_utf8", "mine.toml"),
        ("", "utf-8", "search", "config.wrong_type", "a search"),
    ],
)
def test_invalid_file_is_rejected(write_procedure, text, encoding, key, code, detail):
    with pytest.raises(MixselError, match=detail) as caught:
        resolve_procedure(write_procedure(text, encoding=encoding))
    assert (caught.value.fields.get("key"), get_root_cause(caught.value).code) == (key, code)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3", 3),
        ("1e-3", 0.001),
        ("true", True),
        ("kmeans++", "kmeans++"),
        ('"a, b"', "a, b"),
        ("EII, VVV", ["EII", "VVV"]),
        ("[EII]", ["EII"]),
        ('{use = "em", iterations = 2}', {"use": "em", "iterations": 2}),
    ],
)
def test_setting_is_toml_or_bare_words(text, expected):
    assert parse_settings([f"key={text}"]) == {"key": expected}


@pytest.mark.parametrize("value", [1e-7, False, "", "em", ["a"], {"a": {"b": [1, {"c": "d"}]}}])
def test_formatted_setting_parses_back(value):
    assert parse_settings([f"key={format_setting(value)}"]) == {"key": value}


def test_setting_overrides_defaults_and_list_elements():
    settings = ["families=EII,VVV", "families.noise=true", "search.fitter.iterations=5"]
    procedure = apply_settings("em", *settings)
    assert [family.label for family in procedure.families] == ["EII+noise", "VVV+noise"]
    assert procedure.search.fitter == EM(iterations=5)


def test_name_is_case_insensitive():
    assert apply_settings("em", "criterion=AIC").criterion.name == "aic"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["final.until=20", "new={until=9, merge='runnalls'}"], ["coarse", "final", "new"]),
        (["new={before='final', until=9}"], ["coarse", "new", "final"]),
        (["new={before='coarse', until=9}", "coarse.until=5"], ["new", "coarse", "final"]),
        (["new.after=coarse", "new.until=9"], ["coarse", "new", "final"]),
    ],
)
def test_setting_adds_phase_at_position(settings, expected):
    procedure = apply_settings("procedure-a", *(f"search.phases.{text}" for text in settings))
    assert list(procedure.search.phases) == expected
    assert procedure.search.phases["new"].until == 9


def test_extends_inserts_phase(write_procedure):
    lines = ['extends = "procedure-a"', "[search.phases.middle]", 'before = "final"', "until = 9"]
    procedure = resolve_procedure(write_procedure("\n".join(lines)))
    saved = resolve_procedure(json.loads(json.dumps(to_config(procedure))))
    assert list(saved.search.phases) == ["coarse", "middle", "final"]


def test_replacing_part_resets_options():
    assert apply_settings("kmeans", "search.fitter=em").search.fitter == EM()


def test_naming_same_part_keeps_options():
    procedure = apply_settings("improved-kmeans", "search.fitter={use='kmeans', iterations=9}")
    assert procedure.search.fitter.distance.name == "mahalanobis"
    assert procedure.search.fitter.iterations == 9


def test_objects_names_and_tables_are_equivalent():
    expected = resolve_procedure("em", {"search.fitter.iterations": 5, "criterion": "aic"})
    table = {"use": "sweep", "fitter": {"use": "em", "iterations": np.int64(5)}}
    for search in (Sweep(fitter=EM(iterations=5)), table):
        actual = resolve_procedure(Procedure(search=search, criterion="aic"))
        assert (actual.search, actual.criterion) == (expected.search, expected.criterion)
    assert resolve_procedure(Procedure(search=Sweep), {"search.starts": 8}).search.starts == 8


@frozen(kw_only=True)
class FamilyTable:
    family: Family = option("VVV", "A nested part.")
    columns: tuple[str, ...] = option((), "A nested list.")


def test_named_tables_hold_parts():
    annotation = dict[str, FamilyTable]
    tables = structure_value(annotation, {"a": {"family": "EII", "columns": "x"}, "b": {}}, "key")
    assert (tables["a"].family.name, tables["a"].columns) == ("EII", ("x",))
    assert structure_value(annotation, unstructure_value(tables), "key") == tables
    with raises_code("config.wrong_type", key="key.a.columns[1]"):
        structure_value(annotation, {"a": {"columns": ["x", 2]}}, "key")


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(int, 2.7), (int, "2"), (int, True), (bool, "false"), (bool, 1), (float, "1"), (str, 1)],
)
def test_scalar_is_not_coerced(annotation, value):
    with raises_code("config.wrong_type", key="key"):
        structure_value(annotation, value, "key")


def test_untyped_lists_become_tuples():
    assert structure_value(list[Any], [[1], np.arange(2)], "key") == ((1,), (0, 1))
    assert structure_value(dict[str, Any], {"a": [[1]]}, "key") == {"a": ((1,),)}


FINAL = "search.phases.final"


@pytest.mark.parametrize(
    ("setting", "key", "code", "detail"),
    [
        ("critrion=aic", "critrion", "config.unknown_key", "mean 'criterion'"),
        ("criterion=bicc", "criterion", "plugin.unknown_name", "mean 'bic'"),
        ("criterion=measure1", "criterion", "plugin.unknown_name", "'merge criterion'"),
        ("families=VVV,VVX", "families[1]", "plugin.unknown_name", "'VVX'"),
        ("families=[]", "families", "config.no_families", "at least one"),
        ("scale=standart", "scale", "config.wrong_type", "mean 'standard'"),
        ("sample=yes", "sample", "config.wrong_type", "true or false"),
        ("search=3", "search", "config.wrong_type", "a search"),
        ("search.initialiser=kernal", "search.initialiser", "plugin.unknown_name", "'kernel'"),
        (f"{FINAL}.merg=measure1", f"{FINAL}.merg", "config.unknown_key", "mean 'merge'"),
        ("search.phases.finl.until=1", "search.phases.finl", "config.unknown_table", "'final'"),
        (f"{FINAL}.after=corse", f"{FINAL}.after", "config.unknown_anchor", "mean 'coarse'"),
        (f"{FINAL}.before=final", f"{FINAL}.before", "config.unknown_anchor", "coarse"),
        (f"{FINAL}.until=2.7", f"{FINAL}.until", "config.wrong_type", "an integer"),
        (f"{FINAL}.until=true", f"{FINAL}.until", "config.wrong_type", "an integer"),
        (f"{FINAL}.until=0", f"{FINAL}.until", "config.out_of_range", "at least 1"),
        (f"{FINAL}.fitter.floor=nan", f"{FINAL}.fitter.floor", "config.wrong_type", "a number"),
        (f"{FINAL}.fitter=l2", f"{FINAL}.fitter", "plugin.unknown_name", "mean 'l2e'"),
        ("merge=measure1", "merge", "config.unknown_key", f"coarse.merge or {FINAL}.merge"),
        ("scale.x=1", "scale", "config.wrong_type", "standard"),
        ("scale", None, "config.invalid_setting", "KEY=VALUE"),
    ],
)
def test_invalid_setting_fails_before_reading_data(setting, key, code, detail):
    with pytest.raises(MixselError, match=detail) as caught:
        mixsel.select("absent.csv", "procedure-a", options=parse_settings([setting]))
    assert (caught.value.fields.get("key"), get_root_cause(caught.value).code) == (key, code)
    assert str(caught.value).startswith(key or "--set")


@pytest.mark.parametrize(
    ("procedure", "options", "key", "code"),
    [
        (3, None, None, "config.invalid_procedure"),
        ("em", ["scale=none"], None, "config.invalid_options"),
        ("em", {3: 1}, None, "config.invalid_options"),
        (Procedure(search=Sweep(starts=0)), None, "search.starts", "config.out_of_range"),
        (Procedure(search=EM()), None, "search", "plugin.wrong_kind"),
        (Procedure(search="sweep", criterion=len), None, "criterion", "plugin.not_a_part"),
        ({"search": {"starts": 2}}, None, "search", "config.missing_use"),
    ],
)
def test_invalid_python_value_is_rejected(procedure, options, key, code):
    with pytest.raises(MixselError) as caught:
        resolve_procedure(procedure, options)
    assert (caught.value.fields.get("key"), get_root_cause(caught.value).code) == (key, code)


@pytest.mark.parametrize("part", INVENTORY["parts"], ids=lambda record: record["name"])
def test_options_have_help_and_reject_invalid_input(part):
    assert part["summary"]
    for name, record in part["options"].items():
        assert record["help"].endswith(".")
        if "." in name:
            continue
        with raises_code("config.unknown_option", key=f"key.{name}x") as caught:
            build_part(part["kind"], {"use": part["name"], f"{name}x": 1}, "key")
        assert caught.value.fields["hint"].fields == {"name": name}
        if record["type"] != "anything":
            with pytest.raises(MixselError, match=f"^key.{name}"):
                build_part(part["kind"], {"use": part["name"], name: 1j}, "key")
