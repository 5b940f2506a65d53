"""Mixture discriminant analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError
from mixsel.model import Array, Block, Note
from mixsel.plugin import Classifier, Fitted, Lesson, Training, option


@frozen(kw_only=True)
class ClassMixtures(Classifier):
    """Each class is the mixture that a procedure selects for it, so it may have any shape."""

    name = "mixture"

    procedure: Any = option("auto", "The procedure that selects each class's mixture.")
    k: int | str | tuple[int, ...] | None = option(None, "The components of a class: 2, or 1:4.")
    criterion: str | None = option(None, "A criterion that overrides the procedure's.")
    options: Mapping[str, Any] | None = option(
        None, "Keys of the procedure to override, as in options.families."
    )

    def fit(self, training: Training, ctx: Lesson) -> Fitted:
        overrides = dict(self.options or {})
        if self.criterion:
            overrides["criterion"] = self.criterion
        preparation, mixtures = ctx.mixtures(training, self.procedure, self.k, overrides)
        return {
            "mixtures": mixtures,
            "described": [mixture.family.describe(mixture, preparation) for mixture in mixtures],
            "log_priors": np.log(training.priors),
            "columns": np.array([training.columns.index(name) for name in preparation.columns]),
            **{name: getattr(preparation, name) for name in ("centre", "scale", "rounding")},
        }

    def discriminants(self, fitted: Fitted, rows: Array) -> Array:
        prepared = (rows[:, fitted["columns"]] - fitted["centre"]) / fitted["scale"]
        block = Block.of(prepared, None, fitted["rounding"])
        mixtures = fitted["mixtures"]
        # A saved classifier may be corrupt, and compiled kernels do not check array bounds.
        shapes = {m.moments()[0].shape[1:] for m in mixtures if m.family.has_moments}
        if shapes | {block.rounding.shape} != {prepared.shape[1:]}:
            raise MixselError(Note("discriminant.mixture_shape", column_count=prepared.shape[-1]))
        with np.errstate(invalid="ignore", divide="ignore"):
            log_densities = np.array([m.family.posterior(m, block)[1] for m in mixtures])
        log_densities[np.isnan(log_densities)] = -np.inf  # outside the family's support
        return np.asarray(log_densities + fitted["log_priors"][:, None]).T

    def describe(
        self, fitted: Fitted, columns: Sequence[str], names: Sequence[str]
    ) -> dict[str, Any]:
        return {
            "axes": list(names),
            "components": [mixture.k for mixture in fitted["mixtures"]],
            "family": [mixture.family.label for mixture in fitted["mixtures"]],
            "mixtures": dict(zip(names, fitted["described"], strict=True)),
        }
