"""A Selection as a JSON document. Parts are stored by name, and looked up in the registry."""

import math
from collections.abc import Mapping
from typing import Any

import attrs

from mixsel.config.options import unstructure_value
from mixsel.engine.clustering import Clustering
from mixsel.model import ColumnSchema, Partition, Selection, Step
from mixsel.model.json_values import to_json_value
from mixsel.model.keys import FIT_STATISTICS, STRUCTURAL_MODEL
from mixsel.persistence.converter import (
    structure_json,
    structure_note,
    unstructure_mixture,
    unstructure_notes,
    unstructure_preparation,
)
from mixsel.persistence.document_validation import validate_selection
from mixsel.persistence.documents import (
    FORMAT,
    report_damage,
)
from mixsel.persistence.migrations import migrate_result

_STEP_KEYS = (
    "n_components", "family", "log_likelihood", "n_parameters", "criteria", "status", "reason",
    "converged", "iterations", "estimated", "details", "origin",
)  # fmt: skip


def to_document(selection: Clustering, partitions: Mapping[int, Partition]) -> dict[str, Any]:
    """`partitions` holds the clusters of each usable Step, by path index."""
    data = selection.data
    preparation = unstructure_preparation(data.preparation)
    parameters = selection.parameters
    if data.preparation.reduction:
        parameters |= {"means": selection.means, "reduced_means": parameters["means"]}
    else:
        del preparation["columns"]
    reasons = [*data.set_aside.values(), *(step.reason for step in selection.path)]
    document = {
        "format": FORMAT,
        "procedure": selection.procedure,
        "seed": selection.seed,
        "data": {
            **attrs.asdict(data, recurse=False),
            "columns": data.columns,
            "column_types": {column.name: column.type for column in data.preparation.schema},
            "preparation": preparation,
        },
        "selected": {
            "index": selection.index,
            "criterion": selection.criterion,
            **_get_step_statistics(selection.selected),
            "n_clusters": selection.n_clusters,
            "sizes": selection.partition.sizes,
            "clusters": sorted(selection.partition.clusters),
            "n_outliers": selection.n_outliers,
            "separation": selection.separation,
            "confidence": selection.confidence,
            "alternatives": selection.alternatives,
            "column_relevance": selection.column_relevance,
            **_get_goodness_of_fit(selection),
            **_get_structural_tables(selection),
            **parameters,
        },
        "path": [
            {
                **_get_step_statistics(step),
                "vetoed": index in selection.vetoed,
                "model": _unstructure_model(step),
                "partition": partitions.get(index),
            }
            for index, step in enumerate(selection.path)
        ],
        "naming": selection.naming,
        "agreement": selection.agreement,
        "notes": selection.notes,
        "messages": unstructure_notes([*selection.notes, *reasons]),
        "extras": selection.extras,
    }
    return dict(to_json_value(document))


def from_document(document: Mapping[str, Any]) -> tuple[Selection, dict[int, Partition]]:
    """The inverse of `to_document`. A damaged document raises MixselError."""
    with report_damage("result"):
        document = migrate_result(document)
        selection = structure_json(_map_selection_fields(document), Selection)
        schema = selection.data.preparation.schema
        selection = attrs.evolve(
            selection, path=tuple(_bind_family(step, schema) for step in selection.path)
        )
        partitions = {
            index: structure_json(entry["partition"], Partition)
            for index, entry in enumerate(document["path"])
            if entry["partition"]
        }
        validate_selection(selection, partitions)
    return selection, partitions


def _get_goodness_of_fit(selection: Clustering) -> dict[str, Any]:
    steps = FIT_STATISTICS.get_value(selection.extras)
    statistics = (steps and steps[selection.index]) or {}
    names = "g_squared", "chi_squared", "degrees_of_freedom"
    return {name: statistics[name] for name in names if name in statistics}


def _get_structural_tables(selection: Clustering) -> dict[str, Any]:
    """Each table as a list of values by column name."""
    analysis = selection.get_analysis(STRUCTURAL_MODEL) or {}
    return {
        name: {key: [row[key] for row in rows] for key in rows[0]}
        for name in ("covariate_effects", "outcome_means")
        if (rows := analysis.get(name))
    }


def _get_step_statistics(step: Step) -> dict[str, Any]:
    return {name: getattr(step, name) for name in _STEP_KEYS}


def _unstructure_model(step: Step) -> dict[str, Any]:
    """The Step's model, in prepared units."""
    mixture = step.mixture if step.ok else attrs.evolve(step.mixture, parameters={}, shared={})
    rule = None
    if step.rule:
        rule = attrs.asdict(step.rule, recurse=False)
        rule["distance"] = unstructure_value(step.rule.distance)
    return {**unstructure_mixture(mixture), "rule": rule, "trace": step.trace}


def _map_selection_fields(document: Mapping[str, Any]) -> dict[str, Any]:
    """The document's values under the field names of Selection."""
    data = document["data"]
    path = document["path"]
    selected = document["selected"]
    messages = document["messages"]
    reasons = {name: structure_note(text, messages) for name, text in data["set_aside"].items()}
    preparation = {"columns": data["columns"], **data["preparation"]}
    return {
        **document,
        **{key: selected[key] for key in ("index", "criterion", "n_outliers")},
        "data": {**data, "preparation": preparation, "set_aside": reasons},
        "path": [_map_step_fields(entry, messages) for entry in path],
        "partition": path[selected["index"]]["partition"],
        "vetoed": [index for index, entry in enumerate(path) if entry["vetoed"]],
        "notes": [structure_note(text, messages) for text in document["notes"]],
    }


def _map_step_fields(entry: Mapping[str, Any], messages: Mapping[str, Any]) -> dict[str, Any]:
    model = entry["model"]
    # JSON has only null for both: a usable Step's score is infinite, as AICc is on too few rows.
    null_score = math.inf if entry["status"] == "ok" else math.nan
    return {
        **{key: entry[key] for key in _STEP_KEYS},
        "mixture": model,
        "rule": model["rule"],
        "trace": model["trace"],
        "reason": structure_note(entry["reason"], messages),
        # A plugin's family may count its parameters as d * (d + 1) / 2.
        "n_parameters": round(entry["n_parameters"]),
        "criteria": {
            name: null_score if score is None else score
            for name, score in entry["criteria"].items()
        },
    }


def _bind_family(step: Step, schema: tuple[ColumnSchema, ...]) -> Step:
    mixture = attrs.evolve(step.mixture, family=step.mixture.family.bind_schema(schema))
    return attrs.evolve(step, mixture=mixture)
