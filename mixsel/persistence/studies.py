"""The JSON documents of a simulation and of a comparison. They are written, never loaded."""

from typing import Any

import attrs

from mixsel.config.procedures import to_config
from mixsel.messages import Note
from mixsel.model.json_values import to_json_value
from mixsel.persistence.documents import FORMAT
from mixsel.studies.comparison import ProcedureComparison
from mixsel.studies.simulation import Simulation
from mixsel.studies.trial import Trial


def build_simulation_document(simulation: Simulation) -> dict[str, Any]:
    design = simulation.design
    model = design.model
    document = {
        "format": FORMAT,
        "kind": "simulation",
        "model": {
            "name": model.name,
            "family": model.mixture.family.label,
            "columns": model.preparation.columns,
            "n_components": model.mixture.k,
            "n_clusters": model.n_clusters,
            **model.parameters,
        },
        "runs": simulation.runs,
        "rows": design.rows,
        "seed": design.seed,
        "procedures": {
            label: {
                "procedure": to_config(design.procedures[label]),
                **attrs.asdict(summary, recurse=False),
                "best": _describe_trial(summary.best),
                "worst": _describe_trial(summary.worst),
            }
            for label, summary in simulation.summaries.items()
        },
        "trials": [trial.to_row() for trial in simulation.trials],
    }
    return dict(to_json_value(document))


def _describe_trial(trial: Trial | None) -> dict[str, Any] | None:
    return {**trial.to_row(), **trial.parameters} if trial else None


def build_comparison_document(comparison: ProcedureComparison) -> dict[str, Any]:
    table = comparison.table
    document = {
        "format": FORMAT,
        "kind": "comparison",
        "data": {"name": table.name, "rows": table.values.shape[0], "columns": table.columns},
        "results": [
            {**row, "sizes": result.partition.sizes, "notes": result.notes}
            for row, result in zip(comparison.to_rows(), comparison.results.values(), strict=True)
        ],
        "agreement": comparison.agreement,
        "failures": {label: _withhold_value(text) for label, text in comparison.failures.items()},
        "notes": comparison.notes,
    }
    return dict(to_json_value(document))


def _withhold_value(text: str) -> str:
    """A failure's message without the cell that it quotes."""
    note = Note.from_text(text)
    if not {"row", "value"} <= note.fields.keys():
        return text
    return Note(note.code, **{**note.fields, "value": _WithheldValue()})


class _WithheldValue:
    """A message field that accepts any format specification."""

    def __format__(self, format_spec: str) -> str:
        return "(withheld)"
