"""The opening of a segmentation's report: whether the segments are natural, and why this k."""

from collections.abc import Iterator
from typing import Any

from mixsel.engine.clustering import Clustering
from mixsel.messages import join_names
from mixsel.model import Step
from mixsel.model.keys import TAKEN_FROM
from mixsel.report.document import BulletList, Document, Heading, Table
from mixsel.report.formatting import format_count, format_criterion_name, format_percent
from mixsel_plugins.segment.min_size import get_min_share
from mixsel_plugins.segment.search import (
    NATURAL_GROUPS,
    SEGMENTS,
    STABILITY,
    STABLE_LEVEL,
    Instability,
)

MIN_RELIABLE_JACCARD = 0.6
"""Below this a cluster should not be trusted (Hennig 2007)."""


def list_by_cluster(result: Clustering, name: str) -> list[Any]:
    """The selected Step's "jaccard" or "group" entries of `SEGMENTS`, in the clusters' order."""
    values = result.extras[SEGMENTS][str(result.n_components)][name]
    return [values[result.partition.clusters.index(j)] for j in range(result.n_clusters)]


def list_natural_groups(result: Clustering) -> list[list[str]]:
    """The names of the segments in each natural group."""
    members: dict[int, list[str]] = {}
    for name, group in zip(result.names, list_by_cluster(result, "group"), strict=True):
        members.setdefault(group, []).append(name)
    return list(members.values())


def list_compared_steps(result: Clustering) -> list[Step]:
    return [step for step in result.path if STABILITY in step.details]


def is_most_stable(result: Clustering, step: Step) -> bool:
    return all(step.details[STABILITY] >= s.details[STABILITY] for s in list_compared_steps(result))


def build_answer(result: Clustering, detailed: bool) -> Document:
    """The headline, the evidence for it and a row for each k."""
    name = result.data.name or "The table"
    k = result.n_clusters
    groups = list_natural_groups(result)
    if len(groups) == 1:
        headline = f"{name} shows no natural groups; it is cut into {k} segments."
        evidence = (
            "No clear gap in the data separates the segments: they blend into each other, so their "
            "boundaries are a convention. They are useful for targeting."
        )
    elif len(groups) == k:
        headline = f"{name} holds {k} natural segments."
        if TAKEN_FROM in result.extras:
            headline = f"As asked, {name} is divided into {k} natural segments."
        evidence = "A gap in the data separates every segment from the others"
        evidence += "." if result.separation == "separated" else ", but some overlap."
    else:
        headline = f"{name} holds {len(groups)} natural groups, cut into {k} segments."
        unions = [f"({', '.join(group)})" for group in groups]
        evidence = (
            f"Gaps in the data separate {join_names(unions)}. Within each group, the boundaries "
            "are a convention."
        )
    sentences = [
        evidence,
        *_describe_stability(result),
        *_describe_choice(result),
        *_describe_sizes(result),
    ]
    return Document(
        [
            Heading(headline, level=1),
            BulletList(sentences),
            Heading("Stability of each number of segments"),
            _build_stability_table(result),
        ]
    )


def _describe_stability(result: Clustering) -> Iterator[str]:
    stability = result.selected.details[STABILITY]
    verdict = "reproduce the segments"
    if stability < STABLE_LEVEL:
        verdict += " only in part"
    sentence = f"Resamples {verdict} (stability {stability:.2f})"
    pairs = zip(result.names, list_by_cluster(result, "jaccard"), strict=True)
    if weak := [name for name, jaccard in pairs if jaccard < MIN_RELIABLE_JACCARD]:
        sentence += f"; unreliable: {join_names(weak)}"
    yield f"{sentence}."


def _describe_choice(result: Clustering) -> Iterator[str]:
    k = result.n_clusters
    ks = join_names(step.n_components for step in list_compared_steps(result))
    if (index := TAKEN_FROM.get_value(result.extras)) is not None:
        reason = f"was taken by request; the procedure selected {result.path[index].n_components}"
    elif len(list_compared_steps(result)) == 1:
        reason = "was compared with no other"
    elif result.criterion != Instability.name:
        reason = f"has the lowest {format_criterion_name(result.criterion)} of {ks}"
    elif is_most_stable(result, result.selected):
        reason = f"is the most stable of {ks}"
    else:
        reason = "matches the natural groups better than the more stable k"
    yield f"k = {k} {reason}. Confidence in this number: {result.confidence}."


def _describe_sizes(result: Clustering) -> Iterator[str]:
    sizes = result.partition.sizes
    minimum = get_min_share(result.procedure["preprocessors"])
    sentence = f"The smallest segment has {min(sizes) / sum(sizes):.1%} of the "
    sentence += "weight" if result.is_weighted else "rows"
    yield f"{sentence}; the minimum is {100 * minimum:g}%." if minimum else f"{sentence}."
    if enlarged := list_by_cluster(result, "enlarged").count(True):
        count = format_count(enlarged, "segment")
        yield f"{count} reached the minimum size only by taking the nearest rows of others."


def _build_stability_table(result: Clustering) -> Table:
    record = result.extras[SEGMENTS]
    rows = []
    failures = []
    for step in result.path:
        k = step.n_components
        key = f"▸ {k}" if step is result.selected else str(k)
        if STABILITY in step.details:
            entry = record[str(k)]
            rows.append(
                [
                    key,
                    f"{step.details[STABILITY]:z.2f}",
                    f"{min(entry['jaccard']):.2f}",
                    f"{step.details[NATURAL_GROUPS]:.0f}",
                    format_percent(min(entry["share"])),
                ]
            )
        elif not step.ok:
            failures.append(f" k = {k} failed: {step.reason}.")
    note = (
        f"Stability: the mean adjusted Rand index with the segments of {record['resamples']} "
        f"bootstrap resamples of {record['rows']:,} rows; {STABLE_LEVEL} or more is stable. "
        "Weakest: the lowest mean Jaccard index of one segment."
    )
    return Table(
        ["k", "stability", "weakest", "natural groups", "smallest"],
        rows,
        alignment="rrrrr",
        row_styles=["bold" if row[0].startswith("▸") else "" for row in rows],
        note=note + "".join(failures),
    )
