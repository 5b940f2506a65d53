"""Arguments that must not be expanded: patterns on Windows, and huge ranges of k."""

import itertools
import sys
from types import SimpleNamespace

import click
import numpy as np
import pytest
from click.testing import CliRunner

import mixsel
from mixsel.cli import main, process
from support import raises_code

ROWS = np.random.default_rng(0).normal(size=(40, 2))


def test_pattern_is_not_expanded_on_windows(tmp_path, monkeypatch, capsys):
    for index in range(2):
        np.save(tmp_path / f"part-{index}.npy", ROWS + index)
    arguments = ["fit", str(tmp_path / "part-*.npy"), "-p", "kmeans", "-k", "1", "--json"]
    monkeypatch.setattr(sys, "argv", ["mixsel", *arguments])
    monkeypatch.setattr(process, "configure_process", lambda: None)
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(click.core.os) | {"name": "nt"}))
    main(standalone_mode=False)
    assert '"rows": 80' in capsys.readouterr().out


@pytest.mark.parametrize("command", ["fit", "compare", "classify", "simulate"])
def test_huge_k_range_is_refused_by_command(command, tmp_path):
    path = tmp_path / "model.toml"
    path.write_text("means = [[0.0], [5.0]]\ncovariances = 1.0\n")
    result = CliRunner().invoke(main, [command, str(path), "-k", "1:1000000000"])
    assert result.exit_code == 2
    assert "-k may hold at most" in result.output


@pytest.mark.parametrize("k", [range(1, 10**30), range(10**9, 0, -1), itertools.count(1)])
def test_huge_k_iterable_is_refused(k):
    with raises_code("engine.k_range_too_long"):
        mixsel.select(ROWS, k=k)
