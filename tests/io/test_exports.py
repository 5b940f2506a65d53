"""The layouts that survey platforms, loggers and other programs export, with invented values."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from mixsel.io.tables import read_table
from support import raises_code

N = 90
rng = np.random.default_rng(1)
GROUPS = np.arange(N) % 3
rng.shuffle(GROUPS)
CENTRES = np.array([[20, 27, 34], [27, 34, 20], [34, 20, 27]])
MEASURES = (CENTRES[GROUPS] + rng.normal(size=(N, 3))).round(2)
RATINGS = np.array([[1.5] * 4, [4.5] * 4, [1.5, 1.5, 4.5, 4.5]])[GROUPS]
RATINGS = (RATINGS + rng.normal(0, 0.6, (N, 4))).round().clip(1, 5).astype(int)
WORDS = np.array(["", "Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
TIMES = [str(datetime(2025, 3, 1) + timedelta(minutes=97 * i)) for i in range(N)]
SERIALS = np.arange(1, N + 1)
KEYS = [f"k{key:x}z" for key in rng.integers(2**40, size=N)]
ITEMS = ["q1", "q2", "q3", "q4"]


def draw_seconds():
    return rng.lognormal(5, 0.7, N).astype(int)


def draw_choices(*choices):
    return rng.choice(choices, N)


def format_lines(header, *columns, separator=","):
    columns = [[column] * N if isinstance(column, str | int) else column for column in columns]
    rows = [separator.join(map(str, row)) for row in zip(*columns, strict=True)]
    return "\n".join([header, *rows, ""]).lstrip("\n")


def read_as_auto(path):
    """The table as `auto` reads it: typed if half of its columns are categorical."""
    table = read_table(path, indicators="typed")
    return table if 2 * len(table.categorical_columns) >= len(table.columns) else read_table(path)


def list_varying(table):
    """The indicators without the constant ones, which preprocessing excludes."""
    return np.array(table.columns)[np.nanstd(table.values, axis=0) > 0].tolist()


# fmt: off
EXPORTS = {
    "SurveyMonkey": (
        format_lines(
            "Respondent ID,Collector ID,Start Date,IP Address,The course,,,,Age\n"
            ",,,,was clear,was fair,was fun,was short,Open-Ended Response",
            11800000000 + np.sort(rng.choice(10**7, N))[::-1], 4021, TIMES, KEYS,
            *WORDS[RATINGS].T, rng.integers(18, 60, N),
        ),
        [*(f"The course was {word}" for word in ("clear", "fair", "fun", "short")), "Age"],
    ),
    "LimeSurvey": (
        format_lines(
            "id,submitdate,lastpage,startlanguage,seed,q1,q2,q3,q4,interviewtime,groupTime17",
            SERIALS, TIMES, draw_choices(4, 4, 4, 2, 3), draw_choices("de", "en"),
            rng.integers(2**31, size=N), *RATINGS.T, draw_seconds() + 0.25, draw_seconds() + 0.5,
        ),
        ITEMS,
    ),
    "SoSci Survey": (
        format_lines(
            "CASE\tSTARTED\tq1\tq2\tq3\tq4\tTIME001\tTIME_SUM\tLASTDATA\tFINISHED\tMAXPAGE\tTIME_RSI\n"
            "Interview\tBeginn\tKlar\tFair\tGut\tKurz\tSeite 1\tGesamt\tEnde\tFertig\tSeite\tTempo",
            3 * SERIALS + 40, TIMES, *RATINGS.T, dwell := draw_seconds(), dwell + draw_seconds(),
            TIMES, draw_choices(1, 1, 0), draw_choices(7, 7, 3), (100 / dwell).round(2),
            separator="\t",
        ),
        ITEMS,
    ),
    "KoboToolbox": (
        format_lines(
            "start;q1;q2;q3;q4;crops;_GPS_latitude;_GPS_altitude;_id;_uuid;_submission_time;_index",
            TIMES, *RATINGS.T, draw_choices("1", "1 3", "2 3 4", "3", "2 4"),
            rng.normal(-1, 0.3, N).round(6), rng.normal(1600, 50, N).round(1),
            np.sort(rng.choice(10**6, N)) + 4 * 10**8, KEYS, TIMES, SERIALS, separator=";",
        ),
        ITEMS,
    ),
    "TrackMate": (
        format_lines(
            "LABEL,ID,QUALITY,AREA,RADIUS\nLabel,Spot ID,Quality,Area,Radius\n"
            "Label,Spot ID,Quality,Area,R\n,,(quality),(pixel^2),(pixel)",
            KEYS, rng.permutation(9000)[:N], *MEASURES.T,
        ),
        ["QUALITY", "AREA", "RADIUS"],
    ),
    "Campbell TOA5": (
        format_lines(
            '"TOA5","Ridge","CR1000","1031","CR1000.Std.32","CPU:Met.CR1","4062","Hourly"\n'
            '"TIMESTAMP","RECORD","Batt","PTemp","RH"\n"TS","RN","Volts","C","%"\n'
            '"","","Min","Smp","Avg"',
            TIMES, SERIALS, *MEASURES.T,
        ),
        ["Batt", "PTemp", "RH"],
    ),
    "NDBC buoy": (
        format_lines(
            "#YY  MM DD hh WSPD  GST  ATMP VIS\n#yr  mo dy hr m/s   m/s  degC nmi",
            2025, "03", [f"{1 + i // 24:02}" for i in range(N)], [f"{i % 24:02}" for i in range(N)],
            *MEASURES.T, "MM", separator=" ",
        ),
        ["WSPD", "GST", "ATMP"],
    ),
    "HOBOware": (
        format_lines(
            '"Plot Title: Creek"\n"#","Date Time","Temp, °F","RH, %","Dew","End Of File"',
            SERIALS, TIMES, *MEASURES.T, [""] * (N - 1) + ["Logged"],
        ),
        ["Temp, °F", "RH, %", "Dew"],
    ),
    "USGS RDB": (
        format_lines(
            "# Provisional data\n#\n"
            "agency_cd\tsite_no\tdatetime\t1_00060\t1_00060_cd\t2_00010\t3_00095\n"
            "5s\t15s\t20d\t14n\t10s\t14n\t14n",
            "USGS", "01646500", TIMES, MEASURES[:, 0], "P", *MEASURES.T[1:], separator="\t",
        ),
        ["1_00060", "2_00010", "3_00095"],
    ),
    "Sapelli": (
        format_lines(
            "StartTime,StartTime-UnixMS,DeviceID,Depth,Width,Speed,modelID=212,exportedAt=2025",
            TIMES, 1740787200000 + 5820000 * SERIALS, 1752196661, *MEASURES.T,
        ),
        ["Depth", "Width", "Speed"],
    ),
    "Qualtrics with choice text": (
        format_lines(
            'q1,q2,q3,q4\n"Read this.\n\nClear?",Fair?,Fun?,Short?\n'
            + ",".join(f'"{{""ImportId"":""QID{j}""}}"' for j in range(4)),
            *WORDS[RATINGS].T,
        ),
        ITEMS,
    ),
    "Qualtrics with long questions": (
        format_lines(
            "q1;q2;q3;q4\n" + ";".join(['"' + "In the last 7 days, 1 to 5:\n" * 60 + '"'] * 4),
            *RATINGS.T, separator=";",
        ),
        ITEMS,
    ),
    "Orange": (
        format_lines(
            "name\ta\tb\tc\nstring\tcontinuous\tcontinuous\tcontinuous\nmeta\t\t\t",
            KEYS, *MEASURES.T, separator="\t",
        ),
        ["a", "b", "c"],
    ),
    "UCI categories": (format_lines("", *WORDS[RATINGS].T), ["x1", "x2", "x3", "x4"]),
    "pandas MultiIndex": (
        format_lines(",left,left,right\n,arm,leg,arm\nsubject,,,", SERIALS, *MEASURES.T),
        ["left arm", "left leg", "right arm"],
    ),
    "merged cells above years": (
        format_lines("Farm,Yield,,Rain,\n,2020,2021,2020,2021", KEYS, *MEASURES.T, draw_seconds()),
        ["Yield 2020", "Yield 2021", "Rain 2020", "Rain 2021"],
    ),
    "years above merged cells": (
        format_lines("Farm,2020,,2021,\n,Yield,Rain,Yield,Rain", KEYS, *MEASURES.T, draw_seconds()),
        ["2020 Yield", "2020 Rain", "2021 Yield", "2021 Rain"],
    ),
    "laboratory report": (
        format_lines("a,b,c", *np.r_[[["<20"] * 3], MEASURES[1:]].T), ["a", "b", "c"],
    ),
    "Mplus": (
        format_lines(
            "", *MEASURES.T, *(np.eye(3)[GROUPS] * 0.97 + 0.01).round(3).T, GROUPS + 1.0,
            separator="   ",
        ),
        ["x1", "x2", "x3"],
    ),
}
# fmt: on


@pytest.mark.parametrize("program", EXPORTS)
def test_export(program, tmp_path):
    text, expected = EXPORTS[program]
    (tmp_path / "export.txt").write_text(text, "utf-8")
    table = read_as_auto(tmp_path / "export.txt")
    assert (list_varying(table), len(table.values)) == (expected, N), table.set_aside


@pytest.mark.parametrize("program", ["Campbell TOA5", "Qualtrics with choice text", "HOBOware"])
def test_joined_exports(program, tmp_path):
    text, expected = EXPORTS[program]
    (tmp_path / "once.csv").write_text(text, "utf-8")
    (tmp_path / "twice.csv").write_text(2 * ("\ufeff" + text), "utf-8")
    once = read_as_auto(tmp_path / "once.csv")
    twice = read_as_auto(tmp_path / "twice.csv")
    np.testing.assert_array_equal(twice.values, np.tile(once.values, (2, 1)))
    originals = twice.source.cells.get_original_columns()[expected[0]]
    assert originals[:N].to_list() == originals[N:].to_list()


@pytest.mark.parametrize("statistics", ["min max", "std mean count", "median max"])
@pytest.mark.parametrize("has_gap", [False, True])
def test_unlabelled_summary_rows(statistics, has_gap, tmp_path):
    frame = pd.DataFrame(MEASURES, KEYS, ["a", "b", "c"])
    footer = frame.agg(statistics.split()).round(2).set_axis([""] * len(statistics.split()))
    text = frame.to_csv() + "\n" * has_gap + footer.to_csv(header=False)
    (tmp_path / "t.csv").write_text(text)
    np.testing.assert_array_equal(read_table(tmp_path / "t.csv").values, MEASURES)


def test_extremes_directly_below_the_data(tmp_path):
    rows = np.r_[MEASURES, [MEASURES.min(axis=0), MEASURES.max(axis=0)]]
    np.savetxt(tmp_path / "t.csv", rows, "%.2f", ",", header="a,b,c", comments="")
    np.testing.assert_array_equal(read_table(tmp_path / "t.csv").values, MEASURES)


@pytest.mark.parametrize("variable_count", [3, 40])
def test_codebook_sheet_is_skipped(variable_count, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(N, variable_count))).add_prefix("var")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        frame.describe().T.to_excel(writer, sheet_name="Variables")
        frame.to_excel(writer, sheet_name="Cases", index=False)
    assert read_table(tmp_path / "t.xlsx").values.shape == frame.shape


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"MATLAB 5.0 MAT-file, Platform: posix\0\0\x01", "MATLAB"),
        (b"%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 0.5\n", "Matrix Market"),
        (b"ARROW1\0\0\xff\xff", "Arrow or Feather"),
        (b"\x80\x04\x95pickled", "Python pickle"),
        (rng.bytes(2000), "binary .jmp"),
        (b"\x03" + b"\0" * 30 + b"AGE\0\0\0\0N\0\0\0\0\x03" * 9, "binary .jmp"),
    ],
    ids=range(6),
)
def test_unsupported_format_is_named(content, expected, tmp_path):
    (tmp_path / "t.jmp").write_bytes(content)
    with raises_code("reader.unsupported_format", format=expected):
        read_table(tmp_path / "t.jmp")


def test_public_failing_inputs(shared_data):
    directory = shared_data / "failing-inputs"
    for expected in json.loads((directory / "expected.json").read_text()):
        # Preprocessing excludes linear copies, and a bundle reads ARFF and SAS files.
        if "linear copy" in expected["kind"] or expected["file"].endswith((".arff", ".xpt")):
            continue
        table = read_as_auto(directory / expected["file"])
        assert (len(table.values), list_varying(table)) == (expected["rows"], expected["columns"])
