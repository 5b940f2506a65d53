"""The axes on which clusters are drawn: columns, or Fisher's discriminants."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from mixsel.analysis.cluster_moments import Moments, compute_whitening
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model import Array, Selection
from mixsel.model.transforms import Transform
from mixsel.report.formatting import escape_control_codes, truncate_text

MAX_NAME_LENGTH = 36
"""Of an axis's name plus its leading column. A longer label is clipped beside a panel."""


@frozen(eq=False)
class Axis:
    """position = prepared row @ direction + offset."""

    name: str
    direction: Array
    offset: float
    transform: Transform | None = None
    leading_column: str = ""
    """For a discriminant, the column that is most correlated with it."""

    @property
    def label(self) -> str:
        if self.leading_column:
            column = truncate_text(self.leading_column, MAX_NAME_LENGTH - len(self.name))
            return f"{self.name} (mainly {column})"
        return f"{self.name} ({self.transform.form} scale)" if self.transform else self.name

    def to_values(self, positions: Array) -> Array:
        """`positions` in the user's units."""
        return self.transform.invert_values(positions) if self.transform else positions

    def to_positions(self, values: Array) -> Array:
        """The inverse of `to_values`. Values are clipped to the transform's domain."""
        if not self.transform:
            return values
        minimum = np.nextafter(self.transform.invert_values(np.array(-700.0)), np.inf)
        return self.transform.transform_values(np.maximum(values, minimum), self.name)

    def compute_ticks(self, low: float, high: float) -> Array:
        """About eight round values in the user's units, between the positions `low` and `high`."""
        limits = self.to_values(np.array([low, high]))
        min_step = np.ptp(limits) / 8
        steps = 10 ** np.floor(np.log10(min_step)) * np.array([1, 2, 5, 10])
        step = steps[steps >= min_step][0]
        linear_ticks: Array = np.arange(np.ceil(limits[0] / step), limits[1] / step) * step
        if not self.transform or 0 < limits[1] < 10 * limits[0]:
            return linear_ticks
        powers = 10.0 ** np.arange(-20, 40)
        for mantissas in ([1, 2, 5], [1, 3], [1]):
            magnitudes = np.outer(powers, mantissas).ravel()
            ticks = np.concatenate([-magnitudes[::-1], [0], magnitudes])
            ticks = ticks[(ticks >= limits[0]) & (ticks <= limits[1])]
            distances = np.abs(self.to_positions(ticks) - self.to_positions(np.zeros(1)))
            ticks = ticks[(distances > (high - low) / 12) | (ticks == 0)]
            if len(ticks) <= 8:
                break
        return ticks[:: -(-len(ticks) // 8)] if len(ticks) > 1 else linear_ticks


def project_rows(axes: Sequence[Axis], rows: Array) -> Array:
    """The positions (n, axes) of prepared `rows`."""
    return np.column_stack([rows @ axis.direction + axis.offset for axis in axes])


def get_column_index(selection: Selection, column: str) -> int:
    if column not in selection.model_columns:
        hint = suggest_name(str(column), selection.model_columns)
        raise MixselError(Note("plots.unknown_column", column=column, hint=hint))
    return selection.model_columns.index(column)


def build_column_axis(selection: Selection, column: str) -> Axis:
    j = get_column_index(selection, column)
    preparation = selection.data.preparation
    direction = preparation.scale * (np.arange(len(selection.model_columns)) == j)
    transform = preparation.transforms.get(column)
    return Axis(escape_control_codes(column), direction, preparation.centre[j], transform)


def build_discriminant_axes(moments: Moments, columns: Sequence[str]) -> tuple[Axis, ...]:
    """Fisher's first two discriminants, in pooled standard deviations.

    c clusters have only c - 1 discriminants. A small second term in the between-cluster matrix
    makes each further axis the principal component of the residual.
    """
    weights, means, covariances = moments
    whitening = compute_whitening(weights, covariances)
    centre = weights @ means
    within = np.tensordot(weights, covariances, axes=1)
    total = within + (means - centre).T * weights @ (means - centre)
    offsets = (means - centre) @ whitening
    between = offsets.T * weights @ offsets
    loadings = whitening.T @ within / np.sqrt(np.diag(within))
    epsilon = 1e-9 * (np.trace(between) + 1e-9)
    directions = whitening @ np.linalg.eigh(between + epsilon * loadings @ loadings.T)[1][:, ::-1]
    axes = []
    for number, direction in enumerate(directions.T[:2], 1):
        correlations = total @ direction / np.sqrt(np.diag(total))
        j = int(np.abs(correlations).argmax())
        direction = direction * np.sign(correlations[j])
        if len(weights) == 1:
            name = f"principal component {number}"
        else:
            name = f"discriminant {number}" if number < len(weights) else "within-cluster PC 1"
        column = escape_control_codes(columns[j])
        axes.append(Axis(name, direction, -centre @ direction, leading_column=column))
    return tuple(axes)
