"""The context that a classifier receives in `fit`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import define, evolve, field

from mixsel.config.procedures import resolve_procedure
from mixsel.engine.run import run_procedure
from mixsel.errors import FitError, MixselError, Note
from mixsel.model import Dataset, Mixture, Preparation, Table
from mixsel.model.sampling import PILOT_ROWS
from mixsel.plugin import Progress, Training
from mixsel.plugin.plugin_errors import PartError
from mixsel.preprocessing.pipeline import prepare_dataset
from mixsel.preprocessing.reduction import Reduction


@define
class TrainingContext:
    """Implements the protocol `Lesson`, which documents each member."""

    seed: int
    progress: Progress | None
    notes: list[str] = field(factory=list)

    def note(self, text: str) -> None:
        self.notes.append(Note.from_text(text))

    def mixtures(
        self, training: Training, procedure: Any, k: Any, options: Mapping[str, Any]
    ) -> tuple[Preparation, list[Mixture]]:
        recipe = resolve_procedure(procedure, options)
        # Noise is uniform over one class's range, but would absorb the rows of all other classes.
        recipe = evolve(recipe, families=tuple(map(_disable_noise, recipe.families)))
        # Classes are modelled in the training columns.
        parts = tuple(part for part in recipe.preprocessors if not isinstance(part, Reduction))
        recipe = evolve(recipe, preprocessors=parts)
        table = Table(values=training.rows, columns=training.columns, weights=training.weights)
        prepared = prepare_dataset(table, recipe, None, self.seed)
        self.notes += prepared.notes
        mixtures = []
        for j, name in enumerate(training.names):
            if self.progress:
                self.progress(Note("classify.progress_mixtures"), j, len(training.names))
            data = _select_class_rows(prepared.data, training, j)
            try:
                if data.n_distinct < 2:
                    raise FitError(Note("classify.single_distinct_row"))
                selection = run_procedure(
                    evolve(prepared, data=data, notes=()), recipe, k, self.seed
                )
            except PartError:
                raise
            except MixselError as error:
                raise FitError(
                    Note("classify.class_mixture_failed", name=name, reason=error.note)
                ) from None
            if not selection.selected.converged:
                self.note(Note("classify.class_mixture_not_converged", name=name))
            mixtures.append(selection.selected.mixture)
        return prepared.data.preparation, mixtures


def _disable_noise(family: Any) -> Any:
    return evolve(family, noise=False) if getattr(family, "noise", False) else family


def _select_class_rows(data: Dataset, training: Training, class_index: int) -> Dataset:
    """The distinct rows of one class, under the preparation of all rows."""
    assert data.positions is not None
    is_member = training.classes == class_index
    indices, inverse = np.unique(data.positions[is_member], return_inverse=True)
    weights = np.bincount(inverse, training.weights[is_member]) / data.design_effect
    subset = data.holding(evolve(data.rows().take(indices), weights=weights))
    return evolve(subset, pilot=subset.sample(PILOT_ROWS).pilot)
