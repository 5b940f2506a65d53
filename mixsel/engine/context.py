"""The state of one run, as its parts see it."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse, islice
from typing import Any

import numpy as np
from attrs import define, evolve, field

from mixsel.config.options import build_part
from mixsel.config.procedures import resolve_procedure
from mixsel.errors import MixselError, Note
from mixsel.model import Array, Dataset, Groups, Step
from mixsel.numerics.compile import compile_ahead
from mixsel.plugin import Criterion, Family, Procedure, Progress, guard_part, parts_in

DEFAULT_MAX_K = 12
"""An open range starts as 1 to this."""
MAX_OPEN_K = 200
"""An open range may grow to this."""
MAX_K_COUNT = 1000
"""A longer range is refused before any row is read: it would not finish on a large table."""

KLike = int | str | Iterable[int] | None


@define(kw_only=True, eq=False)
class Run:
    """The engine's `Context`; that Protocol documents its members."""

    procedure: Procedure
    rng: np.random.Generator
    k: Sequence[int]
    open: bool
    limit: int
    families: tuple[Family, ...]
    progress_callback: Progress | None = None
    notes: dict[Note, None] = field(factory=dict)
    extras: dict[str, Any] = field(factory=dict)
    objections: dict[Step, tuple[int, ...]] = field(factory=dict)

    @classmethod
    def start(
        cls,
        data: Dataset,
        procedure: Procedure,
        k: KLike = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> "Run":
        """The context for running `procedure` on `data`, with k capped at its distinct rows."""
        requested = parse_k(k)
        max_k = data.n_distinct
        if requested and requested[0] > max_k:
            raise MixselError(Note("engine.k_exceeds_rows", k=requested[0], count=max_k))
        ks = [k for k in (requested or range(1, DEFAULT_MAX_K + 1))[:max_k] if k <= max_k]
        families_by_form: dict[object, Family] = {}
        for unbound in procedure.families:
            family = unbound.bind_schema(data.preparation.schema)
            families_by_form.setdefault(family.form(data.d), family)
        for part in parts_in((*families_by_form.values(), procedure)):
            compile_ahead(*part.list_kernels(data))
        run = cls(
            procedure=procedure,
            rng=np.random.default_rng(seed),
            k=ks,
            open=not requested,
            limit=ks[-1] if requested else min(MAX_OPEN_K, max_k),
            families=tuple(families_by_form.values()),
            progress_callback=progress,
        )
        if requested and requested[-1] > max_k:
            run.note(Note("engine.k_capped", limit=max_k))
        return run

    @property
    def has_fixed_k(self) -> bool:
        return not self.open and len(self.k) == 1

    def is_in_range(self, step: Step) -> bool:
        return self.open or step.n_components in self.k

    def search_path(
        self, data: Dataset, on_step: Callable[[Step], object] | None = None
    ) -> list[Step]:
        """The search's Steps, as the preprocessors revise them. `on_step` receives every one."""
        notify = on_step or (lambda _: None)
        path = []
        for step in guard_part(self.procedure.search)(data, self):
            path.append(step)
            notify(step)
        for preprocessor in self.procedure.preprocessors:
            revised = list(guard_part(preprocessor).revise_path(path, data, self))
            for step in filterfalse(set(path).__contains__, revised):
                notify(step)
            path = revised
        return path

    def group_components(self, step: Step, data: Dataset) -> Groups:
        """The grouping's result on the Step's relevant columns."""
        return guard_part(self.procedure.grouping)(*_restrict_step(step, data), self)

    def score(
        self, steps: Sequence[Step], data: Dataset, criterion: Criterion | None = None
    ) -> Array:
        scores = np.full(len(steps), np.inf)
        if indices := [index for index, step in enumerate(steps) if step.ok]:
            criterion = guard_part(criterion or self.procedure.criterion)
            scores[indices] = criterion([steps[index] for index in indices], data, self)
        return scores

    def objection(self, step: Step, data: Dataset) -> tuple[int, ...]:
        grouping = self.procedure.grouping
        if not grouping.vetoes or step.n_components == 1:
            return ()
        if step not in self.objections:
            self.objections[step] = guard_part(grouping).objection(
                *_restrict_step(step, data), self
            )
        return self.objections[step]

    def is_accepted(self, step: Step, data: Dataset) -> bool:
        return not self.objection(step, data)

    def rank_steps(self, steps: Sequence[Step], data: Dataset) -> list[Step]:
        """The usable Steps within the range of k, best first; ties go to the smaller k."""
        steps = [step for step in steps if step.ok and self.is_in_range(step)]
        ks = np.array([step.n_components for step in steps])
        return [steps[index] for index in np.lexsort((ks, self.score(steps, data)))]

    def best(self, steps: Sequence[Step], data: Dataset) -> Step | None:
        ranked = self.rank_steps(steps, data)
        return next((step for step in ranked if self.is_accepted(step, data)), None)

    def select_step(self, steps: Sequence[Step], data: Dataset) -> Step:
        """The best Step that is not vetoed or, if there is none, the best."""
        if best := self.best(steps, data) or next(iter(self.rank_steps(steps, data)), None):
            return best
        if step := next(filter(self.is_in_range, steps), None):
            k = step.n_components
            note = Note("engine.all_failed", k=k, family=step.family, reason=step.reason)
        elif ks := sorted({step.n_components for step in steps}):
            note = Note("engine.k_not_reached", procedure=self.procedure.name, ks=ks)
        else:
            note = Note("engine.empty_path", procedure=self.procedure.name)
        raise MixselError(note)

    def part(self, kind: str, name: str, **options: Any) -> Any:
        return build_part(kind, {"use": name, **options}, kind)

    def select(self, data: Dataset, procedure: Any, k: Sequence[int] | None = None) -> Step:
        inner = evolve(Run.start(data, resolve_procedure(procedure), k), rng=self.rng)
        return inner.select_step(list(guard_part(inner.procedure.search)(data, inner)), data)

    def progress(self, task: str, done: int, total: int | None) -> None:
        if self.progress_callback:
            self.progress_callback(task, done, total)

    def note(self, text: str) -> None:
        self.notes[Note.from_text(text)] = None

    def keep(self, name: str, value: Any) -> None:
        self.extras[name] = value


def _restrict_step(step: Step, data: Dataset) -> tuple[Step, Dataset]:
    mixture, data = guard_part(step.mixture.family).restrict_to_relevant(step.mixture, data)
    return step if mixture is step.mixture else evolve(step, mixture=mixture), data


def parse_k(k: KLike) -> Sequence[int] | None:
    """Ascending numbers of components from 3, "3", "1:12" (12 included), "2,4" or an iterable."""
    if k is None:
        return None
    values: Sequence[Any]
    try:
        if isinstance(k, str) and ":" in k:
            low, high = k.split(":")
            values = range(int(low or 1), int(high) + 1)
        elif isinstance(k, range):
            values = k if k.step > 0 else k[::-1]
        elif isinstance(k, str):
            values = sorted(set(map(int, k.split(","))))
        else:
            values = sorted(set(islice(k, MAX_K_COUNT + 1))) if isinstance(k, Iterable) else [k]
    except (TypeError, ValueError):
        values = []
    are_integers = isinstance(values, range) or all(
        isinstance(value, numbers.Integral) and not isinstance(value, bool) for value in values
    )
    if not values or not are_integers or values[0] < 1:
        raise MixselError(Note("engine.invalid_k", value=k))
    if values[MAX_K_COUNT:]:
        raise MixselError(Note("engine.k_range_too_long", limit=MAX_K_COUNT))
    return values if isinstance(values, range) else list(map(int, values))
