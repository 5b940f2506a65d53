"""The tables of a result: model fit, distinguishing columns and unclustered columns."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mixsel.analysis import fit, profiles
from mixsel.analysis.column_means import MARKERS_PER_CLUSTER, compute_marker_profiles
from mixsel.analysis.exposure import MIN_GROUP_SIZE
from mixsel.engine.clustering import Clustering
from mixsel.model import Selection, keys
from mixsel.report.bootstrap_tables import build_bootstrap_tables
from mixsel.report.document import Block, Document, Heading, Table
from mixsel.report.formatting import (
    format_amount,
    format_count,
    format_criterion_name,
    format_percent,
    make_number_formatter,
)
from mixsel.report.sheet import SUFFIXES, Sheet, format_values, transpose_rows

__all__ = [
    "SUFFIXES",
    "build_bootstrap_tables",
    "build_distinguishing_table",
    "build_fit_document",
    "build_fit_table",
    "build_unclustered_table",
]

SUPPRESSED = "*"

_FIT_NOTE = (
    "Lower criteria are better. Starts: the number made, run to convergence (finished) and ending "
    "at this log-likelihood (reached). Entropy: from 0 to 1, where 1 is certain classification. "
    "Posterior: the lowest and highest average posterior probability of a class among its members."
)
_FIT_FORMATS = {
    **dict.fromkeys(["starts", "finished", "reached"], ".0f"),
    **dict.fromkeys(["entropy", "posterior min", "posterior max"], ".3f"),
    **{"log-likelihood": ".2f", "smallest n": ".7g", "smallest %": ".1f", "BLRT p": ".3g"},
    **{"G²": ".2f", "χ²": ".2f", "df": ".0f", "LMR": ".2f", "LMR p": ".3f"},
}
MAX_FIXED_POINT_STATISTIC = 1e9
"""The χ² or df of a sparse table can exceed this. Its column then has exponents."""
_OPTIONAL_FIT_NOTES = {
    "G²": " G² and χ²: the likelihood-ratio and Pearson statistics of the complete rows' patterns.",
    "χ²": "",
    "df": "",
    "LMR": "",
    "LMR p": " LMR: the adjusted Lo-Mendell-Rubin test of k against k - 1.",
    "BLRT p": " BLRT p: the bootstrap likelihood-ratio test of k against k - 1.",
}
"""The columns that are omitted if empty, each with its addition to the note."""


def build_fit_table(result: Clustering) -> Sheet:
    """One row for each Step, ordered by family and then by k."""
    statistics = fit.compute_fit_statistics(result)
    criteria = {
        name: format_criterion_name(name)
        for name in (*fit.PENALISED_CRITERIA, "icl", *result.criteria)
    }
    families = list(dict.fromkeys(step.family for step in result.path))
    rows = [_build_fit_row(result, i, row or {}, criteria) for i, row in enumerate(statistics)]
    rows.sort(key=lambda row: (families.index(row["family"]), row["k"]))
    columns = {name: [_convert_value(row[name]) for row in rows] for name in rows[0]}
    note = _FIT_NOTE
    for name, addition in _OPTIONAL_FIT_NOTES.items():
        if any(value is not None for value in columns[name]):
            note += addition
        else:
            del columns[name]
    formats = dict.fromkeys(criteria.values(), ".1f") | _FIT_FORMATS
    for name in columns.keys() & {"χ²", "df"}:
        if any((value or 0) > MAX_FIXED_POINT_STATISTIC for value in columns[name]):
            formats[name] = ".2e"
    texts = {name: format_values(columns[name], formats[name]) for name in columns.keys() & formats}
    if "LMR p" in texts:
        texts["LMR p"] = [text.replace("0.000", "<0.001") for text in texts["LMR p"]]
    return Sheet(title="Fit of each model", note=note, columns=columns, texts=texts, keys=2)


def _build_fit_row(
    selection: Selection, index: int, statistics: fit.FitStatistics, criteria: dict[str, str]
) -> dict[str, Any]:
    step = selection.path[index]
    bootstrap = selection.get_ratio_tests() or {}
    tests = bootstrap["tests"] if bootstrap.get("family") == step.family else ()
    scores = {**statistics, **step.criteria}
    remarks = {
        "chosen": index == selection.index,
        f"failed: {step.reason}": not step.ok,
        "not converged": step.ok and not step.converged,
        "not identified": statistics.get("rank_deficiency"),
        "not distinct": index in selection.vetoed,
        "estimated": step.ok and step.estimated,
    }
    start_count = step.details.get(keys.START_COUNT)
    lmr = {} if remarks["not identified"] else statistics
    min_size = statistics.get("smallest")
    return {
        "family": step.family,
        "k": step.n_components,
        "log-likelihood": step.log_likelihood,
        "starts": start_count,
        "finished": step.details.get(keys.CONVERGED_START_COUNT, start_count),
        "reached": step.details.get(keys.BEST_START_COUNT),
        "parameters": step.n_parameters,
        **{heading: scores.get(name) for name, heading in criteria.items()},
        "G²": statistics.get("g_squared"),
        "χ²": statistics.get("chi_squared"),
        "df": statistics.get("degrees_of_freedom"),
        "entropy": statistics.get("entropy"),
        "smallest n": min_size,
        "smallest %": min_size and 100 * min_size / selection.data.n,
        "posterior min": statistics.get("posterior min"),
        "posterior max": statistics.get("posterior max"),
        "LMR": lmr.get("lmr_statistic"),
        "LMR p": lmr.get("lmr_p"),
        "BLRT p": next((test["p"] for test in tests if test["k"] == step.n_components), None),
        "remark": ", ".join(remark for remark, applies in remarks.items() if applies) or None,
    }


def _convert_value(value: Any) -> Any:
    """A NumPy scalar as a Python value, and a non-finite number as None."""
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def build_fit_document(result: Clustering, selected_family_only: bool = False) -> Document:
    """The fit table for a terminal: a table for each family, with a column for each k."""
    sheet = build_fit_table(result)
    families = list(dict.fromkeys(sheet["family"]))
    subtitle = ""
    if selected_family_only and len(families) > 1:
        families = [result.family]
        subtitle = "--table has every family"
    blocks: list[Block] = []
    for family in families:
        # The reason for a failure is too long for a cell.
        rows = [
            [*row[1:-1], row[-1].partition(":")[0]]
            for row in sheet.where(name == family for name in sheet["family"]).format_rows()
        ]
        header, *lines = zip(sheet.header[1:], *rows, strict=True)
        note = sheet.note if family == families[-1] else ""
        table = Table(header, [line for line in lines if any(line[1:])], note=note)
        blocks += [Heading(f"Fit of {family}", subtitle), table]
    return Document(blocks)


def compute_contrasts(selection: Selection) -> list[list[profiles.Profile]]:
    """For each cluster, the primary profiles by descending standardised difference."""
    if selection.n_clusters == 1:
        return []
    limit = None
    if selection.data.preparation.reduction:
        limit = MARKERS_PER_CLUSTER
        primary = compute_marker_profiles(selection)
    elif selection.selected.mixture.family.has_moments:
        primary = profiles.compute_mean_profiles(selection)
    else:
        primary = [p for p in profiles.compute_summary_profiles(selection) if p.is_primary]
    return [
        sorted(primary, key=lambda profile: -abs(profile.differences[cluster]))[:limit]
        for cluster in range(selection.n_clusters)
    ]


def format_profile_label(profile: profiles.Profile) -> str:
    """The column, and any level, that `profile` describes; failing that, its parameter."""
    return ": ".join(profile.labels) or profile.parameter


def format_parameter_name(profile: profiles.Profile) -> str:
    """The parameter without any "BLOCK." or "COLUMN " prefix."""
    name = profile.parameter.rpartition(f"{profile.labels[0]} ")[2] if profile.labels else ""
    return (name or profile.parameter).rpartition(".")[2]


def build_distinguishing_table(result: Selection) -> Sheet:
    """Each cluster against all the others in each column, largest difference first."""
    has_moments = result.selected.mixture.family.has_moments
    rows = []
    text_rows = []
    for cluster, ranked_profiles in enumerate(compute_contrasts(result)):
        for profile in ranked_profiles:
            key = [result.naming.get_label(cluster), format_profile_label(profile)]
            values = [float(profile.values[cluster]), float(profile.other_values[cluster])]
            format_value = make_number_formatter(profile.scales[cluster], max(map(abs, values)))
            if has_moments:
                difference = float(profile.differences[cluster])
                difference_text = f"{difference:+z.1f}"
            else:
                key.append(format_parameter_name(profile))
                difference = values[0] - values[1]
                difference_text = format_value(difference)
            rows.append([*key, *values, difference])
            text_rows.append([*map(format_value, values), difference_text])

    key_names = ["cluster", "column"] if has_moments else ["cluster", "column", "parameter"]
    value_names = ["mean" if has_moments else "estimate", "others", "difference"]
    if not has_moments:
        note = (
            "Others: the weighted average over the other clusters. Difference: estimate - others."
        )
    elif result.data.preparation.transforms:
        note = (
            "Mean: in the original units. Difference: from all the other clusters, in standard "
            "deviations on the transformed scale."
        )
    else:
        note = (
            "Difference: the cluster's mean minus that of all the others, in standard deviations."
        )
    return Sheet(
        title="Distinguishing columns",
        note=note,
        columns=transpose_rows([*key_names, *value_names], rows),
        texts=transpose_rows(value_names, text_rows),
        keys=len(key_names),
    )


def build_unclustered_table(result: Clustering) -> Sheet:
    """Means or counts of each unclustered column by cluster, the strongest association first."""
    rows = []
    text_rows = []
    k = result.n_clusters
    is_corrected = result.selected.rule is None and result.selected.labels is None
    associations = profiles.compute_associations(
        result.rows(),
        result.labels,
        k,
        result.data.design_effect,
        result.probabilities if is_corrected else None,
        result.dataset.pilot.auxiliary if result.dataset else (),
    )
    for column, association in associations.items():
        for i, (label, values, texts) in enumerate(_iter_association_rows(association, k)):
            rows.append([column, label, *values, association.strength])
            text_rows.append([*texts, "" if i else f"{association.strength:.2f}"])
    value_names = [*(f"cluster {name}" for name in result.names), "association"]
    note = (
        "Counts are followed by their percentage of the cluster. Association, from 0 to 1, is "
        "the correlation ratio for a numeric column and Cramer's V for counts."
    )
    if is_corrected and k > 1:
        note += " Statistics are corrected for classification error by the BCH method."
    if any(SUPPRESSED in texts for texts in text_rows):
        note += (
            f" {SUPPRESSED} is suppressed: a cell of under {MIN_GROUP_SIZE} observations, or one"
            " from which such a cell could be computed."
        )
    return Sheet(
        title="Columns that were not clustered",
        note=note,
        columns=transpose_rows(["column", "value", *value_names], rows),
        texts=transpose_rows(value_names, text_rows),
        keys=2,
    )


def _iter_association_rows(
    association: profiles.Association, k: int
) -> Iterator[tuple[str, list[Any], list[str]]]:
    """The label of each row, and its value and text in each of the k clusters."""
    if isinstance(association, profiles.WithheldAssociation):
        yield "(withheld)", [None] * k, [""] * k
        return
    if isinstance(association, profiles.NumericAssociation):
        max_magnitude = np.abs(np.nan_to_num(association.means)).max()
        format_value = make_number_formatter(association.pooled_deviation, max_magnitude)
        for label, row in (("mean", association.means), ("sd", association.deviations)):
            values = [_convert_value(value) for value in row]
            yield label, values, [SUPPRESSED if x is None else format_value(x) for x in values]
        return
    labels = format_values(
        association.levels, ".15g" if association.levels.dtype.kind == "f" else ""
    )
    if association.pooled_level_count:
        labels.append(f"({format_count(association.pooled_level_count, 'other')})")
    totals = np.maximum(association.sizes, 1e-300)
    for label, counts in zip(labels, association.counts.tolist(), strict=True):
        cells = [
            SUPPRESSED
            if math.isnan(count)
            else f"{format_amount(count)} ({format_percent(count / total)})"
            for count, total in zip(counts, totals, strict=True)
        ]
        yield label, list(map(_convert_value, counts)), cells
