"""The bootstrap results as tables."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from mixsel.errors import MixselError, Note
from mixsel.model import Selection
from mixsel.model.keys import BOOTSTRAP
from mixsel.report.formatting import format_count, make_number_formatter
from mixsel.report.sheet import Sheet, format_values

INTERVAL_KEYS = ("estimate", "error", "low", "high")


def build_bootstrap_tables(selection: Selection) -> dict[str, Sheet]:
    """The table "tests" and, if resamples could be refitted, "stability" and "errors".

    A result taken from the path keeps only the tests.
    """
    if (tests := selection.get_ratio_tests()) is None:
        raise MixselError(Note("bootstrap.not_run"))
    tables = {"tests": _build_test_table(tests)}
    bootstrap = BOOTSTRAP.get_value(selection.extras) or {}
    if "stability" in bootstrap:
        tables["stability"] = _build_stability_table(bootstrap, selection)
        tables["errors"] = _build_error_table(bootstrap, selection)
    return tables


def _build_test_table(bootstrap: Mapping[str, Any]) -> Sheet:
    tests = bootstrap["tests"]
    columns = {
        "k": [test["k"] for test in tests],
        "against": [test["k"] - 1 for test in tests],
        "statistic": [test["statistic"] for test in tests],
        "5% point": [test["critical"] for test in tests],
        "p": [test["p"] for test in tests],
        "draws": [test["replicates"] for test in tests],
    }
    format_specs = {"statistic": ".1f", "5% point": ".1f", "p": ".3g"}
    return Sheet(
        title="Likelihood-ratio tests",
        note=f"A small p rejects k - 1 components of {bootstrap['family']} in favour of k. "
        "A skewed cluster may need several components.",
        columns=columns,
        texts={name: format_values(columns[name], spec) for name, spec in format_specs.items()},
        keys=2,
    )


def _build_stability_table(bootstrap: Mapping[str, Any], selection: Selection) -> Sheet:
    jaccards = bootstrap["stability"]
    dissolved = bootstrap["dissolved"]
    labels = [selection.naming.get_label(cluster) for cluster in range(len(jaccards))]
    resamples = _format_resample_count(bootstrap)
    if "searched" in bootstrap:
        resamples = f"{format_count(bootstrap['searched'], 'resample')}, each from fresh starts"
    return Sheet(
        title="Stability",
        note="Jaccard: the mean Jaccard index with the most similar cluster in "
        f"{resamples}; above 0.85 is stable, and below 0.6 unreliable. "
        "Dissolved: the proportion of resamples in which it is at most 0.5.",
        columns={"cluster": labels, "Jaccard": jaccards, "dissolved": dissolved},
        texts={
            "Jaccard": format_values(jaccards, ".2f"),
            "dissolved": format_values(dissolved, ".0%"),
        },
    )


def _build_error_table(bootstrap: Mapping[str, Any], selection: Selection) -> Sheet:
    clusters = sorted(selection.partition.clusters)
    parameters = {
        name: labels
        for name, labels in _iter_parameters(selection)
        if isinstance(bootstrap.get(name), Mapping)
    }
    transforms = selection.data.preparation.transforms
    rows = []
    texts = []
    for j, cluster in enumerate(clusters):
        component = selection.naming.format_name(cluster)
        if clusters.count(cluster) > 1:
            component += f".{j - clusters.index(cluster) + 1}"
        for name, labels in parameters.items():
            singular = re.sub("ies$", "y", name).removesuffix("s")
            intervals = np.array([bootstrap[name][key][j] for key in INTERVAL_KEYS], float)
            for label, interval in zip(labels, intervals.reshape(4, -1).T.tolist(), strict=True):
                # Results saved without "searched" have intervals of the back-transformed location.
                is_centre = name == "means" and label in transforms and "searched" not in bootstrap
                parameter = singular.removeprefix(f"{label.rpartition(', ')[0]} ")
                rows.append((component, "centre" if is_centre else parameter, label, *interval))
                format_number = make_number_formatter(interval[1], abs(interval[0]))
                texts.append(["" if np.isnan(v) else format_number(v) for v in interval])
    header = ("cluster", "parameter", "column", *INTERVAL_KEYS)
    return Sheet(
        title="Standard errors",
        note=f"From {_format_resample_count(bootstrap)}. Low to high is the "
        f"{bootstrap['level']:.0%} percentile interval, given this k and family.",
        columns={name: [row[j] for row in rows] for j, name in enumerate(header)},
        texts={name: [row[j] for row in texts] for j, name in enumerate(INTERVAL_KEYS)},
        keys=3,
    )


def _iter_parameters(selection: Selection) -> Iterator[tuple[str, list[str]]]:
    """Each parameter's name, and a label per value of one component. Covariances give variances."""
    yield "weights", [""]
    for summary in selection.summaries:
        if summary.name.rpartition(".")[2] == "covariances" and len(summary.axes) == 2:
            yield summary.name.removesuffix("covariances") + "variances", list(summary.axes[0])
        else:
            axes = summary.axes or [map(str, range(size)) for size in summary.values.shape[1:]]
            yield summary.name, [", ".join(labels) for labels in product(*axes)]


def _format_resample_count(bootstrap: Mapping[str, Any]) -> str:
    text = format_count(bootstrap["refitted"], "resample")
    if failed_count := bootstrap["replicates"] - bootstrap["refitted"]:
        text += f" ({failed_count:,} more could not be fitted)"
    return text
