"""The mapping between the user's units and the prepared units in which models are fitted."""

from collections.abc import Mapping

import numpy as np
from attrs import evolve, field, frozen

from mixsel.model.arrays import Array
from mixsel.model.block import Block, map_spans
from mixsel.model.projection import Projection, apply_transforms
from mixsel.model.schema import ColumnSchema
from mixsel.model.table import Table
from mixsel.model.transforms import Transform

__all__ = ["PointMass", "Preparation", "apply_transforms"]

TILE_ROWS = 64
"""NumPy is slow along a short last axis, so this many rows are processed as one."""


@frozen
class PointMass:
    """Many rows on one value, such as a detection limit. Prepared units."""

    column: int
    value: float
    width: float
    """The scale of the neighbouring values: twice the range from their nearest 5% to 25%."""
    side: int
    """-1 at the column's minimum, 1 at its maximum, otherwise 0."""


@frozen(kw_only=True, eq=False)
class Preparation:
    """prepared = (transform(value) - centre) / scale, column by column. Arrays are (d,)."""

    columns: tuple[str, ...]
    centre: Array
    scale: Array
    spread: Array
    """Each column's winsorised standard deviation, in prepared units."""
    resolution: Array
    """The step of the grid that each column's values lie on, in prepared units; 0 if none."""
    rounding: Array
    """The variance that discretisation or a point mass adds to each value of a column, or 0."""
    levels: tuple[Array, ...] = ()
    """For each column, its distinct values in ascending order if it is discretised."""
    point_masses: tuple[PointMass, ...] = ()
    """Values that a large share of the rows have exactly."""
    transforms: Mapping[str, Transform] = field(factory=dict)
    """The transform of each column that has one."""
    imputed_values: Mapping[str, float] = field(factory=dict)
    """By column, a constant that replaced missing values, after any transform. It becomes NaN."""
    projection: Projection | None = None
    """If set, `columns` are its outputs, and "the user's units" are those of the outputs."""
    schema: tuple[ColumnSchema, ...] = field()
    """The type and levels of each of `columns`."""

    @schema.default
    def _make_default_schema(self) -> tuple[ColumnSchema, ...]:
        return tuple(ColumnSchema(name=name) for name in self.columns)

    @property
    def input_columns(self) -> tuple[str, ...]:
        """The columns that new rows must have."""
        return self.projection.input_columns if self.projection else self.columns

    @property
    def reduction(self) -> Projection | None:
        """`projection`, if it has the loadings that express results in the input columns."""
        return self.projection if self.projection and self.projection.loadings is not None else None

    def extract_values(self, table: Table) -> Array:
        """The values (rows, d) of `columns` for a table's rows, in the user's units."""
        if self.projection:
            return self.projection.project_table(table)
        return table.select_columns(self.columns)

    def prepare(self, values: Array) -> Array:
        """Rows (n, d) in the user's units, as prepared rows. Level indices are not copied."""
        has_levels = all(column.is_categorical for column in self.schema)
        if has_levels and values.flags.c_contiguous and (self.scale == 1).all():
            return np.asarray(values, dtype=np.float64)
        values = apply_transforms(values, self.columns, self.transforms)
        if self.imputed_values:
            constants = [self.imputed_values.get(name, np.nan) for name in self.columns]
            values = np.where(values == constants, np.nan, values)
        rows = np.empty(values.shape)
        centres = np.tile(self.centre, TILE_ROWS)
        scales = np.tile(self.scale, TILE_ROWS) if (self.scale != 1).any() else None

        def prepare_span(span: slice) -> None:
            target = rows[span].ravel()
            source = values[span]
            if not source.flags.c_contiguous:  # as a stream's partitions are
                rows[span] = source
                source = target
            source = source.ravel()
            remainder = len(target) % len(centres)
            split = len(target) - remainder
            for part, width in ((slice(split), len(centres)), (slice(split, None), remainder)):
                if width:
                    out = target[part].reshape(-1, width)
                    np.subtract(source[part].reshape(out.shape), centres[:width], out=out)
                    if scales is not None:
                        out /= scales[:width]

        map_spans(prepare_span, values)
        return rows

    def make_block(self, values: Array, weights: Array | None = None) -> Block:
        """Rows (n, d) in the user's units, as a Block."""
        return Block.of(self.prepare(values), weights, self.rounding)

    def restore(self, rows: Array) -> Array:
        """Prepared rows (n, d) in the user's units."""
        values: Array = rows * self.scale + self.centre
        for name, transform in self.transforms.items():
            j = self.columns.index(name)
            values[:, j] = transform.invert_values(values[:, j])
        return values

    def rescale_columns(self, centre: Array, scale: Array) -> "Preparation":
        """The Preparation whose prepared rows are (these prepared rows - centre) / scale."""
        return evolve(
            self,
            centre=self.centre + centre * self.scale,
            scale=self.scale * scale,
            spread=self.spread / scale,
            resolution=self.resolution / scale,
            rounding=self.rounding / scale / scale,
            levels=tuple((grid - centre[j]) / scale[j] for j, grid in enumerate(self.levels)),
            point_masses=tuple(
                evolve(
                    mass,
                    value=(mass.value - centre[mass.column]) / scale[mass.column],
                    width=mass.width / scale[mass.column],
                )
                for mass in self.point_masses
            ),
        )

    def compute_slopes(self, rows: Array) -> Array:
        """The user's units per prepared unit at `rows`, (n, d)."""
        slopes = np.tile(self.scale, (len(rows), 1))
        for name, transform in self.transforms.items():
            j = self.columns.index(name)
            slopes[:, j] *= transform.compute_slopes(rows[:, j] * self.scale[j] + self.centre[j])
        return slopes

    def compute_log_jacobians(self, block: Block) -> Array:
        """Each row's log-density in the user's units minus that in prepared units, (n,)."""
        if block.complete and not self.transforms:
            return np.full(len(block.rows), -np.log(self.scale).sum())
        log_slopes = np.where(np.isnan(block.rows), 0.0, np.log(self.compute_slopes(block.rows)))
        return np.asarray(-log_slopes.sum(axis=1))

    def sum_log_jacobians(self, block: Block) -> float:
        """The weighted sum of `compute_log_jacobians`."""
        return float(block.weights @ self.compute_log_jacobians(block))
