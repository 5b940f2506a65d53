"""The command group, and `fit`, `show`, `predict` and `procedures`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

import mixsel
from mixsel.cli import COMMANDS, main
from mixsel.config.procedures import resolve_procedure, to_config
from mixsel.errors import Note
from support import EXAMPLES

PENGUINS = EXAMPLES / "penguins.csv"
FIT = ["fit", "penguins.csv", "-p", "em", "-k", "1:4"]
MIXSEL = [sys.executable, "-m", "mixsel"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copy(PENGUINS, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_cli(*args, status=0):
    completed = CliRunner().invoke(main, args, catch_exceptions=False)
    assert completed.exit_code == status, completed.output
    assert not (completed.stdout if status else completed.stderr)
    return completed.stderr if status else completed.stdout


def get_error_note(*args):
    """The Note with which the command exits 2, after checking that it prints nothing else."""
    assert "Traceback" not in run_cli(*args, status=2)
    return CliRunner().invoke(main, args, standalone_mode=False).exception.message


def test_help_loads_no_numerical_library():
    script = (
        "import sys; from mixsel.cli import COMMANDS, main\n"
        "for args in [[], *([name] for name in COMMANDS)]:\n"
        "    main.main([*args, '--help'], 'mixsel', standalone_mode=False)\n"
        "assert not {'numpy', 'numba', 'polars', 'matplotlib', 'mixsel_plugins'} & set(sys.modules)"
    )
    stdout = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert all(f"Usage: mixsel {name}".encode() in stdout for name in COMMANDS)


def test_version():
    assert run_cli("--version").startswith("mixsel 0.")


def test_fit_prints_python_report():
    assert run_cli(*FIT) == mixsel.select("penguins.csv", "em", k="1:4").report()


def test_repeated_column_options_accumulate():
    document = run_cli(*FIT, "--exclude", "bill_depth_mm", "--exclude", "body_mass_g", "--json")
    assert json.loads(document)["data"]["columns"] == ["bill_length_mm", "flipper_length_mm"]


@pytest.mark.parametrize("name", ["results.xlsx", "-"])
def test_save_requires_json_suffix(name):
    note = get_error_note(*FIT, "--save", name)
    assert (note.code, list(note.fields["suffixes"])) == ("writer.unknown_suffix", [".json"])


def test_options_reach_search():
    options = "--criterion icl --set families=EEE --seed 3 --transform body_mass_g=log --threads 1"
    document = json.loads(run_cli(*FIT, *options.split(), "--exclude", "bill_depth_mm", "--json"))
    assert (document["seed"], document["selected"]["criterion"]) == (3, "icl")
    assert [(step["n_components"], step["family"]) for step in document["path"]] == [
        (k, "EEE") for k in range(1, 5)
    ]
    assert document["data"]["preparation"]["transforms"] == {"body_mass_g": "log"}
    assert "bill_depth_mm" not in document["data"]["columns"]


def test_family_option_is_repeatable():
    document = json.loads(run_cli(*FIT, "--family", "EEE", "--family", "VVI", "--json"))
    assert {step["family"] for step in document["path"]} == {"EEE", "VVI"}


@pytest.mark.parametrize("command", [FIT, ["classify", "penguins.csv", "--class", "species"]])
def test_streamed_predict_equals_in_memory(command):
    run_cli(*command, "--save", "model.json")
    predict = ["predict", "model.json", "penguins.csv"]
    outputs = []
    for flag in ("--stream", "--no-stream"):
        summary = run_cli(*predict, flag)
        run_cli(*predict, flag, "--labels", "labels.csv")
        outputs.append((summary, Path("labels.csv").read_bytes()))
    assert outputs[0] == outputs[1]
    assert "penguins.csv: 344 rows" in summary
    assert json.loads(run_cli(*predict, "--json"))["rows"] == 344
    assert get_error_note(*predict, "--stream", "--json").code == "cli.streamed_json"


def test_start_and_bootstrap():
    text = run_cli(*FIT[:4], "--start", "species", "--bootstrap", "19", "--threads", "1")
    assert "3 clusters" in text
    assert "19 bootstrap replicates" in text


def test_every_output_is_written(working_directory):
    files = "--save r.json --labels l.csv --table t.md --html r.html --plot p.svg --figure profile"
    printed = json.loads(run_cli(*FIT, *files.split(), "--json"))
    assert json.loads(Path("r.json").read_bytes()) == printed
    assert len(Path("l.csv").read_bytes().splitlines()) == 345
    assert b"BIC" in Path("t.md").read_bytes()
    assert b"penguins.csv holds 3 clusters" in Path("r.html").read_bytes()
    assert b"Profiles" in Path("p.svg").read_bytes()
    assert len(list(working_directory.iterdir())) == 6


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--labels penguins.csv", "writer.is_input"),
        ("--save ./penguins.csv", "writer.is_input"),
        ("-p mine.toml --save mine.toml", "writer.is_input"),
        ("--labels a.csv --table ./a.csv", "cli.duplicate_output"),
        ("--html no/such.html", "writer.no_directory"),
        ("--plot a.jpg", "writer.unknown_suffix"),
        ("--save .", "writer.is_directory"),
        ("--figure profile", "cli.figure_without_plot"),
        ("--json --table -", "cli.conflicting_stdout"),
    ],
)
def test_invalid_output_is_rejected_before_fit(monkeypatch, options, code):
    Path("mine.toml").write_text('extends = "em"')
    monkeypatch.setattr(
        "mixsel.api.selection.select", lambda *_, **__: pytest.fail("the fit began")
    )
    assert get_error_note(*FIT, *options.split()).code == code
    assert Path("penguins.csv").read_bytes() == PENGUINS.read_bytes()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["fti"], "Did you mean 'fit'?"),
        (["penguins.csv"], "mixsel fit penguins.csv"),
        (["fit", "no\x1b[2J.csv"], r"no\x1b[2J.csv"),
        ([*FIT, "-p", "kmean"], "Did you mean 'kmeans'?"),
        ([*FIT, "--set", "families"], "KEY=VALUE"),
        ([*FIT, "--plugin", "absent.py"], "absent.py"),
        (["show", "penguins.csv"], "saved result"),
        (["procedures", "emm"], "Did you mean 'em'?"),
    ],
)
def test_user_error_exits_2_with_message(args, message):
    assert message in run_cli(*args, status=2)


def test_report_is_printed_after_plot_error():
    completed = CliRunner().invoke(
        main, [*FIT, "-k", "1", "--plot", "a.png", "--figure", "dendrogram"]
    )
    assert (completed.exit_code, completed.stderr) == (2, f"Error: {Note('plots.one_cluster')}\n")
    assert "as 1 cluster" in completed.stdout


def test_show_repeats_report_and_selects_step():
    fitted = run_cli(*FIT, "--set", "families=VVV,EEI", "--save", "r.json")
    assert run_cli("show", "r.json").split("\n\n")[:3] == fitted.split("\n\n")[:3]
    selected = json.loads(run_cli("show", "r.json", "-k", "2", "--family", "EEI", "--json"))[
        "selected"
    ]
    assert (selected["n_clusters"], selected["family"]) == (2, "EEI")
    assert run_cli("show", "r.json", "--all").count("EEI") >= 4
    assert "SABIC" in run_cli("show", "r.json", "--table", "-")
    assert "k = 1, 2, 3, 4" in run_cli("show", "r.json", "-k", "9", status=2)
    assert get_error_note("show", "r.json", "--save", "r.json").code == "writer.is_input"


def test_show_reports_classifier():
    run_cli("classify", "penguins.csv", "--class", "species", "--save", "c.json")
    assert "Adelie" in run_cli("show", "c.json")
    assert get_error_note("show", "c.json", "-k", "2").code == "cli.classifier_options"


def test_printed_procedures_round_trip():
    listed = json.loads(run_cli("procedures", "--json"))["procedures"]
    names = [procedure["name"] for procedure in listed]
    listing = run_cli("procedures")
    assert {"auto", "em", "procedure-a"} <= set(names)
    for name in names:
        assert f"\n{name} " in f"\n{listing}"
        printed = tomllib.loads(run_cli("procedures", name))
        assert to_config(resolve_procedure({**printed, "name": name})) == to_config(
            resolve_procedure(name)
        )
    assert "starts = 7" in run_cli("procedures", "em", "--set", "search.starts=7")


def test_closed_pipe_is_silent_and_files_are_written():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    completed = subprocess.run(
        [*MIXSEL, *FIT, "--save", "r.json"], stdout=write_fd, stderr=subprocess.PIPE
    )
    os.close(write_fd)
    assert completed.stderr == b""
    assert mixsel.load("r.json").n_clusters == 3


def test_unencodable_names_are_replaced():
    Path("penguins.csv").write_bytes(PENGUINS.read_bytes().replace(b"body_mass_g", "体重".encode()))
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    completed = subprocess.run([*MIXSEL, *FIT], env=environment, capture_output=True, check=True)
    assert b"flipper_length_mm and ??." in b" ".join(completed.stdout.split())


WAIT_SCRIPT = """
import ctypes, hashlib, sys, time
from mixsel.io.writers.files import write_atomically
def wait_for_signal():
    print("waiting", file=sys.stderr, flush=True)
    time.sleep(60)
def run_native_code():
    print("waiting", file=sys.stderr, flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # minutes without a bytecode
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("call", "name", "status"),
    [
        ("wait_for_signal()", "SIGINT", 130),
        ("ctypes.CFUNCTYPE(None)(wait_for_signal)()", "SIGINT", 130),
        ("try: wait_for_signal()\nexcept KeyboardInterrupt: raise SystemError", "SIGINT", 130),
        ("with write_atomically('a.csv') as path: path.touch(); wait_for_signal()", "SIGTERM", 143),
        ("with write_atomically('a.csv') as path: path.touch(); run_native_code()", "SIGINT", 130),
    ],
    ids=["in Python", "in a callback from C", "turned into another error", "terminated", "in C"],
)
def test_interrupt_exits_cleanly(working_directory, call, name, status):
    body = "".join(f"    {line}\n" for line in call.splitlines())
    script = f"{WAIT_SCRIPT}\nimport mixsel.cli.procedures as p\ndef run_command(**_):\n{body}"
    script += (
        "p.procedures.callback = run_command\nfrom mixsel.cli import main\nmain(['procedures'])"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"waiting\n"
        process.send_signal(getattr(signal, name))
        assert (process.stderr.read().strip(), process.wait()) == (b"Interrupted.", status)
    assert [path.name for path in working_directory.iterdir()] == ["penguins.csv"]


def test_cold_and_warm_kernel_caches_agree(tmp_path):
    command = [sys.executable, "-m", "mixsel", "fit", PENGUINS, "--json"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, later = (subprocess.check_output(command, env=environment) for _ in range(2))
    assert first == later
