"""The contracts of the parts of a search: for each kind, a typical call and a specific check."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from attrs import evolve

from mixsel.errors import MixselError
from mixsel.model import Array, Mixture, Step
from mixsel.numerics.merging import all_pairs, replacements
from mixsel.plugin.plugin_errors import GuardedPart
from mixsel.testing.fixture import Scene, compute_log_likelihood


def get_locations(mixture: Mixture) -> Array:
    """One row for each component: its mean or, without moments, all its parameters."""
    if mixture.family.has_moments:
        return mixture.moments()[0]
    return np.hstack([values.reshape(mixture.k, -1) for values in mixture.parameters.values()])


def call_initialiser(part: Any, fixture: Scene, k: int | None = 3) -> Any:
    return GuardedPart(part)(fixture.data, fixture.family, k, fixture.context())


def check_initialiser(part: Any, fixture: Scene) -> Iterator[str]:
    for k in (1, 3, None):
        mixture = call_initialiser(part, fixture, k)
        if mixture.family != fixture.family:
            yield "Its mixture is not of the requested family. Convert it with family.start."
        elif not np.isfinite(compute_log_likelihood(fixture.data, mixture)):
            yield "The likelihood of its start is not finite."


def call_fitter(part: Any, fixture: Scene) -> Any:
    step = GuardedPart(part)(fixture.data, fixture.mixture, fixture.context())
    if not step.ok:
        raise MixselError(f"It returned a failed Step from a valid start ({step.reason}).")
    return step


def check_fitter(part: Any, fixture: Scene) -> Iterator[str]:
    step = call_fitter(part, fixture)
    if step.n_components != 3:
        yield f"From 3 components it returns {step.n_components}."
    yield from _check_log_likelihoods([step], fixture)
    step = GuardedPart(part)(fixture.data, fixture.mixture, fixture.context(), [0])
    fixed_locations = get_locations(fixture.mixture)[1:]
    if step.ok and not np.allclose(get_locations(step.mixture)[1:], fixed_locations):
        yield "It changes components that are not in `free`."


def _check_log_likelihoods(steps: list[Step], fixture: Scene) -> Iterator[str]:
    for step in steps:
        expected = compute_log_likelihood(fixture.data, step.mixture)
        if not np.isclose(step.log_likelihood, expected, rtol=1e-6):
            yield (
                f"A Step states the log-likelihood {step.log_likelihood:.6g}, but its mixture has "
                f"{expected:.6g} on the weighted rows."
            )
            return


def _compute_costs(part: Any, mixture: Mixture, pairs: Array) -> Any:
    return GuardedPart(part)(mixture, pairs, replacements(mixture, pairs))


def call_merge_criterion(part: Any, fixture: Scene) -> Any:
    return _compute_costs(part, fixture.steps[3].mixture, all_pairs(4))


def check_merge_criterion(part: Any, fixture: Scene) -> Iterator[str]:
    mixture = fixture.steps[3].mixture
    pairs = all_pairs(4)
    costs = _compute_costs(part, mixture, pairs)
    if not np.allclose(costs, _compute_costs(part, mixture.take([3, 2, 1, 0]), 3 - pairs[:, ::-1])):
        yield "A pair's cost depends on the order of its components."
    if not np.allclose(_compute_costs(part, mixture, pairs[1:2]), costs[1]):
        yield "A pair's cost depends on the other pairs in the call."
    modified = mixture.put([3], evolve(mixture.take([0]), weights=mixture.weights[3:]))
    if part.pairwise and not np.allclose(_compute_costs(part, modified, pairs[:1]), costs[0]):
        yield "A pair's cost depends on the other components: set `pairwise = False`."
    duplicated = evolve(mixture.take([0, 0, 3]), weights=np.full(3, 1 / 3))
    equal_cost, distant_cost, _ = _compute_costs(part, duplicated, all_pairs(3))
    if not equal_cost < distant_cost:
        yield "Two equal components cost no less than two distant ones. The lowest cost is merged."


def _get_centres(part: Any, fixture: Scene) -> tuple[Array, Array | None]:
    centres, covariances = fixture.mixture.moments()
    return centres, covariances if part.uses_covariances else None


def call_distance(part: Any, fixture: Scene) -> Any:
    return GuardedPart(part)(fixture.data.pilot.rows, *_get_centres(part, fixture))[[0, -1]]


def check_distance(part: Any, fixture: Scene) -> Iterator[str]:
    distance = GuardedPart(part)
    rows = fixture.data.pilot.rows
    centres, covariances = _get_centres(part, fixture)
    distances = distance(rows, centres, covariances)
    if not np.allclose(distance(rows[:1], centres, covariances), distances[:1]):
        yield "A row's distances depend on the other rows, which come in blocks of any size."
    if (distance(centres, centres, covariances).argmin(axis=1) != range(len(centres))).any():
        yield "A centre is not nearest to itself."
    offsets = distances.std() * np.arange(len(centres))
    nearest = distance.nearest(rows, centres, covariances, offsets)
    if not np.array_equal(nearest, (distances + offsets).argmin(axis=1)):
        yield "`nearest` does not return the centre with the minimum distance + offset."


def call_criterion(part: Any, fixture: Scene) -> Any:
    return GuardedPart(part)(fixture.steps, fixture.data, fixture.context())


def check_criterion(part: Any, fixture: Scene) -> Iterator[str]:
    step = fixture.steps[2]
    score = GuardedPart(part)([step], fixture.data, fixture.context())[0]
    if not np.isclose(score, call_criterion(part, fixture)[2]):
        yield "A Step's score depends on the other Steps, but searches score them one at a time."
    better = evolve(step, log_likelihood=step.log_likelihood + 10)
    if GuardedPart(part)([better], fixture.data, fixture.context())[0] > score:
        yield "A greater likelihood gets a higher score. Lower must be better."


def call_search(part: Any, fixture: Scene) -> list[Step]:
    steps = [step for step in GuardedPart(part)(fixture.data, fixture.context()) if step.ok]
    if not steps:
        raise MixselError("It returned no usable Step.")
    return steps


def check_search(part: Any, fixture: Scene) -> Iterator[str]:
    return _check_log_likelihoods(call_search(part, fixture), fixture)


def call_grouping(part: Any, fixture: Scene) -> Any:
    return GuardedPart(part)(fixture.steps[3], fixture.data, fixture.context())


def check_grouping(part: Any, fixture: Scene) -> Iterator[str]:
    for step in fixture.steps:
        groups = GuardedPart(part)(step, fixture.data, fixture.context())
        components = {j for evidence in groups.evidence for j in evidence.pair}
        if not components <= set(range(step.n_components)):
            yield "Its evidence names a component that the Step does not have."
        objection = step.n_components > 1 and part.objection(step, fixture.data, fixture.context())
        if bool(objection) == groups.all_distinct:
            yield "`objection` and the call disagree on whether the components are distinct."
