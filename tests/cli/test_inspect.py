"""`mixsel inspect` and `mixsel.inspect`."""

import json
import shlex

import numpy as np
import pandas as pd
from click.testing import CliRunner

import mixsel
from mixsel.cli import main
from support import EXAMPLES

PENGUINS = str(EXAMPLES / "penguins.csv")


def inspect_columns(*options):
    run = CliRunner().invoke(main, ["inspect", PENGUINS, "--json", *options])
    assert run.exit_code == 0, run.output
    document = json.loads(run.output)
    assert document["rows"] == 344
    return {column["name"]: column for column in document["columns"]}


def test_each_flag_changes_its_role():
    columns = inspect_columns()
    expected = pd.read_csv(PENGUINS).isna().mean().to_dict()
    assert {name: column["missing_share"] for name, column in columns.items()} == expected
    assert (columns["sex"]["type"], columns["sex"]["role"]) == ("nominal", "excluded")
    for name in ("sex", "year", "body_mass_g"):
        changed = inspect_columns(*shlex.split(columns[name]["flag"]))
        assert {changed[name]["role"], columns[name]["role"]} == {"indicator", "excluded"}


def test_invalid_columns_are_listed_with_their_errors():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("abcd"))
    frame["a"] = ["1.2.3", *frame.a[1:]]
    frame.loc[:5, "b"] = -999
    frame["\x1b[31m"] = 2 * frame.c
    inspection = mixsel.inspect(frame)
    assert [(column.role, column.reason.code) for column in inspection.columns] == [
        ("invalid", "reader.not_a_number"),
        ("invalid", "reader.repeated_sentinel"),
        ("indicator", "column_kind.measurement"),
        ("indicator", "column_kind.measurement"),
        ("excluded", "preprocessing.redundant"),
    ]
    assert "\x1b" not in repr(inspection)
