"""The example family without moments, through every command."""

import shlex
import shutil

from click.testing import CliRunner

from mixsel.cli import main
from support import EXAMPLES

PACKAGE = EXAMPLES / "mixsel-binary"


def test_readme_commands_write_their_outputs(tmp_path, monkeypatch, binary_plugin):
    shutil.copy(PACKAGE / "symptoms.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    lines = (PACKAGE / "README.md").read_text(encoding="utf-8").splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("mixsel ")]
    fit, predict, stream = (CliRunner().invoke(main, command) for command in commands)
    assert "holds 3 clusters" in fit.stdout
    assert "holds 3 clusters" in stream.stdout
    assert predict.exit_code == 0
    outputs = {"symptoms.png", "symptoms.html", "fit.json", "labelled.csv"}
    assert outputs <= {path.name for path in tmp_path.iterdir()}
