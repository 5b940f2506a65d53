"""The fixture on which a part is tested: a small data set, a procedure and some Steps."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from attrs import define, evolve, frozen

from mixsel.config.procedures import resolve_procedure
from mixsel.engine.context import Run
from mixsel.errors import MixselError
from mixsel.model import Array, Block, Dataset, Memory, Mixture, Step, Table
from mixsel.numerics.partitions import labelled_mixture
from mixsel.plugin import Family, Procedure, guard_part
from mixsel.preprocessing.pipeline import prepare_dataset

T = TypeVar("T")

COMPONENT_COUNTS = range(1, 5)
_PROCEDURE_KEYS = {"family": "families", "search": "search", "grouping": "grouping"}


@frozen(kw_only=True, eq=False)
class Scene:
    """Weighted rows in three overlapping clusters, with all the arguments that parts receive."""

    procedure: Procedure
    data: Dataset
    steps: tuple[Step, ...]
    """Unconverged models with 1 to 4 components."""
    example: Any = None
    """The input that a reader must read."""

    @classmethod
    def of(
        cls,
        part: Any = None,
        rows: Any = None,
        options: Mapping[str, Any] | None = None,
        example: Any = None,
    ) -> "Scene":
        """The Scene for `part`. A family, search or grouping becomes part of its procedure."""
        overrides = dict(options or {})
        kind = getattr(part, "kind", "")
        if kind in _PROCEDURE_KEYS:
            overrides[_PROCEDURE_KEYS[kind]] = part
        elif kind == "preprocessor":
            overrides["preprocessors"] = []
        base = {"search": "sweep", "rounding": "none", "duplicates": "independent"}
        procedure = resolve_procedure(base, overrides)
        data = _prepare_rows(procedure, rows)
        family = guard_part(procedure.families[0]).bind_schema(data.preparation.schema)
        steps = tuple(_build_step(data, family, k) for k in COMPONENT_COUNTS)
        return cls(procedure=procedure, data=data, steps=steps, example=example)

    @property
    def family(self) -> Family:
        """The procedure's first family, bound to the schema of `data`."""
        return self.mixture.family

    @property
    def mixture(self) -> Mixture:
        """The mixture with three components."""
        return self.steps[2].mixture

    def context(self) -> Run:
        """A new Context, always with the same seed."""
        return Run.start(self.data, self.procedure, COMPONENT_COUNTS)


@define
class StreamStore:
    """A Store that pickles each function, and records a request for all rows at once."""

    memory: Memory
    was_materialised: bool = False

    def reduce(self, fn: Callable[[Block], T]) -> T:
        return self.memory.reduce(copy_by_pickle(fn))

    def map(self, fn: Callable[[Block], Array]) -> Array:
        return self.memory.map(copy_by_pickle(fn))

    def rows(self) -> Block:
        self.was_materialised = True
        return self.memory.rows()


def copy_by_pickle(value: T) -> T:
    """`value` as a worker process would receive it."""
    copy: T = cloudpickle.loads(cloudpickle.dumps(value))
    return copy


def compute_log_likelihood(data: Dataset, mixture: Mixture) -> float:
    return data.reduce(partial(mixture.family.log_likelihood, mixture))


def drop_weights(fixture: Scene) -> Scene:
    """Every row with weight 1."""
    block = fixture.data.rows()
    return _replace_block(fixture, evolve(block, weights=np.ones(len(block.rows))))


def repeat_rows(fixture: Scene) -> Scene:
    """Every row repeated as many times as its weight."""
    block = fixture.data.rows()
    rows = block.rows.repeat(block.weights.astype(int), axis=0)
    return _replace_block(fixture, Block.of(rows, None, block.rounding))


def add_missing_values(fixture: Scene) -> Scene:
    """One missing value in each of the last eighth of the rows."""
    block = fixture.data.rows()
    rows = block.rows.copy()
    indices = np.arange(-(len(rows) // 8), 0)
    rows[indices, indices % fixture.data.d] = np.nan
    return _replace_block(fixture, Block.of(rows, block.weights, block.rounding))


def stream_rows(fixture: Scene, repeat: bool = False) -> Scene:
    """The rows as a stream: in two blocks, with a pilot that omits one row."""
    pilot = fixture.data.rows().take(slice(None, -1))
    block = (repeat_rows(fixture) if repeat else fixture).data.rows()
    store = StreamStore(Memory(block, (block.take(slice(None, -9)), block.take(slice(-9, None)))))
    return evolve(fixture, data=evolve(fixture.data, store=store, pilot=pilot))


def _replace_block(fixture: Scene, block: Block) -> Scene:
    return evolve(fixture, data=fixture.data.holding(block))


def _prepare_rows(procedure: Procedure, rows: Any) -> Dataset:
    """`rows` or, by default, the first sample that the procedure's families accept."""
    samples = _generate_samples() if rows is None else [np.array(rows, dtype=np.float64)]
    if rows is None and procedure.families[0].column_types[0] in ("ordinal", "nominal"):
        samples.reverse()  # counts are valid level codes too, but of mostly empty levels
    rejection = None
    for values in samples:
        values = values.reshape(len(values), -1)
        columns = tuple(f"x{j + 1}" for j in range(values.shape[1]))
        table = Table(values=values, columns=columns, weights=1.0 + np.arange(len(values)) % 3)
        try:
            return prepare_dataset(table, procedure).data
        except MixselError as error:
            rejection = error
    hint = " Pass suitable `rows` to check_part." if rows is None else ""
    raise MixselError(f"The test rows were rejected: {rejection}{hint}")


def _generate_samples() -> list[Array]:
    """Positive numbers, counts, proportions and binary values."""
    rng = np.random.default_rng(1)
    centres = np.array([[12.0, 20.0], [24.0, 30.0], [30.0, 48.0]]).repeat(30, axis=0)
    positive = rng.gamma(2 * centres) / 2
    probabilities = np.array([0.25, 0.5, 0.75]).repeat(30)[:, None]
    binary = 1.0 * (rng.random((90, 8)) < probabilities)
    return [positive, positive.round(), positive / 100, binary]


def _build_step(data: Dataset, family: Family, k: int) -> Step:
    """The model of k equally large slices along the first principal axis."""
    rows = data.rows().rows - data.rows().rows.mean(axis=0)
    ranks = (rows @ np.linalg.svd(rows, full_matrices=False)[2][0]).argsort().argsort()
    mixture = labelled_mixture(data, family, ranks * k // len(rows))
    return Step(
        mixture=mixture,
        log_likelihood=compute_log_likelihood(data, mixture),
        n_parameters=guard_part(family).n_parameters(k, data.d),
    )
