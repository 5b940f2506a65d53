"""E-steps and M-steps for K components at once, which may belong to many starts.

Arrays put the n subjects last. `Observations.values` has the columns below, and then the p
whitened predictors.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from mixsel.model import Array
from mixsel.model.observations import Observations
from mixsel_plugins.regression.kernels import (
    apply_inverse_link,
    normalise_mixtures,
    solve_symmetric,
)

RESPONSE, TRIALS, OFFSET, TIME, PREDICTORS = range(5)

COEFFICIENTS = "coefficients"
"""(K, p), whitened and relative to `Design.origin`."""
VARIANCES = "variances"
"""(K,) residual variances."""
FACTORS = "factors"
"""(K, 2, 2) L, such that the random intercept and slope have the covariance `variance` L L'."""

MAX_NEWTON_STEP = 1.5
"""The root mean square change of the linear predictor. A longer step may overshoot."""
MAX_CACHED_VALUES = 200_000
MAX_CACHE_RATIO = 4

Arrays = Mapping[str, Array]


class Evaluation(NamedTuple):
    log_densities: Array
    """(K, n)."""
    sum_statistics: Callable[[Array], dict[str, Array]]
    """From responsibilities (K, n) to the sums that `update_parameters` reads. Call it once."""


def evaluate_components(
    response_family: str, effect_count: int, parameters: Arrays, observations: Observations
) -> Evaluation:
    if response_family != "gaussian":
        return _evaluate_counts(response_family == "poisson", parameters, observations)
    return _evaluate_normal(effect_count, parameters, observations)


def compute_means(response_family: str, predictors: Array) -> Array:
    """The inverse link of linear `predictors`."""
    if response_family == "binomial":
        return np.asarray(0.5 + 0.5 * np.tanh(predictors / 2))
    return np.exp(predictors.clip(max=300)) if response_family == "poisson" else predictors


def _get_cached(observations: Observations, key: object, compute: Callable[[], Array]) -> Array:
    """Large values are recomputed, unless they are at most a few times the observations."""
    if key in observations.cache:
        cached: Array = observations.cache[key]
        return cached
    values = compute()
    if values.size <= max(MAX_CACHED_VALUES, MAX_CACHE_RATIO * observations.values.size):
        observations.cache[key] = values
    return values


def _multiply_outer(left: Array, right: Array) -> Array:
    """(a, m) and (b, m) as the products (a b, m)."""
    return np.asarray(left[:, None] * right).reshape(-1, left.shape[1])


def _sum_products(observations: Observations, left: Array, right: Array) -> Array:
    """`_multiply_outer`, summed by subject without holding all products."""
    return np.concatenate([observations.sum_by_row(row * right) for row in left])


def _evaluate_counts(
    is_poisson: bool, parameters: Arrays, observations: Observations
) -> Evaluation:
    def stack_columns() -> Array:
        from scipy.special import gammaln

        y, trials, offsets = observations.values.T[:TIME]
        logs = 0 if is_poisson else gammaln(trials + 1) - gammaln(trials - y + 1)
        constants = logs - gammaln(y + 1)
        return np.array([y, trials, offsets, constants, *observations.values.T[PREDICTORS:]])

    columns = _get_cached(observations, "columns", stack_columns)
    design = columns[PREDICTORS:]
    log_densities = parameters[COEFFICIENTS] @ design
    moments = np.empty((2, *log_densities.shape))
    apply_inverse_link(is_poisson, columns, log_densities, moments)

    def sum_statistics(responsibilities: Array) -> dict[str, Array]:
        residuals, variances = np.multiply(
            moments, observations.repeat_by_row(responsibilities), out=moments
        )
        products = _get_cached(observations, "products", lambda: _multiply_outer(design, design))
        return {
            "counts": responsibilities @ _get_counts(observations),
            "score": residuals @ design.T,
            "information": (variances @ products.T).reshape(-1, len(design), len(design)),
        }

    return Evaluation(observations.sum_by_row(log_densities), sum_statistics)


def _get_counts(observations: Observations) -> Array:
    return _get_cached(observations, "counts", lambda: observations.counts.astype(np.float64))


def _stack_augmented(observations: Observations) -> Array:
    """(p + 1, m): the predictors, and the response less its offset."""
    columns = observations.values.T
    return np.vstack([columns[PREDICTORS:], columns[RESPONSE] - columns[OFFSET]])


def _evaluate_normal(
    effect_count: int, parameters: Arrays, observations: Observations
) -> Evaluation:
    """From each subject's cross-products and row count, so the cost is per subject."""

    def compute_products() -> Array:
        augmented = _stack_augmented(observations)
        return np.vstack([_sum_products(observations, augmented, augmented), observations.counts])

    products = _get_cached(observations, "cross-products", compute_products)
    count, p = parameters[COEFFICIENTS].shape
    variances = parameters[VARIANCES][:, None]
    contrasts = np.ones((count, p + 1))  # residual = contrast . (predictors, response)
    contrasts[:, :p] = -parameters[COEFFICIENTS]
    squares = (contrasts[:, :, None] * contrasts[:, None]).reshape(count, -1)
    multipliers = np.concatenate([squares / variances, np.log(2 * np.pi * variances)], axis=1)
    log_densities = -0.5 * multipliers @ products
    effects = None
    if effect_count:
        effects = _infer_effects(effect_count, parameters, contrasts, observations)
        explained = (effects.projections * effects.means).sum(axis=1)
        log_densities += 0.5 * (explained / variances - np.log(effects.determinants))

    def sum_statistics(responsibilities: Array) -> dict[str, Array]:
        sums = responsibilities @ products.T
        totals = sums[:, :-1]
        statistics = {"counts": sums[:, -1], "squares": (totals * squares).sum(1)}
        if effects:
            statistics |= effects.sum_moments(responsibilities, variances)
            weighted = effects.covariances * responsibilities[:, None, None]
            totals = totals - weighted.reshape(count, -1) @ effects.cross_squares
        totals = totals.reshape(count, p + 1, p + 1)[:, :p]
        score = (totals @ contrasts[:, :, None])[:, :, 0]
        return {**statistics, "score": score, "information": totals[:, :, :p]}

    return Evaluation(log_densities, sum_statistics)


class _Effects(NamedTuple):
    """The posterior of the random effects b, whose design U is an intercept and the time."""

    gram: Array
    """(2, 2, n) U'U."""
    cross_squares: Array
    """(4 n, (p + 1)^2) the outer products of the rows of U'[X y]."""
    projections: Array
    """(K, 2, n) U'(y - X beta)."""
    means: Array
    """(K, 2, n)."""
    covariances: Array
    """(K, 2, 2, n), over the residual variance."""
    determinants: Array
    """(K, n) of the response's covariance, over the residual variance."""

    def sum_moments(self, responsibilities: Array, variances: Array) -> dict[str, Array]:
        moments = self.covariances * variances[:, :, None, None]
        moments += self.means[:, :, None] * self.means[:, None]
        moments *= responsibilities[:, None, None]
        gram = moments.reshape(-1, moments.shape[-1]) @ self.gram.reshape(4, -1).T
        cross = (self.projections * responsibilities[:, None]) @ self.means.transpose(0, 2, 1)
        return {
            "effect_moments": moments.sum(axis=-1),
            "effect_gram": gram.reshape(-1, 2, 2, 2, 2).transpose(0, 3, 1, 4, 2).reshape(-1, 4, 4),
            "effect_cross": cross.reshape(-1, 4),
        }


def _infer_effects(
    effect_count: int, parameters: Arrays, contrasts: Array, observations: Observations
) -> _Effects:
    """In closed form, which holds for a singular covariance and for a subject with one row."""
    n = len(observations.counts)

    def compute_cross() -> Array:
        times = observations.values[:, TIME] * (effect_count > 1)
        design = np.array([np.ones(len(times)), times])
        stacked = np.vstack([design, _stack_augmented(observations)])
        return _sum_products(observations, design, stacked).reshape(2, -1, n)

    stacked = _get_cached(observations, ("cross", effect_count), compute_cross)
    gram = stacked[:, :2]
    cross = stacked[:, 2:]
    cross_squares = _get_cached(
        observations,
        ("cross squares", effect_count),
        lambda: np.einsum("ain,bjn->abnij", cross, cross).reshape(4 * n, -1),
    )
    factors = parameters[FACTORS]
    ratios = factors @ factors.transpose(0, 2, 1)
    ratio_determinants = factors[:, 0, 0] * factors[:, 1, 1] - factors[:, 0, 1] * factors[:, 1, 0]
    ratio_determinants = ratio_determinants[:, None] ** 2
    adjugates = np.array([[gram[1, 1], -gram[0, 1]], [-gram[0, 1], gram[0, 0]]])
    determinants = 1 + ratios.reshape(-1, 4) @ gram.reshape(4, n)
    determinants += ratio_determinants * (gram[0, 0] * gram[1, 1] - gram[0, 1] ** 2).clip(0)
    covariances = ratios[..., None] + ratio_determinants[..., None, None] * adjugates
    covariances /= determinants[:, None, None]
    projections = (contrasts @ cross).transpose(1, 0, 2)
    means = covariances[:, :, 0] * projections[:, :1] + covariances[:, :, 1] * projections[:, 1:]
    return _Effects(gram, cross_squares, projections, means, covariances, determinants)


def _solve_damped(matrices: Array, vectors: Array) -> Array:
    solutions = vectors.copy()
    solve_symmetric(matrices.copy(), solutions)
    return solutions


def update_parameters(
    parameters: Arrays, sizes: Array, statistics: Arrays, pool_size: int
) -> dict[str, Array]:
    """The M-step. Each `pool_size` consecutive components share their variance parameters.

    The coefficients take one Newton step, which for a normal response is exact. Random effects are
    updated by parameter-expanded EM (Liu, Rubin & Wu 1998), which stays fast near a zero variance.
    """

    def pool_sums(values: Array) -> Array:
        if pool_size == 1:
            return values
        totals = values.reshape(-1, pool_size, *values.shape[1:]).sum(axis=1)
        return np.asarray(totals.repeat(pool_size, axis=0))

    steps = _solve_damped(statistics["information"], statistics["score"])
    if VARIANCES not in parameters:
        lengths = np.sqrt((steps * steps).sum(axis=1, keepdims=True))
        steps /= np.maximum(lengths / MAX_NEWTON_STEP, 1)
        return {COEFFICIENTS: parameters[COEFFICIENTS] + steps}
    updated = {COEFFICIENTS: parameters[COEFFICIENTS] + steps}
    counts = pool_sums(statistics["counts"])
    if FACTORS not in parameters:
        squares = statistics["squares"] - (steps * statistics["score"]).sum(axis=1)
        return {**updated, VARIANCES: pool_sums(squares) / counts}
    gram = pool_sums(statistics["effect_gram"])
    cross = pool_sums(statistics["effect_cross"])
    identity = np.eye(2).ravel()
    expansions = identity + _solve_damped(gram, cross - gram @ identity)
    changes = (expansions * ((gram @ expansions[:, :, None])[:, :, 0] - 2 * cross)).sum(axis=1)
    variances = (pool_sums(statistics["squares"]) + changes) / counts
    expansions = expansions.reshape(-1, 2, 2)
    ratios = expansions @ pool_sums(statistics["effect_moments"]) @ expansions.transpose(0, 2, 1)
    ratios /= (pool_sums(sizes) * variances)[:, None, None]
    factors = np.zeros_like(ratios)
    factors[:, 0, 0] = np.sqrt(ratios[:, 0, 0].clip(1e-30))
    factors[:, 1, 0] = ratios[:, 1, 0] / factors[:, 0, 0]
    factors[:, 1, 1] = np.sqrt((ratios[:, 1, 1] - factors[:, 1, 0] ** 2).clip(0))
    return {**updated, VARIANCES: variances, FACTORS: factors}


def compute_responsibilities(
    log_densities: Array, weights: Array, row_weights: Array
) -> tuple[Array, Array]:
    """The weighted responsibilities (s k, n) and log-densities (s, n) of s mixtures.

    `weights` is (s, k). `log_densities` (s k, n) is overwritten.
    """
    values = np.ascontiguousarray(log_densities).reshape(*weights.shape, len(row_weights))
    log_marginals = np.empty((len(weights), len(row_weights)))
    normalise_mixtures(values, np.log(weights + 1e-300), row_weights.copy(), log_marginals)
    return values.reshape(log_densities.shape), log_marginals


def compute_deviances(
    response_family: str, effect_count: int, parameters: Arrays, observations: Observations
) -> Array:
    """(K, n) twice the log-density that each subject would gain if its residuals were 0."""
    from scipy.special import xlogy

    columns = observations.values.T
    linear = parameters[COEFFICIENTS] @ columns[PREDICTORS:] + columns[OFFSET]
    y = columns[RESPONSE]
    if response_family == "gaussian":
        squares = observations.sum_by_row((y - linear) ** 2)
        if effect_count:
            contrasts = np.column_stack([-parameters[COEFFICIENTS], np.ones(len(linear))])
            effects = _infer_effects(effect_count, parameters, contrasts, observations)
            squares -= (effects.projections * effects.means).sum(axis=1)
        return np.asarray(squares / parameters[VARIANCES][:, None])
    trials = columns[TRIALS]
    pairs = [(y, trials * compute_means(response_family, linear))]
    if response_family == "binomial":
        pairs.append((trials - y, trials * compute_means(response_family, -linear)))
    terms = [xlogy(count, count / (mean + 1e-200)) - count + mean for count, mean in pairs]
    return observations.sum_by_row(2 * np.sum(terms, axis=0))
