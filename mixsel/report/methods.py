"""A paragraph for the methods section of a paper."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version

import numpy as np

from mixsel.config.options import build_registered_parts, unstructure_value
from mixsel.config.procedures import resolve_procedure
from mixsel.engine.clustering import Clustering
from mixsel.errors import MixselError, Note
from mixsel.messages import join_names
from mixsel.model import Selection
from mixsel.model.keys import BOOTSTRAP, INERTIA, REQUESTED_K, TAKEN_FROM
from mixsel.model.statements import TOPICS, Topic
from mixsel.plugin import Family, Part, ReportSection, Statement, attribute_part_errors, parts_in
from mixsel.report import references
from mixsel.report.formatting import (
    escape_control_codes,
    format_amount,
    format_count,
    format_criterion_name,
    format_delta_name,
    format_integer_range,
    format_percent,
)
from mixsel.report.model_choice import evaluate_model_choice, format_delta

_FORMULAS = {"aic": " = -2 log L + 2p", "bic": " = -2 log L + p ln n"}
"""Other programs give these two criteria the opposite sign, so a paper should define them."""
_REDUCTION_STEPS = {
    "preprocessing.counts": "Counts were scaled to the median row total and log-transformed.",
    "preprocessing.logs": "The values were log-transformed.",
    "preprocessing.directions": "Each row was scaled to unit length.",
    "preprocessing.standardised_for_reduction": "The variables were standardised.",
}


def methods_paragraph(selection: Clustering) -> str:
    """The data, preprocessing, search, model selection and selected model, as plain text."""
    return join_statements(list_statements(selection))


def join_statements(statements: Iterable[Statement]) -> str:
    """The statements as one paragraph, with their citations."""
    return escape_control_codes(" ".join(statement.format_text() for statement in statements))


@attribute_part_errors()
def list_statements(result: Clustering) -> list[Statement]:
    """On each topic, the general statements unless a part replaces them, and then the parts'."""
    contributed = dict.fromkeys(
        statement for part in _list_parts(result) for statement in part.describe_methods(result)
    )
    replaced = {statement.topic for statement in contributed if statement.replaces}
    describers: dict[Topic, Callable[[Clustering], Iterable[str | Statement]]] = {
        "data": _describe_data,
        "weights": _describe_weights,
        "preprocessing": _describe_preprocessing,
        "search": _describe_search,
        "choice": _describe_choice,
        "result": _describe_model,
        "assessment": _describe_assessment,
        "inference": _describe_bootstrap,
    }
    general = [
        Statement(topic, sentence) if isinstance(sentence, str) else sentence
        for topic, describe_topic in describers.items()
        if topic not in replaced
        for sentence in describe_topic(result)
    ]
    return sorted([*general, *contributed], key=lambda statement: TOPICS.index(statement.topic))


def _list_parts(result: Clustering) -> list[Part]:
    """The selected family, the procedure's other parts and the report sections."""
    # Under a rule, the family only scores the partition.
    family = None if result.selected.rule else result.selected.mixture.family
    recipe = result.recipe
    if recipe is None:
        with suppress(MixselError):  # a loaded result may name a part that is not installed
            recipe = resolve_procedure({**result.procedure, "extends": None})
    return [
        *parts_in(family),
        *(part for part in parts_in(recipe) if part.kind != Family.kind),
        *build_registered_parts(ReportSection.kind),
    ]


def _describe_data(selection: Selection) -> Iterator[str]:
    data = selection.data
    procedure = f"“{selection.procedure['name']}”"
    description = selection.procedure.get("description", "").rstrip(".")
    if description and not _has_overridden_families(selection):
        if description[:2].istitle():
            description = description[0].lower() + description[1:]
        procedure += f" ({description})"
    noun = "row" if selection.is_weighted or data.design_effect != 1 else "observation"
    yield (
        f"We clustered {format_count(data.rows_used, noun)} of "
        f"{format_count(len(data.columns), 'variable')} ({join_names(data.columns, 12)}) with "
        f"mixsel {version('mixsel')}, using its procedure {procedure} with seed {selection.seed}."
    )
    incomplete_count = 0 if data.uses_incomplete else data.incomplete_rows
    if incomplete_count:
        rows = format_count(incomplete_count, "further row")
        yield f"We excluded {rows} with missing values (listwise deletion)."
    if (excluded_count := data.rows - data.rows_used - incomplete_count) > 0:
        codes = {Note.from_text(note).code for note in selection.notes}
        reason = "that could not be used"
        if "structural.missing_covariates" in codes:
            reason += ", as when a covariate was missing"
        yield f"We excluded {format_count(excluded_count, 'further row')} {reason}."


def _describe_weights(selection: Selection) -> Iterator[str | Statement]:
    data = selection.data
    codes = {Note.from_text(note).code for note in selection.notes}
    reasons = {Note.from_text(reason).code: name for name, reason in data.set_aside.items()}
    column = f" ({reasons['exclusion.weights']})" if "exclusion.weights" in reasons else ""
    has_unit_mean = math.isclose(data.n, data.unit_count)
    if "preprocessing.sampling_weights" in codes or (selection.is_weighted and has_unit_mean):
        yield f"Rows were weighted by sampling weights{column}, scaled to a mean of 1."
    elif selection.is_weighted and data.design_effect == 1:
        total = format_count(data.n, "observation")
        yield f"Rows were weighted by their frequencies{column}, and represent {total}."
    elif selection.is_weighted:
        yield f"Rows were weighted{column}, to a total of {format_amount(data.n)}."
    if "preprocessing.copies" in codes:
        yield "Repeats of a finely measured row were not counted as independent observations."
    if not math.isclose(data.design_effect, 1):
        yield Statement(
            "weights",
            f"Criteria and tests used Kish's effective sample size, n = "
            f"{data.n / data.design_effect:,.0f}, and the log-likelihood divided by the design "
            f"effect, {data.design_effect:.2f}.",
            (references.KISH_1965,),
        )


def _has_overridden_families(selection: Selection) -> bool:
    """Whether the families differ from the registered procedure's, which its description names."""
    try:
        registered = resolve_procedure(selection.procedure["name"])
    except MixselError:  # a file or an object, whose description is the user's
        return False
    return bool(unstructure_value(registered.families) != selection.procedure["families"])


def _describe_preprocessing(selection: Selection) -> Iterator[str]:
    preparation = selection.data.preparation
    projection = preparation.projection
    columns_by_transform: dict[str, list[str]] = {}
    for column, transform in (projection or preparation).transforms.items():
        columns_by_transform.setdefault(transform.label, []).append(column)
    if columns_by_transform:
        clauses = (f"{t} to {join_names(names, 12)}" for t, names in columns_by_transform.items())
        yield f"We applied {'; '.join(clauses)}."
    codes = {Note.from_text(note).code for note in selection.notes}
    if any(code.endswith(".transformed") for code in codes):
        yield "The procedure estimated these transforms from the data."
    if "preprocessing.imputed" in codes:
        yield "Values that appeared to have been imputed were treated as missing."
    if projection:
        yield from describe_projection(selection)
    elif columns_by_transform:
        yield (
            "The likelihood includes the Jacobian. Means and standard deviations were "
            "back-transformed, for components that are normal on the transformed scale."
        )
    is_scaled = selection.procedure["scale"] == "standard" or np.ptp(preparation.scale) > 0
    if is_scaled and np.any(preparation.scale != 1):
        is_numeric = [not column.is_categorical for column in preparation.schema]
        variables = "Some variables"
        if np.array_equal(preparation.scale != 1, is_numeric):
            variables = "The variables" if all(is_numeric) else "The numeric variables"
        variables = "The scores" if projection else variables
        yield f"{variables} were standardised for fitting; all results are in the original units."
    elif not projection and not all(column.is_categorical for column in preparation.schema):
        yield "The variables were not standardised."
    if selection.data.uses_incomplete and (row_count := selection.data.incomplete_rows):
        method = "imputation" if projection else "the likelihood of the observed values"
        yield f"Missing values were handled by {method}, in {format_count(row_count, 'row')}."
    if rounded := [selection.columns[j] for j in np.flatnonzero(preparation.rounding)]:
        yield f"The likelihood allowed for discretised or tied values in {join_names(rounded, 6)}."


def describe_projection(selection: Selection) -> Iterator[str]:
    """How the variables were reduced to those on which the model was fitted, if they were."""
    preparation = selection.data.preparation
    if (projection := preparation.projection) is None:
        return
    codes = {Note.from_text(note).code for note in selection.notes}
    yield from (text for code, text in _REDUCTION_STEPS.items() if code in codes)
    noun = "principal component" if preparation.reduction else "linear combination"
    inputs = format_count(len(projection.input_columns), "measured variable")
    outputs = format_count(len(preparation.columns), noun)
    yield f"The model was fitted to {outputs} of the {inputs}."


def _describe_search(selection: Selection) -> Iterator[str]:
    path = selection.path
    families = list(dict.fromkeys(step.family for step in path))
    ks = {step.n_components for step in path}
    requested = REQUESTED_K.get_value(selection.extras) or []
    if len(requested) == 1:
        yield f"We fixed the number of components at {requested[0]}."
    elif requested:
        yield f"We restricted the number of components to k = {format_integer_range(requested)}."
    k_range = format_integer_range(ks) if len(ks) <= 6 else f"{min(ks)} to {max(ks)}"
    sentence = (
        f"The search gave {format_count(len(path), 'model')} with "
        f"{k_range} {'component' if ks == {1} else 'components'}, in the "
        f"{'families' if len(families) > 1 else 'family'} {join_names(families, 15)}"
    )
    if failure_count := sum(not step.ok for step in path):
        sentence += f"; {failure_count} could not be estimated"
    yield f"{sentence}."
    if selection.selected.rule is not None or selection.selected.labels is not None:
        yield "Each partition was scored by the likelihood of the mixture that its clusters imply."
    if any(step.estimated and INERTIA not in step.details for step in path):
        yield "The search ran on a sample, and the leading models were then fitted to all rows."
    if selection.selected.estimated:
        yield "The selected model's log-likelihood was estimated from a sample of the rows."


def _describe_choice(selection: Selection) -> Iterator[str | Statement]:
    choice = evaluate_model_choice(selection)
    requested = REQUESTED_K.get_value(selection.extras) or []
    if (index := TAKEN_FROM.get_value(selection.extras)) is not None:
        step = selection.path[index]
        yield (
            f"The procedure selected {format_count(step.n_components, 'component')} of the family "
            f"{step.family}; the model reported here was chosen by the analyst."
        )
        return
    if choice.is_user_choice and not requested:
        yield "The number of components was set by the analyst."
        return
    if sum(not requested or step.n_components in requested for step in selection.path) == 1:
        return
    grouping = selection.procedure["grouping"]
    while isinstance(grouping, Mapping):  # a wrapper's tests are those of the grouping it holds
        grouping = grouping.get("grouping", grouping["use"])
    criterion = format_criterion_name(selection.criterion) + _FORMULAS.get(selection.criterion, "")
    sentence = f"We selected the model with the lowest {criterion}"
    if selection.index in selection.vetoed:
        sentence += f", although the {grouping} test found its components not all distinct"
    elif selection.vetoed:
        sentence += f", among those whose components the {grouping} test found distinct"
    reference = references.CRITERION_REFERENCES.get(selection.criterion)
    yield Statement("choice", f"{sentence}.", (reference,) if reference else ())
    if choice.next_best and choice.delta >= 0:
        relation = "≈" if choice.next_best.step.estimated else "="
        yield (
            f"The next best model had {format_count(choice.next_best.k, 'component')} "
            f"({format_delta_name(selection.criterion)} {relation} {format_delta(choice.delta)})."
        )
    if choice.boundary:
        yield f"The selected number of components was the {choice.boundary} that was fitted."
    if choice.bic_choice:
        yield f"BIC alone would have selected {format_count(choice.bic_choice.k, 'component')}."
    if selection.n_clusters < selection.n_components:
        yield f"Components were merged into clusters by the {grouping} rule."


def _describe_model(selection: Selection) -> Iterator[str]:
    statistics = [
        f"log-likelihood {selection.log_likelihood:.1f}",
        format_count(selection.n_parameters, "parameter"),
        *(f"{format_criterion_name(n)} {value:.1f}" for n, value in selection.criteria.items()),
    ]
    sentence = (
        f"The selected model had {format_count(selection.n_components, 'component')} of the "
        f"family {selection.family} ({', '.join(statistics)})"
    )
    sizes = selection.partition.sizes
    shares = [format_percent(size / sum(sizes)) for size in sizes]
    if selection.is_weighted:
        texts = shares
        unit = "of the total weight"
    else:
        texts = [f"{format_amount(n)} ({share})" for n, share in zip(sizes, shares, strict=True)]
        unit = "observations" if selection.data.design_effect == 1 else "rows"
        unit = "subjects" if selection.data.subject_count else unit
    if len(sizes) > 10:
        sentence += f", giving clusters of {texts[-1]} to {texts[0]} {unit}"
    elif len(sizes) > 1:
        sentence += f", giving clusters of {join_names(texts)} {unit}"
    yield f"{sentence}."
    if (weight := selection.n_outliers) and selection.is_weighted:
        yield f"We flagged {format_percent(weight / sum(sizes))} of the total weight as outliers."
    elif weight:
        yield f"We flagged {format_count(weight, 'outlier')}."


def _describe_assessment(result: Clustering) -> Iterator[str]:
    if result.n_clusters > 1 and result.separation == "none":
        yield "Without that restriction the procedure selected one cluster."
    elif result.separation == "overlapping":
        yield "The clusters overlap."
    irrelevant = [name for name, score in result.column_relevance.items() if score == 0]
    if irrelevant and result.n_clusters > 1:
        count = format_count(len(irrelevant), "variable")
        yield f"{count} ({join_names(irrelevant, 6)}) did not distinguish the clusters."
    if result.alternatives:
        yield f"The data also supported k = {join_names(result.alternatives, 8)}."


def _describe_bootstrap(selection: Selection) -> Iterator[Statement]:
    if (ratio_tests := selection.get_ratio_tests()) and ratio_tests["tests"]:
        ks = format_integer_range(test["k"] for test in ratio_tests["tests"])
        yield Statement(
            "inference",
            f"We tested k against k - 1 components of the family {ratio_tests['family']} for "
            f"k = {ks}, by parametric bootstrap likelihood-ratio tests with "
            f"{format_count(ratio_tests['replicates'], 'replicate')}.",
            (references.MCLACHLAN_1987,),
        )
    bootstrap = BOOTSTRAP.get_value(selection.extras) or {}
    if "stability" in bootstrap:
        yield Statement(
            "inference",
            "Standard errors and percentile intervals are from "
            f"{format_count(bootstrap['refitted'], 'bootstrap resample')}.",
            (references.EFRON_1993,),
        )
    if bootstrap.get("searched") and selection.n_clusters > 1:
        yield Statement(
            "inference",
            "Cluster stability is the mean Jaccard index over "
            f"{format_count(bootstrap['searched'], 'resample')}, each fitted from fresh starts.",
            (references.HENNIG_2007,),
        )
