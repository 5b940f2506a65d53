"""Noise for the models of a path. It is seeded by a hash of the rows, so it is reproducible from
the data and not from the output.
"""

import hashlib
from functools import cached_property, partial
from typing import Any

import numpy as np
from attrs import evolve, frozen

from mixsel.analysis.exposure import Exposure
from mixsel.engine import assignment
from mixsel.engine.clustering import Clustering
from mixsel.model import (
    Array,
    Block,
    Dataset,
    Mixture,
    Step,
)
from mixsel.model.formula_family import FormulaFamily, find_formula_family
from mixsel.model.sampling import hash_rows
from mixsel.plugin import guard_part

NOISE_SCALE = 0.4
"""A row's displacement in each column, in standard deviations within clusters."""
MIN_NOISE_FACTOR = 0.1
"""The factor by which the noise may shrink, so that the training rows keep their labels."""
NOISE_DECAY = 0.95
MAX_SELECTED_ATTEMPTS = 400
MAX_OTHER_ATTEMPTS = 40
MAX_EXTRA_COMPONENTS = 3
"""Labels are also checked for the Steps whose k is at most this far above the selected k."""
MAX_CHECKED_CELLS = 3e7
"""The limit on attempts x rows x components for one Step."""
DONOR_COUNT = 8
"""The number of random rows that are blended into a component without moments."""


def derive_seed(rows: Array) -> int:
    """A 128-bit digest of `rows` (n, d) that does not depend on their order."""
    return _compute_digest(np.sort(hash_rows(rows)))


def draw_displacements(rng: np.random.Generator, shape: int | tuple[int, ...]) -> Array:
    """Random signs with magnitudes in [0.5, 1.5), so that no value stays in place."""
    uniforms = rng.uniform(-1, 1, shape)
    return np.asarray(uniforms + np.copysign(0.5, uniforms))


@frozen(eq=False)
class PathPerturber:
    """Displaces the exposed components, and the Steps from which they could be derived."""

    exposure: Exposure
    seed: int

    @property
    def result(self) -> Clustering:
        return self.exposure.result

    @property
    def data(self) -> Dataset:
        return self.exposure.data

    def perturb_path(self) -> tuple[Step, ...]:
        exposed = self.exposure.exposed_components
        is_path_exposed = (
            any(map(np.any, exposed.values())) or self.exposure.has_isolating_difference()
        )
        path = []
        for index, step in enumerate(self.result.path):
            if not step.ok:
                mixture = evolve(step.mixture, parameters={}, shared={})
                path.append(evolve(step, mixture=mixture))
            elif exposed[index].any() or (is_path_exposed and index != self.result.index):
                path.append(self._perturb_noise_box(self._perturb_step(index)))
            else:
                path.append(self._perturb_noise_box(step))
        return tuple(path)

    @cached_property
    def _deviations(self) -> Array:
        """(d,) the standard deviations within the selected components, in prepared units."""
        mixture = self.result.selected.mixture
        spread = self.data.preparation.spread
        if not mixture.family.has_moments:
            return spread
        variances = mixture.weights @ np.einsum("kii->ki", mixture.moments()[1])
        return np.asarray(np.sqrt(variances).clip(0.01 * spread, spread))

    def _compute_scales(self, attempts: Array, has_floor: Array) -> Array:
        """(k, d) noise scales. The floor is at least the recorded precision, to defeat rounding."""
        initial = NOISE_SCALE * self._deviations
        floor = np.maximum(MIN_NOISE_FACTOR * initial, self.data.preparation.resolution)
        return np.asarray(
            np.maximum(NOISE_DECAY ** attempts[:, None] * initial, has_floor[:, None] * floor)
        )

    def _create_rng(self, *keys: Any) -> np.random.Generator:
        return np.random.default_rng(
            [self.seed, *(_compute_digest(np.asarray(key)) for key in keys)]
        )

    def _perturb_step(self, index: int) -> Step:
        """Greedily redraw the noise of the components between which rows change their labels.

        Few Steps are redrawn, since many draws for one row could be averaged.
        """
        step = self.result.path[index]
        k = step.n_components
        block = self.data.pilot
        clusters = tuple(range(k))
        max_attempts = 0
        if index == self.result.index:
            clusters = self.result.partition.clusters
            max_attempts = MAX_SELECTED_ATTEMPTS
        elif k <= self.result.n_components + MAX_EXTRA_COMPONENTS:
            max_attempts = MAX_OTHER_ATTEMPTS
        max_attempts = min(max_attempts, int(MAX_CHECKED_CELLS / len(block.rows) / k))
        attempts = np.zeros(k, np.intp)
        best = self._draw_step(index, attempts)
        if not max_attempts:
            return best
        expected = assignment.assign_labels(step, clusters, block)
        labels = assignment.assign_labels(best, clusters, block)
        rng = self._create_rng(index)
        for attempt in range(1, max_attempts + 1):
            if not len(changed := np.flatnonzero(labels != expected)):
                break
            row = rng.choice(changed)
            pair = rng.permutation([labels[row], expected[row]])
            is_redrawn = np.isin(clusters, pair[: 1 + attempt % 2])
            trial_attempts = np.where(is_redrawn, attempt, attempts)
            trial = self._draw_step(index, trial_attempts)
            trial_labels = assignment.assign_labels(trial, clusters, block)
            if (trial_labels != expected).sum() < len(changed):
                best = trial
                labels = trial_labels
                attempts = trial_attempts
        return best

    def _draw_step(self, index: int, attempts: Array) -> Step:
        """The Step with the noise of each component's attempt number, (k,)."""
        step = self.result.path[index]
        family = step.mixture.family
        if family.has_moments and family.invariance != "none":
            mixture = self._perturb_mixture(index, attempts)
        elif formula_family := find_formula_family(family):
            mixture = self._perturb_coefficients(formula_family, index, attempts)
        else:
            mixture = self._blend_mixture(index, attempts)
        rule = step.rule
        if rule:
            is_exposed = self.exposure.exposed_components[index]
            centres, covariances = self._perturb_moments(
                index, rule.centres, rule.covariances, is_exposed, attempts
            )
            if rule.covariances is not None and (rule.covariances == rule.covariances[0]).all():
                covariances = rule.covariances  # a metric of the whole table
            rule = evolve(rule, centres=centres, covariances=covariances)
        return evolve(step, mixture=mixture, rule=rule)

    def _perturb_mixture(self, index: int, attempts: Array) -> Mixture:
        mixture = self.result.path[index].mixture
        means, covariances = self._perturb_moments(
            index, *mixture.moments(), self.exposure.small_components[index], attempts
        )
        if mixture.family.invariance == "scale":  # the support is bounded at 0
            means = np.copysign(means, mixture.moments()[0])
        perturbed = guard_part(mixture.family).from_moments(mixture.weights, means, covariances)
        return evolve(mixture, parameters={**perturbed.parameters, **mixture.prior_parameters})

    def _perturb_coefficients(self, family: FormulaFamily, index: int, attempts: Array) -> Mixture:
        """Displace each exposed curve, and the others as if one of their subjects had moved."""
        step = self.result.path[index]
        sizes = np.maximum(step.mixture.weights * self.data.n / self._max_unit_weight, 1)
        divisors = np.where(self.exposure.exposed_components[index], 1, sizes)
        scales = NOISE_SCALE * np.maximum(NOISE_DECAY**attempts, MIN_NOISE_FACTOR) / divisors
        members = np.packbits(self.exposure.compute_memberships(step).T > 0.5, axis=1)
        rngs = map(self._create_rng, members, attempts)
        noise = np.array([draw_displacements(rng, family.term_count) for rng in rngs])
        return family.displace_components(step.mixture, self.data.pilot, scales[:, None] * noise)

    def _perturb_moments(
        self, index: int, means: Array, covariances: Any, is_exposed: Array, attempts: Array
    ) -> tuple[Array, Any]:
        """Displace each exposed mean, and change the others as if one of their rows had moved.

        Moving a row at Mahalanobis distance r by e changes the mean by e / n, and the Cholesky
        factor by about e r / n; r is at most sqrt(n). The seed of an exposed mean is its nearest
        row, so that all Steps displace it equally. `covariances` (k, d, d) may be None.
        """
        weights = self.result.path[index].mixture.weights
        sizes = np.maximum(weights * self.data.n / self._max_unit_weight, 1)
        # A difference between two Steps has the noise of the one that is not selected.
        scales = self._compute_scales(attempts, is_exposed | (index != self.result.index))
        means = means.copy()
        covariances = None if covariances is None else covariances.copy()
        for j, size in enumerate(sizes):
            key = self._find_nearest_row(means[j]) if is_exposed[j] else means[j].astype(np.float32)
            rng = self._create_rng(key, attempts[j])
            divisor = 1 if is_exposed[j] else size
            means[j] += scales[j] * draw_displacements(rng, self.data.d) / divisor
            if covariances is None:
                continue
            radius = min(np.sqrt(size), 3 if index == self.result.index else np.inf)
            factor = np.linalg.cholesky(covariances[j])
            factor += scales[j, :, None] * rng.normal(size=factor.shape) * radius / max(size, 5)
            covariances[j] = factor @ factor.T
            if is_exposed[j]:  # so that a collapsed component still covers its rows
                covariances[j] += np.diag(scales[j] ** 2)
        return means, covariances

    @cached_property
    def _max_unit_weight(self) -> float:
        """The largest weight of one observation."""
        if self.data.n_distinct > len(self.exposure.observation_counts):
            return 1.0
        return float((self.data.pilot.weights / self.exposure.observation_counts).max())

    @cached_property
    def _filled_rows(self) -> tuple[Array, Array]:
        """The rows without NaN, and half of their squared norms."""
        rows = np.nan_to_num(self.data.pilot.rows) / self._deviations
        return rows, (rows**2).sum(axis=1) / 2

    def _find_nearest_row(self, point: Array) -> Array:
        rows, half_norms = self._filled_rows
        return np.asarray(rows[(half_norms - rows @ (point / self._deviations)).argmin()])

    def _blend_mixture(self, index: int, attempts: Array) -> Mixture:
        """One M-step with random rows added: about 4 to an exposed component, 1 to another."""
        step = self.result.path[index]
        totals = np.where(self.exposure.exposed_components[index], 4, 1) * self._max_unit_weight
        block = self.data.pilot
        memberships = self.exposure.compute_memberships(step)
        for j, attempt in enumerate(attempts):
            rng = self._create_rng(np.packbits(memberships[:, j] > 0.5), attempt)
            donors = rng.integers(len(block.rows), size=DONOR_COUNT)
            shares = rng.uniform(0, 2, DONOR_COUNT) * totals[j] / DONOR_COUNT
            memberships[donors, j] += shares / block.weights[donors]
        names = [f"\0membership {j}" for j in range(step.n_components)]
        auxiliary = {**block.auxiliary, **dict(zip(names, memberships.T, strict=True))}
        data = self.data.holding(evolve(block, auxiliary=auxiliary))
        family = guard_part(step.mixture.family)
        blended = family.from_responsibilities(data, partial(_stack_auxiliary, names))
        parameters = {**blended.parameters, **step.mixture.prior_parameters}
        return evolve(step.mixture, parameters=parameters)

    def _perturb_noise_box(self, step: Step) -> Step:
        """Move the bounding box of a uniform component. Its volume, and so its density, is kept."""
        shared = step.mixture.shared
        if not {"lows", "log_widths"} <= shared.keys():
            return step
        shifts, stretches = 0.05 * draw_displacements(self._create_rng(), (2, len(shared["lows"])))
        box = {"lows": shared["lows"] + shifts * np.exp(shared["log_widths"])}
        box["log_widths"] = shared["log_widths"] + stretches - stretches.mean()
        return evolve(step, mixture=evolve(step.mixture, shared={**shared, **box}))


def _compute_digest(values: Array) -> int:
    return int.from_bytes(hashlib.sha256(values.tobytes()).digest()[:16])


def _stack_auxiliary(names: list[str], block: Block) -> Array:
    return np.column_stack([block.auxiliary[name] for name in names])
