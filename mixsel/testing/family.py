"""The contract of a family: all its methods describe the same distribution."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from attrs import evolve
from scipy.special import logsumexp

from mixsel.errors import MixselError
from mixsel.model import Array, Block, Mixture
from mixsel.model.guard import is_built_in
from mixsel.model.json_values import to_json_value
from mixsel.plugin import Family
from mixsel.plugin.plugin_errors import GuardedPart
from mixsel.testing.fixture import Scene, compute_log_likelihood

DRAW_COUNT = 20_000
MAX_STANDARD_ERRORS = 5.0
"""The tolerance of a mean over the draws."""
MAX_OUTLIER_SHARE = 0.01
"""Of the draws. It is 100 times `OUTLIER_LEVEL`, so that a score may be approximate."""


def call_family(_: Any, fixture: Scene) -> Any:
    family = GuardedPart(fixture.family)
    rows = family.sample(fixture.mixture, np.arange(3), np.random.default_rng(0))
    moments = family.moments(fixture.mixture) if family.has_moments else ()
    return (
        _run_em_step(fixture.mixture, fixture),
        family.log_density(fixture.mixture, rows),
        moments,
    )


def check_family(_: Any, fixture: Scene) -> Iterator[str]:
    family = GuardedPart(fixture.family)
    mixture = fixture.mixture
    yield from _check_em_monotonic(fixture)
    # `sample` draws only from components, so the other checks run without noise.
    if "noise" in mixture.shared:
        mixture = evolve(mixture, shared={**mixture.shared, "noise": 0.0})
    rng = np.random.default_rng(0)
    components = rng.choice(mixture.k, DRAW_COUNT, p=mixture.weights)
    draws = Block.of(family.sample(mixture, components, rng))
    yield from _check_draws(mixture, draws, components)
    block = fixture.data.pilot
    log_joint = family.log_density(mixture, block.rows) + np.log(mixture.weights)
    if not np.allclose(family.posterior(mixture, block)[1], logsumexp(log_joint, axis=1)):
        yield "`posterior` and `log_density` give different densities."
    if family.has_moments:
        yield from _check_from_moments(mixture)
    if family.n_parameters(2, fixture.data.d) < family.n_parameters(1, fixture.data.d) + 2:
        yield "`n_parameters` must grow with k by a weight and a component's own parameters."
    json.dumps(to_json_value(family.describe(mixture, fixture.data.preparation)))
    if _should_check_method(fixture.family, "from_responsibilities"):
        yield from _check_from_responsibilities(mixture, fixture)
    if _should_check_method(fixture.family, "summarise_components"):
        yield from _check_summaries(mixture, fixture)
    if _should_check_method(fixture.family, "compute_tail_probabilities"):
        yield from _check_outlier_score(mixture, draws)


def _should_check_method(family: Family, method: str) -> bool:
    """False for an inherited default of a third-party family with moments."""
    cls: type = type(family)
    is_overridden = getattr(cls, method) is not getattr(Family, method)
    return is_overridden or not family.has_moments or is_built_in(cls)


def _run_em_step(mixture: Mixture, fixture: Scene) -> Any:
    family = GuardedPart(fixture.family)
    log_likelihood, sizes, statistics = fixture.data.reduce(partial(family.expect, mixture))
    if not np.isfinite(log_likelihood):
        raise MixselError(f"Its E-step returned the log-likelihood {log_likelihood}.")
    return family.maximise(mixture, sizes, statistics, fixture.data)


def _check_em_monotonic(fixture: Scene) -> Iterator[str]:
    mixtures = [fixture.mixture]
    for _ in range(8):
        mixtures.append(_run_em_step(mixtures[-1], fixture))
    gains = np.diff([compute_log_likelihood(fixture.data, mixture) for mixture in mixtures])
    if gains.min() < -1e-6 * fixture.data.n:
        yield f"An EM step lowers the log-likelihood, by {-gains.min():.3g}: check `maximise`."


def _check_draws(mixture: Mixture, draws: Block, components: Array) -> Iterator[str]:
    if mixture.family.has_moments:
        means, covariances = mixture.moments()
        deviations = draws.rows - means[components]
        variances = np.diagonal(covariances, axis1=1, axis2=2)[components]
        ratios = (deviations**2 / variances).mean(axis=0)
        if _has_nonzero_mean(deviations):
            yield "The means of `sample`'s rows differ from those of `moments`."
            return
        # The bounds are wide because a heavy-tailed family may return a scatter matrix.
        if not ((ratios > 0.6) & (ratios < 3)).all():
            yield "The variances of `sample`'s rows differ from those of `moments`."
            return
    # Over draws from the mixture, a component's expected posterior probability is its weight.
    probabilities = mixture.family.posterior(mixture, draws)[0]
    if _has_nonzero_mean(probabilities - np.eye(mixture.k)[components]):
        yield "`log_density` is not the density of `sample`'s rows. Is a normalising term missing?"


def _has_nonzero_mean(values: Array) -> bool:
    tolerances = MAX_STANDARD_ERRORS * values.std(axis=0) / len(values) ** 0.5 + 1e-9
    return bool((np.abs(values.mean(axis=0)) > tolerances).any())


def _check_from_moments(mixture: Mixture) -> Iterator[str]:
    means, covariances = mixture.moments()
    rebuilt = GuardedPart(mixture.family).from_moments(mixture.weights, means, covariances)
    new_means, new_covariances = rebuilt.moments()
    if not (
        np.allclose(new_means, means) and np.allclose(new_covariances, covariances, 1e-3, 1e-6)
    ):
        yield "`from_moments` does not invert `moments`."


def _check_from_responsibilities(mixture: Mixture, fixture: Scene) -> Iterator[str]:
    family = GuardedPart(fixture.family)
    block = fixture.data.pilot
    start = family.from_responsibilities(fixture.data, partial(family.responsibilities, mixture))
    labels = [family.responsibilities(model, block).argmax(axis=1) for model in (mixture, start)]
    if start.k != mixture.k or np.mean(labels[0] == labels[1]) < 0.5:
        yield "Component j of `from_responsibilities` must fit the rows in column j of `assign`."


def _check_summaries(mixture: Mixture, fixture: Scene) -> Iterator[str]:
    summarise = GuardedPart(fixture.family).summarise_components
    order = [1, 2, 0]
    summaries = summarise(mixture, fixture.data.preparation)
    if not summaries:
        yield "`summarise_components` is empty, so reports and the bootstrap have nothing to show."
    permuted_summaries = summarise(mixture.take(order), fixture.data.preparation)
    for summary, permuted in zip(summaries, permuted_summaries, strict=True):
        shape = (mixture.k, *map(len, summary.axes))
        if summary.values.shape[: len(shape)] != shape:
            yield (
                f"The summary {summary.name!r} has the shape {summary.values.shape}, but k and "
                f"its axes require {shape}."
            )
        elif not np.allclose(summary.values[order], permuted.values, equal_nan=True):
            yield f"The first axis of the summary {summary.name!r} does not index the components."


def _check_outlier_score(mixture: Mixture, draws: Block) -> Iterator[str]:
    family = GuardedPart(mixture.family)
    scores = family.compute_tail_probabilities(mixture, draws)
    if scores.min() < 0 or scores.max() > 1 + 1e-9:
        yield "`compute_tail_probabilities` returns values outside [0, 1]."
    elif (share := family.outliers(mixture, draws).mean()) > MAX_OUTLIER_SHARE:
        yield f"It flags {share:.0%} of its own draws as outliers: check the tail probabilities."
