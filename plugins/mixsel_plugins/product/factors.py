"""One factor of a product: a family, and the view of data and parameters that it gets."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Block, Dataset, Mixture, Preparation, Store
from mixsel.model.guard import is_built_in
from mixsel.plugin import Family, guard_part

T = TypeVar("T")

_RESPONSIBILITIES = "product.responsibilities"
"""The auxiliary array that carries a start's responsibilities to each factor."""


@frozen(kw_only=True)
class Factor:
    """A family bound to the columns at `indices`. A `shared` factor has one component."""

    name: str
    family: Family
    indices: tuple[int, ...]
    shared: bool

    @cached_property
    def has_plain_e_step(self) -> bool:
        """Whether `log_density` and `statistics` determine the family's E-step."""
        cls: Any = type(self.family)
        return cls.posterior is Family.posterior and cls.expect is Family.expect

    @cached_property
    def can_pivot(self) -> bool:
        """Whether it has a `posterior` of its own that is known to honour `Block.log_prior`."""
        return is_built_in(type(self.family)) and not (self.shared or self.has_plain_e_step)

    def compute_log_densities(self, product: Mixture, selected: Block) -> Array:
        """(n, k), or (n, 1) if `shared`. A family's own `posterior` accounts for rounding."""
        marginal = self.extract_mixture(product)
        if self.has_plain_e_step:
            with np.errstate(divide="ignore", invalid="ignore"):
                values = guard_part(self.family).log_density(marginal, selected.rows)
        else:
            components = (evolve(marginal.take([j]), weights=np.ones(1)) for j in range(marginal.k))
            values = np.column_stack([self.family.posterior(c, selected)[1] for c in components])
        return np.where(np.isnan(values), -np.inf, values)

    def add_prefix(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {f"{self.name}.{key}": value for key, value in values.items()}

    def strip_prefix(self, values: Mapping[str, Any]) -> dict[str, Any]:
        prefix = f"{self.name}."
        return {key.removeprefix(prefix): values[key] for key in values if key.startswith(prefix)}

    def extract_mixture(self, product: Mixture, *, expand: bool = False) -> Mixture:
        """This factor of a product mixture. With `expand`, a shared one keeps its k copies."""
        parameters = self.strip_prefix(product.parameters)
        mixture = Mixture(
            self.family, product.weights, parameters, self.strip_prefix(product.shared)
        )
        if self.shared and not expand:
            return evolve(mixture.take([0]), weights=np.ones(1))
        return mixture

    def select_block(self, block: Block) -> Block:
        rows = block.rows.take(self.indices, axis=1)
        selected = Block.of(rows, block.weights, block.rounding.take(self.indices))
        return evolve(selected, auxiliary=block.auxiliary)

    def select_preparation(self, preparation: Preparation) -> Preparation:
        indices = self.indices
        columns = tuple(preparation.columns[j] for j in indices)
        arrays = ("centre", "scale", "spread", "resolution", "rounding")
        return Preparation(
            columns=columns,
            **{name: getattr(preparation, name).take(indices) for name in arrays},
            levels=tuple(preparation.levels[j] for j in indices if preparation.levels),
            point_masses=tuple(
                evolve(mass, column=indices.index(mass.column))
                for mass in preparation.point_masses
                if mass.column in indices
            ),
            transforms={
                name: transform
                for name, transform in preparation.transforms.items()
                if name in columns
            },
            schema=tuple(preparation.schema[j] for j in indices),
        )

    def select_dataset(
        self, data: Dataset, convert: Callable[[Block], Block] | None = None
    ) -> Dataset:
        """A lazy view of `data`, with `convert` (by default `select_block`) on every block."""
        convert = convert or self.select_block
        return evolve(
            data,
            store=_ConvertedStore(data.store, convert),
            pilot=convert(data.pilot),
            preparation=self.select_preparation(data.preparation),
        )

    def copy_dataset(self, data: Dataset) -> Dataset:
        """`select_dataset` for repeated passes: if the pilot has all rows, a copy in memory.

        The copy omits rows without an observed value, whose likelihood is 1.
        """
        selected = self.select_dataset(data)
        if len(data.pilot.rows) < data.n_distinct:
            return selected
        block = selected.pilot
        return selected.holding(block.take(np.flatnonzero(~np.isnan(block.rows).all(axis=1))))

    def fit_responsibilities(self, data: Dataset, assign: Callable[[Block], Array]) -> Mixture:
        """The family's `from_responsibilities`, where `assign` reads all columns of `data`."""
        selected = self.select_dataset(data, partial(_attach_responsibilities, self, assign))
        return guard_part(self.family).from_responsibilities(selected, _get_responsibilities)


@frozen(eq=False)
class _ConvertedStore:
    store: Store
    convert: Callable[[Block], Block]

    def reduce(self, fn: Callable[[Block], T]) -> T:
        return self.store.reduce(partial(_apply_converted, fn, self.convert))

    def map(self, fn: Callable[[Block], Array]) -> Array:
        return self.store.map(partial(_apply_converted, fn, self.convert))

    def rows(self) -> Block:
        return self.convert(self.store.rows())


def _apply_converted(
    fn: Callable[[Block], T], convert: Callable[[Block], Block], block: Block
) -> T:
    return fn(convert(block))


def _attach_responsibilities(
    factor: Factor, assign: Callable[[Block], Array], block: Block
) -> Block:
    responsibilities = np.ones((len(block.rows), 1)) if factor.shared else assign(block)
    auxiliary = {**block.auxiliary, _RESPONSIBILITIES: responsibilities}
    return evolve(factor.select_block(block), auxiliary=auxiliary)


def _get_responsibilities(block: Block) -> Array:
    return block.auxiliary[_RESPONSIBILITIES]
