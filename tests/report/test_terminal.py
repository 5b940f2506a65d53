"""The terminal report: its content and its layout."""

import io
import re
import shlex

import numpy as np
import polars as pl
import pytest
from attrs import evolve
from rich.cells import cell_len

import mixsel
from mixsel.model import Evidence
from mixsel.report.formatting import (
    escape_control_codes,
    format_criterion_name,
    make_number_formatter,
    truncate_text,
)
from mixsel.report.renderers.terminal import make_console
from mixsel.report.stages import list_best_stages
from mixsel.report.terminal import as_text, print_report
from support import EXAMPLES, make_blobs, raises_code

PENGUINS = EXAMPLES / "penguins.csv"
UNSAFE_NAMES = ["[bold red]a[/]", "b\x1b[2J\x07\nc", ":smile: \u202ed"]


@pytest.fixture(scope="module")
def sweep():
    return mixsel.select(make_blobs(3)[0] * [1, 100] + [5, 5000], "em", k="1:5")


@pytest.fixture(scope="module")
def descent():
    return mixsel.select(make_blobs(4, n=200)[0], "procedure-a")


def get_unwrapped_text(result, **options):
    return " ".join(as_text(result, **options).split())


def get_section_lines(text, title):
    return next(block for block in text.split("\n\n") if block.startswith(title)).splitlines()


def replace_scores(result, scores, name="bic", **changes):
    """The result with these scores, by k."""
    path = tuple(
        evolve(step, criteria={**step.criteria, name: scores[step.n_components - 1]})
        for step in result.path
    )
    return evolve(result, path=path, **changes)


def test_answer_precedes_next_best_model(sweep):
    bic = {step.n_components: step.criteria["bic"] for step in sweep.path}
    next_best = min(set(bic) - {3}, key=bic.get)
    first, second, third = as_text(sweep).splitlines()[:3]
    assert first == "The table holds 3 clusters."
    assert "Confidence: high." in second
    assert f"Next best model: {next_best} clusters, ΔBIC = {bic[next_best] - bic[3]:.1f}" in third


@pytest.mark.parametrize(
    ("delta", "grade"), [(1, "weak"), (4, "positive"), (8, "strong"), (50, "very strong")]
)
def test_evidence_grade(sweep, delta, grade):
    best = sweep.criteria["bic"]
    result = replace_scores(sweep, best + np.array([900, 500, 0, delta, 99]))
    assert f"({grade} evidence for 3)" in get_unwrapped_text(result)


def test_path_rows_have_criteria_and_monotone_bars(sweep):
    lines = get_section_lines(as_text(sweep), "Path")[2:]
    for step, line in zip(sweep.path, lines, strict=True):
        values = step.log_likelihood, step.criteria["aic"], step.criteria["bic"]
        assert re.findall(r"-?\d+\.\d", line) == [f"{value:.1f}" for value in values]
    bars = [2 * line.count("━") + line.count("╸") for line in lines]
    by_bic = np.argsort([step.criteria["bic"] for step in sweep.path])
    assert (np.diff(np.take(bars, by_bic)) > 0).all()
    assert lines[2].startswith("▸ 3")
    assert lines[2].endswith("chosen")


def test_cluster_moments_match_rows(sweep):
    rows = sweep.table.values
    for j, line in enumerate(get_section_lines(as_text(sweep), "Clusters")[2:5]):
        members = rows[sweep.labels == j]
        shown = np.array(re.findall(r"(\S+) ±(\S+)", line.replace(",", "")), dtype=float)
        assert line.split()[1:3] == [str(j), str(len(members))]
        assert np.allclose(
            shown.T / [1, 100], [members.mean(0), members.std(0)] / np.array([1, 100]), atol=0.06
        )


def test_single_cluster_headline():
    result = mixsel.select(np.random.default_rng(0).normal(size=(200, 3)), "em", k="1:3")
    assert as_text(result).startswith("The table shows no separate groups")
    assert "Merge tree" not in as_text(result)


def test_requested_k_headline(sweep):
    fixed = mixsel.select(make_blobs(3)[0], "em", k=2)
    assert as_text(fixed).startswith("em divides the table into 2 clusters.")
    assert "Next best" not in as_text(fixed)
    assert as_text(sweep.take(2)).startswith("As asked, the table is divided into 2 clusters.")


def test_path_compares_families_for_one_k():
    result = mixsel.select(make_blobs(3)[0], "em", k=3, options={"families": ["VVV", "EII", "EEE"]})
    ranked = sorted(result.path, key=lambda step: step.criteria["bic"])
    lines = get_section_lines(as_text(result), "Path")[2:]
    assert [line.lstrip("▸").split()[1] for line in lines] == [step.family for step in ranked]


def test_vetoed_bic_choice_is_reported(sweep):
    best = sweep.criteria["bic"]
    result = replace_scores(sweep, best + np.array([900, 80, 0, -30, 1]), vetoed=(3,))
    assert "holds 3 clusters" in get_unwrapped_text(result)
    assert (
        "BIC alone would choose 4 (ΔBIC = 30.0), but those components are not all"
        in get_unwrapped_text(result)
    )
    assert "Next best model: 2 clusters, ΔBIC = 80.0" in get_unwrapped_text(
        result
    )  # not the untested 5
    assert get_section_lines(as_text(result), "Path")[5].endswith("not distinct")


def test_bic_choice_under_another_criterion(sweep):
    result = replace_scores(sweep, [9, 8, 1, 7, 6], "aic", criterion="aic")
    result = replace_scores(result, [50, 10, 14, 60, 70])
    assert "BIC alone would choose 2 (ΔBIC = 4.0); the criterion here is AIC" in get_unwrapped_text(
        result
    )
    assert "evidence" not in get_unwrapped_text(result)


@pytest.mark.parametrize(("value", "verdict"), [(2.5, "are distinct"), (0.2, "may be one cluster")])
def test_closest_pair_uses_cluster_numbers(sweep, value, verdict):
    evidence = tuple(
        Evidence(pair=pair, value=gain, threshold=1, measure="gain")
        for pair, gain in {(0, 1): 40, (1, 2): value}.items()
    )
    partition = evolve(sweep.partition, clusters=(1, 2, 0), evidence=evidence)
    expected = f"The closest clusters, 0 and 2, {verdict} (gain: {value}; threshold 1)."
    assert expected in get_unwrapped_text(evolve(sweep, partition=partition))


def test_outliers_failures_and_estimates_are_reported(sweep):
    failed = evolve(sweep.path[4], status="failed", reason="it collapsed", log_likelihood=np.nan)
    failed = evolve(failed, criteria=dict.fromkeys(failed.criteria, np.nan))
    path = (evolve(sweep.path[0], estimated=True), *sweep.path[1:4], failed)
    text = as_text(evolve(sweep, path=path, n_outliers=6.0))
    lines = get_section_lines(text, "Path")
    assert "6 rows (2%) are outliers" in text
    assert [line.count("~") for line in lines[2:7]] == [3, 0, 0, 0, 0]
    assert lines[6].split() == ["5", "failed"]
    assert lines[7] == "~ is estimated from a sample. 1 step failed: it collapsed."


def test_columns_option_restores_excluded_columns():
    text = as_text(mixsel.select(PENGUINS, "em", k=2))
    assert len(text.splitlines()) <= 45
    assert "Used 342 of 344 rows and 4 columns" in text
    assert "species, island and sex (text); year (a year)" in text
    flag, columns = shlex.split(text.splitlines()[-1])
    assert flag == "--columns"
    refitted = mixsel.select(PENGUINS, "em", k=1, columns=columns)
    assert (len(refitted.columns), refitted.columns[-1]) == (5, "year")
    assert "--columns" not in as_text(refitted)


def test_reference_class_cross_table():
    rows, labels = make_blobs(3)
    labels[:2] = labels[:2][::-1].copy()
    lines = get_section_lines(
        as_text(mixsel.select(rows, "em", k=3, truth=labels)), "Reference classes"
    )
    assert lines[1] == "Adjusted Rand index 0.980; 2 of 300 rows misclassified."
    counts = [n for line in lines[3:] for n in line.split()[1:] if n != "·"]
    assert sorted(counts) == ["1", "1", "100", "99", "99"]


def test_descent_shows_merges_phases_and_reversals():
    options = {"search.phases.coarse.until": 6}
    result = mixsel.select(make_blobs(4, n=200)[0], "procedure-a", k="1:9", options=options)
    path = list(result.path)
    six, seven = (next(i for i, s in enumerate(path) if s.n_components == k) for k in (6, 7))
    path[six] = evolve(path[six], criteria={"aic": 0, "bic": path[seven].criteria["bic"] + 1})
    lines = get_section_lines(as_text(evolve(result, path=tuple(path)), width=100), "Path")
    by_k = {line.lstrip("▸").split()[0]: line for line in lines[2:]}
    assert "coarse" in by_k["9"]
    assert "final" in by_k["5"]
    assert by_k["6"].endswith("reversal")
    assert re.search(rf"\d\+4 +{result.selected.origin.measure:.4f}$", by_k["4"])


def test_long_path_is_truncated_unless_detailed(descent):
    assert len(as_text(descent).splitlines()) <= 45
    lines = get_section_lines(as_text(descent, everything=True), "Path")[2:]
    ks = [line.lstrip("▸").split()[0] for line in lines[: len(descent.path)]]
    assert ks == [str(step.n_components) for step in descent.path]


def test_scatter_labels_are_at_cluster_centres():
    corners = np.repeat([[0, 0], [9, 0], [9, 9]], [90, 60, 30], axis=0)
    result = mixsel.select(corners + np.random.default_rng(0).normal(size=(180, 2)), "em", k=3)
    plot = [line[39:] for line in get_section_lines(as_text(result), "Merge tree")[1:-1]]
    (y0, x0), (y1, x1), (y2, x2) = (
        next((y, line.index(n)) for y, line in enumerate(plot) if n in line) for n in "012"
    )
    assert x0 + 15 < min(x1, x2)
    assert y2 + 2 < min(y0, y1)


def test_wide_characters_are_aligned():
    names = ["身長", "体重（キログラム）", "age"]
    result = mixsel.select(pl.DataFrame(make_blobs(2, 3)[0], schema=names), "em", k=2)
    header, *rows = get_section_lines(as_text(result), "Clusters")[1:4]
    ends = [cell_len(header[: header.index(name) + len(name)]) for name in names]
    assert [match.end() for match in re.finditer(r"±\S+", rows[0])] == ends
    assert max(map(cell_len, as_text(result).splitlines())) <= 80


def print_to_buffer(result, encoding="utf-8", **options):
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    print_report(result, make_console(file=file, width=80, **options))
    file.flush()
    return file.buffer.getvalue().decode(encoding)


def test_user_text_is_escaped():
    rows, labels = make_blobs(2, 3)
    frame = pl.DataFrame(rows, schema=UNSAFE_NAMES).with_columns(
        pl.Series("[i]\x9b", np.take(UNSAFE_NAMES, labels)),
        pl.Series("t", np.take(UNSAFE_NAMES, labels)),
    )
    result = mixsel.select(frame, "em", k=2, truth="t")
    text = print_to_buffer(result, force_terminal=True, color_system="truecolor")
    assert "\x1b[38;2;0;114;178m" in text
    text = re.sub(r"\x1b\[[\d;]*m", "", text)
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text)
    for name in ("[bold red]a[/]", r"b\x1b[2J\x07\nc", ":smile:", r"[i]\x9b"):
        assert name in text


def test_ascii_output_has_same_layout(descent):
    plain = print_to_buffer(descent, "ascii")
    text = as_text(descent)
    assert list(map(len, plain.splitlines())) == list(map(len, text.splitlines()))


def iter_edge_cases():
    rng = np.random.default_rng(0)
    rows = make_blobs(3, 3)[0]
    yield "one column", mixsel.select(rows[:, 0], "em", k="1:4")
    yield "tiny", mixsel.select(rows * 1e-12, "em", k=3)
    yield "huge", mixsel.select(rows[:, :2] * 1e12, "em", k=3)
    yield "offset", mixsel.select(rows[:, :2] + 1e9, "em", k=3)
    yield "log", mixsel.select(np.exp(rows[:, :2]), "em", k=3, transform="log")
    yield (
        "missing values",
        mixsel.select(np.where(rng.random(rows.shape) < 0.1, np.nan, rows), k="1:4"),
    )
    yield "weights", mixsel.select(rows, "em", k=3, weights=rng.random(300))
    yield "discretised", mixsel.select(rng.integers(1, 6, 300), "em", k="1:2")
    yield "wide", mixsel.select(rng.normal(size=(20, 60)), k="1:2")
    yield "many", mixsel.select(rng.random((2000, 2)), "kmeans", k=60)
    yield "both", mixsel.select(rng.random((900, 20)), "kmeans", k=14)
    yield "three rows", mixsel.select(rows[:3, :2])
    yield "gamma", mixsel.select(rng.gamma(np.repeat([2, 60], 100)), "gamma-reduction")
    yield "splits", mixsel.select(rows, "divisive", k="1:5")
    yield "fuzzy", mixsel.select(rows, "fuzzy-c-means", k="2:3")


def test_edge_cases_fit_80_columns(tmp_path):
    for name, result in iter_edge_cases():
        result.save(tmp_path / "r.json")
        for variant, everything in ((result, False), (mixsel.load(tmp_path / "r.json"), True)):
            text = as_text(variant, everything)
            assert max(map(cell_len, text.splitlines())) <= 80, name
            assert not re.search(r"\b(nan|inf)\b| $", text, re.MULTILINE), name
            assert everything or len(text.splitlines()) <= 56, name
        if name == "many":
            assert "And 50 more clusters" in as_text(result)
            assert "● 59" in text


@pytest.mark.parametrize("k", [7, 11, 12, 16])
def test_many_clusters_fit_one_screen(k):
    result = mixsel.select(make_blobs(k, 6, 20 * k)[0], "kmeans", k=k)
    assert len(as_text(result).splitlines()) <= 40
    assert f"● {k - 1}" in as_text(result, everything=True).partition("Distinguishing columns")[2]


@pytest.mark.parametrize(("factor", "size"), [(1e200, "large"), (1e-200, "small")])
def test_unrepresentable_variances_are_rejected(factor, size):
    result = mixsel.select(make_blobs(3, 2)[0] * [1, factor], "em", k=3)
    with raises_code("model.variance_out_of_range", column="x2", size=size):
        result.report()


@pytest.mark.parametrize("width", [20, 50, 69, 200])
def test_lines_fit_width(descent, width):
    assert max(map(cell_len, as_text(descent, width=width).splitlines())) <= min(width, 100)


def test_formatting_functions():
    names = ["bic", "aicc", "icl", "local-bic", "hannan-quinn", "logic"]
    expected = ["BIC", "AICc", "ICL", "local BIC", "hannan-quinn", "logic"]
    assert list(map(format_criterion_name, names)) == expected
    assert make_number_formatter(0.35, 5)(-0.001) == "0.00"
    assert make_number_formatter(456, 5000)(3692.4) == "3,692"
    assert make_number_formatter(1e-12, 5e-12)(5.123e-12) == "5.12e-12"
    assert escape_control_codes("a\tb\udce9 é") == r"a\tb\udce9 é"
    assert truncate_text("満足度についての質問その12", 14) == "満足度に…の12"


def test_merge_origins_fit_80_columns():
    result = mixsel.select(PENGUINS)
    path = get_section_lines(as_text(result), "Path")
    assert max(map(len, path)) <= 80
    merges = 0
    for stage in list_best_stages(result):
        origin = stage.step.origin
        line = next((line for line in path if line.lstrip("▸ ").startswith(f"{stage.k} ")), None)
        if line and origin.kind == "merge" and origin.measure is not None:
            pair, measure = line.split()[-2:]
            assert pair == "{}+{}".format(*origin.components)
            assert float(measure) == pytest.approx(origin.measure, rel=0.05)
            merges += 1
    assert merges >= 3


@pytest.mark.parametrize(
    ("k", "expected"),
    [("1:3", "3 is the largest k fitted"), ("3:5", "3 is the smallest k fitted")],
)
def test_no_evidence_grade_at_boundary_of_k(k, expected):
    text = get_unwrapped_text(mixsel.select(make_blobs(3)[0], "em", k=k))
    assert expected in text
    assert "ΔBIC = " in text
    assert "evidence" not in text


def test_no_evidence_grade_if_every_larger_k_failed(sweep):
    failed = {"status": "failed", "reason": "singular", "criteria": {"aic": np.nan, "bic": np.nan}}
    path = (*sweep.path[:3], *(evolve(step, **failed) for step in sweep.path[3:]))
    text = get_unwrapped_text(evolve(sweep, path=path))
    assert "no model with k above 3 could be estimated" in text
    assert "evidence" not in text


@pytest.mark.parametrize("family", ["VVV", "t-VVV"])
def test_mean_of_transformed_column_is_its_mean(family):
    covariance = np.array([[1, 0.5, 0.3], [0.5, 0.6, 0.2], [0.3, 0.2, 1]])
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 4000)
    rows[:1500] += 8
    values = np.c_[np.exp(rows[:, :2]), rows[:, 2]]
    result = mixsel.select(values, "em", k=2, family=family, transform={"x1": "log", "x2": "log"})
    assert get_section_lines(as_text(result), "Clusters")[0].startswith("Clusters  mean ±SD")
    expected = values[1500:].mean(axis=0)
    assert result.means[0] == pytest.approx(expected, abs=0.05)
    assert result.centres[0] == pytest.approx(np.median(values[1500:], axis=0), abs=0.05)
    sheet = result.distinguishing()
    assert sorted(sheet["mean"][:3]) == pytest.approx(sorted(result.means[0]))
    # The closed forms of the lognormal, and Stein's lemma for the untransformed column.
    fitted = np.cov(rows[1500:].T, ddof=0)
    means = np.exp(rows[1500:, :2].mean(axis=0) + fitted.diagonal()[:2] / 2)
    lognormal = np.outer(means, means) * np.expm1(fitted[:2, :2])
    assert result.covariances[0, :2, :2] == pytest.approx(lognormal, rel=0.03)
    assert result.covariances[0, :2, 2] == pytest.approx(means * fitted[:2, 2], rel=0.03)


def test_transform_with_origin_is_shown_as_rounded_formula():
    rows = np.random.default_rng(0).lognormal(size=100)
    result = mixsel.select(rows, "em", k=1, transform="asinh:0.123456789:-2.718281828")
    assert "asinh((x + 2.718)/0.1235)" in " ".join(result.report().split())
