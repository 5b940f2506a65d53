"""The first section: the number of clusters, and the evidence for it."""

import math
from collections.abc import Iterator

import numpy as np

from mixsel.engine.clustering import Clustering
from mixsel.messages import Note, join_names
from mixsel.model import Selection
from mixsel.model.keys import TAKEN_FROM
from mixsel.report.document import BulletList, Document, Heading
from mixsel.report.formatting import (
    format_count,
    format_criterion_name,
    format_delta_name,
    format_percent,
)
from mixsel.report.model_choice import ModelChoice, evaluate_model_choice, format_delta

_EVIDENCE_GRADES = {2: "weak", 6: "positive", 10: "strong", math.inf: "very strong"}
"""The upper limit of ΔBIC for each grade of evidence (Raftery 1995)."""
_SEPARATION_SENTENCES = {
    "separated": " The clusters are separated.",
    "overlapping": " The clusters overlap.",
}
MAX_LISTED = 8
_BOUND_CODES = ("engine.k_at_upper_bound", "engine.k_at_lower_bound")
"""The selected k is at an end of the requested range, even if the path extends beyond it."""


def build_answer_section(result: Clustering, detailed: bool) -> Document:
    """The headline, and a sentence for each fact that supports or qualifies it."""
    choice = evaluate_model_choice(result)
    sentences = [_describe_confidence(result, detailed), *_describe_merged_components(result)]
    if not _is_one_population_divided(result):
        sentences += [
            *_describe_alternatives(result),
            *_describe_next_best(result, choice),
            *_describe_bic_choice(result, choice),
            *_describe_closest_pair(result),
        ]
    sentences += _describe_outliers(result)
    return Document([Heading(format_headline(result), level=1), BulletList(sentences)])


def format_headline(selection: Clustering) -> str:
    """One plain sentence. It claims a finding only if the criterion compared several k."""
    choice = evaluate_model_choice(selection)
    name = selection.data.name
    clusters = format_count(selection.n_clusters, "cluster")
    is_single = selection.n_clusters == 1
    if _is_one_population_divided(selection):
        parts = format_count(selection.n_clusters, "part")
        return f"{name or 'The table'} shows no separate groups; as asked, it is cut into {parts}."
    if choice.is_user_choice:
        verb = "taken as" if is_single else "divided into"
        return f"As asked, {name or 'the table'} is {verb} {clusters}."
    if not choice.has_other_k:
        template = "{} takes {} as {}." if is_single else "{} divides {} into {}."
        return template.format(selection.procedure["name"], name or "the table", clusters)
    if is_single:
        units = f"{selection.data.unit_noun}s"
        return f"{name or 'The table'} shows no separate groups: its {units} are one cluster."
    return f"{name or 'The table'} holds {clusters}."


def _is_one_population_divided(result: Clustering) -> bool:
    return result.n_clusters > 1 and result.separation == "none"


def _describe_confidence(result: Clustering, detailed: bool) -> str:
    """The confidence with its worst caveat or, if `detailed`, all caveats; and the separation."""
    sentence = f"Confidence: {result.confidence}"
    if caveats := sorted(
        result.assessment.caveats, key=lambda caveat: caveat.severity != "warning"
    ):
        sentence += f" ({'; '.join(caveats if detailed else caveats[:1])})"
    return f"{sentence}.{_SEPARATION_SENTENCES.get(result.separation, '')}"


def _describe_alternatives(result: Clustering) -> Iterator[str]:
    """How each nested alternative relates to the clusters, and then the other alternatives."""
    nestings = result.assessment.nestings
    clusters = np.array(result.partition.clusters)
    format_name = result.naming.format_name
    for k, parents in nestings.items():
        if k < result.n_components:
            groups = sorted(np.unique(clusters[parents == j]).tolist() for j in range(k))
            unions = [f"({', '.join(map(format_name, group))})" for group in groups]
            yield f"At a coarser level there are {k} clusters: {join_names(unions, MAX_LISTED)}."
        else:
            counts = enumerate(np.bincount(clusters[parents]).tolist())
            splits = [
                f"{format_name(j, 'cluster')} into {count}" for j, count in counts if count > 1
            ]
            yield f"A finer level has {k} clusters, dividing {join_names(splits, MAX_LISTED)}."
    if others := [k for k in result.alternatives if k not in nestings]:
        yield f"The data also support k = {join_names(others, MAX_LISTED)}."


def _describe_merged_components(selection: Selection) -> Iterator[str]:
    if selection.n_clusters < selection.n_components:
        yield (
            f"The selected model has {selection.n_components} components; those that are not "
            "distinct were merged into one cluster."
        )


def _describe_next_best(selection: Selection, choice: ModelChoice) -> Iterator[str]:
    name = format_criterion_name(selection.criterion)
    delta_name = format_delta_name(selection.criterion)
    score = selection.criteria[selection.criterion]
    if (index := TAKEN_FROM.get_value(selection.extras)) is not None:
        step = selection.path[index]
        delta = score - step.criteria[selection.criterion]
        yield (
            f"The procedure selected {format_count(step.n_components, 'component')}; this model's "
            f"{name} is {'higher' if delta >= 0 else 'lower'} by {format_delta(abs(delta))}."
        )
        return
    if choice.next_best is None:
        return
    noun = "cluster" if selection.n_clusters == selection.n_components else "component"
    size = format_count(choice.next_best.k, noun)
    if choice.is_user_choice:
        yield f"The {name} favours {size} ({delta_name} = {format_delta(-choice.delta)})."
    elif choice.delta < 0:
        yield f"Next best model: {size}, not fitted to all rows; its estimated {name} is no worse."
    else:
        relation = "≈" if choice.next_best.step.estimated else "="
        sentence = f"Next best model: {size}, {delta_name} {relation} {format_delta(choice.delta)}"
        # The grades approximate Bayes factors, so they apply to no other criterion.
        is_at_bound = any(Note.from_text(note).code in _BOUND_CODES for note in selection.notes)
        if selection.criterion.endswith("bic") and not (choice.boundary or is_at_bound):
            grade = next(text for limit, text in _EVIDENCE_GRADES.items() if choice.delta < limit)
            sentence += f" ({grade} evidence for {selection.n_components})"
        yield f"{sentence}."


def _describe_bic_choice(selection: Selection, choice: ModelChoice) -> Iterator[str]:
    if (stage := choice.bic_choice) is None:
        return
    delta = format_delta(selection.criteria["bic"] - stage.step.criteria["bic"])
    relation = "≈" if stage.step.estimated else "="
    opening = f"BIC alone would choose {stage.k} (ΔBIC {relation} {delta})"
    if stage.vetoed:
        yield f"{opening}, but those components are not all distinct clusters."
    elif stage.score < selection.criteria[selection.criterion]:
        yield f"{opening}, but that model was not among the finalists."
    else:
        name = format_criterion_name(selection.criterion)
        degree = "more" if stage.k > selection.n_components else "less"
        yield f"{opening}; the criterion here is {name}, which penalises further clusters {degree}."


def _describe_closest_pair(selection: Selection) -> Iterator[str]:
    clusters = selection.partition.clusters
    candidates = [
        evidence
        for evidence in selection.partition.evidence
        if len({clusters[j] for j in evidence.pair}) > 1 and not math.isnan(evidence.value)
    ]
    if not candidates:
        return
    weakest = min(candidates, key=lambda evidence: evidence.value - evidence.threshold)
    pair = join_names(map(selection.naming.format_name, sorted(clusters[j] for j in weakest.pair)))
    verdict = "are distinct" if weakest.distinct else "may be one cluster"
    value = f"{weakest.value:,.0f}" if abs(weakest.value) >= 100 else f"{weakest.value:.3g}"
    yield (
        f"The closest clusters, {pair}, {verdict} ({weakest.measure}: {value}; threshold "
        f"{weakest.threshold:.3g})."
    )


def _describe_outliers(selection: Selection) -> Iterator[str]:
    if (n := selection.n_outliers) and selection.is_weighted:
        share = format_percent(n / selection.data.n)
        yield f"Outliers, outside every cluster, have {share} of the weight."
    elif n:
        rows = (
            f"{format_count(n, selection.data.unit_noun)} ({format_percent(n / selection.data.n)})"
        )
        yield f"{rows} {'is an outlier' if n == 1 else 'are outliers'}, outside every cluster."
