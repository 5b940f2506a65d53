"""Latent classes for ordered items."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.model import Array, ColumnType, Dataset, Mixture
from mixsel.plugin import Statement
from mixsel_plugins.discrete.items import ItemFamily

MAX_NEWTON_STEPS = 60
MAX_LOGIT_STEP = 2.0
MIN_NEWTON_GAIN = 1e-10
"""Per observation."""


@frozen(kw_only=True)
class OrdinalFamily(ItemFamily):
    """Ordered items with adjacent-category logits: a class shifts all of an item's logits alike."""

    name = "ordinal-items"
    indicators = "typed"

    @property
    def column_types(self) -> tuple[ColumnType, ...]:
        return "ordinal", "nominal"

    def n_parameters(self, k: int, d: int) -> int:
        shift_count = int((self.layout.level_counts > 1).sum())
        return (k - 1) * (1 + shift_count) + self.layout.cell_count - d

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        layout = self.layout
        counts = statistics["counts"] + self.prior + 1e-12
        probabilities = np.empty_like(counts)
        for level_count in np.unique(layout.level_counts):
            cells = layout.offsets[:-1][layout.level_counts == level_count, None]
            cells = cells + np.arange(level_count)
            probabilities[:, cells] = _fit_logits(counts[:, cells].swapaxes(0, 1)).swapaxes(0, 1)
        return self.build_mixture(sizes, probabilities)

    def build_design(self, component: int, probabilities: Array) -> tuple[Array, Array]:
        """The intercepts, which all classes share, and then the shifts of each class but 0."""
        levels = self.layout.list_levels()
        intercepts = np.eye(len(levels))[:, levels > 0]
        items = np.flatnonzero(self.layout.level_counts > 1)[: None if component else 0]
        shifts = levels[:, None] * (self.layout.items[:, None] == items)
        indices = np.arange(intercepts.shape[1] + len(items))
        indices[intercepts.shape[1] :] += (component - 1) * len(items)
        return indices, np.hstack([intercepts, shifts])

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        yield Statement(
            "model",
            "Ordinal items were independent within a class, and followed an adjacent-category "
            f"logit model with one shift for each class and item.{self.format_prior()}",
        )


def _fit_logits(counts: Array) -> Array:
    """The probabilities with log p[j, c] = a[c] + c b[j] + const that best fit `counts`.

    Both are (items, k, levels). The likelihood is concave, and Newton's method maximises it.
    """
    _, k, level_count = counts.shape
    intercepts = np.broadcast_to(np.eye(level_count), (k, level_count, level_count))
    shifts = np.eye(k)[:, None] * np.arange(level_count)[:, None]
    design = np.concatenate([intercepts[..., 1:], shifts[..., 1:]], axis=2)
    flat_design = design.reshape(k * level_count, design.shape[2])
    counts = counts / counts.sum(axis=(1, 2), keepdims=True)
    sizes = counts.sum(axis=2, keepdims=True)
    probabilities = counts.sum(axis=1, keepdims=True).repeat(k, axis=1)
    for _ in range(MAX_NEWTON_STEPS):
        expected = (sizes * probabilities).reshape(len(counts), -1)
        gradient = (counts.reshape(expected.shape) - expected) @ flat_design
        centred = design - probabilities[:, :, None] @ design
        centred = centred.reshape(*expected.shape, design.shape[2])
        information = (centred.swapaxes(1, 2) * expected[:, None]) @ centred
        information += 1e-12 * np.eye(design.shape[2])
        step = np.linalg.solve(information, gradient[..., None])[..., 0]
        if (step * gradient).sum(axis=1).max() < MIN_NEWTON_GAIN:
            break
        step *= MAX_LOGIT_STEP / np.abs(step).max(axis=1, keepdims=True, initial=MAX_LOGIT_STEP)
        probabilities = probabilities * np.exp(step @ flat_design.T).reshape(counts.shape)
        probabilities /= probabilities.sum(axis=2, keepdims=True)
    return np.asarray(probabilities)
