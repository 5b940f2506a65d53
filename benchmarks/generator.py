"""Seeded clustering problems with known labels.

`generate_problem` draws clusters of one shape. `generate_hard_problem` distorts normal clusters,
or one population, as real measurements are distorted. Even seeds are for development. Odd seeds
are held out for the reported figures.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

SHAPES = ("normal", "heavy", "skewed", "box")
NU = 4
"""The degrees of freedom of the heavy-tailed shape."""
LOGNORMAL_SIGMA = 0.45
"""The shape parameter of the skewed margins."""


@dataclass(frozen=True)
class Problem:
    rows: np.ndarray
    labels: np.ndarray
    """-1 for an outlier."""
    oracle_labels: np.ndarray
    """The most probable cluster under the true model."""
    k: int
    shape: str
    separation: float
    covariance_type: str
    has_outliers: bool


@dataclass(frozen=True)
class HardProblem:
    rows: np.ndarray
    labels: np.ndarray
    k: int
    kind: str


def generate_problem(seed):
    """1 to 30 clusters in 1 to 30 columns, 100 to 10,000 rows, at least 20 + 2d per cluster."""
    rng = np.random.default_rng([2027, seed])
    k = 1 if rng.random() < 0.1 else round(_draw_log_uniform(rng, 1.5, 30.4))
    d = round(_draw_log_uniform(rng, 0.9, 30.4))
    min_size = 20 + 2 * d
    n = round(_draw_log_uniform(rng, max(100, 2 * k * min_size), 10_000))
    proportions = rng.dirichlet([rng.choice([1, 4, 50])] * k)
    sizes = min_size + rng.multinomial(n - k * min_size, proportions)
    shape = SHAPES[rng.integers(4)]
    covariance_type = ("equal", "volumes", "free")[rng.integers(3)]
    roots = _draw_covariance_roots(rng, k, d, covariance_type)
    separation = _draw_log_uniform(rng, 3.5, 10)
    centres = _draw_centres(rng, roots, separation)
    labels = np.repeat(np.arange(k), sizes)
    distribution = _make_distribution(shape, d)
    standard = distribution.rvs(n if shape == "heavy" else (n, d), random_state=rng).reshape(n, d)
    rows = centres[labels] + np.einsum("nab,nb->na", roots[labels], standard)
    log_joint = [
        distribution.logpdf(np.linalg.solve(root, (rows - centre).T).T).reshape(n, -1).sum(axis=1)
        + np.log(size)
        - np.linalg.slogdet(root)[1]
        for centre, root, size in zip(centres, roots, sizes, strict=True)
    ]
    oracle_labels = np.argmax(log_joint, axis=0)
    if has_outliers := rng.random() < 0.3:
        outlier_count = max(2, round(n * _draw_log_uniform(rng, 0.005, 0.05)))
        outliers = rng.choice(n, outlier_count, replace=False)
        margin = np.ptp(rows, axis=0) * rng.uniform(0.1, 1)
        bounds = rows.min(axis=0) - margin, rows.max(axis=0) + margin
        rows[outliers] = rng.uniform(*bounds, (outlier_count, d))
        labels[outliers] = -1
    rows *= _draw_log_uniform(rng, 0.1, 10, d)
    return Problem(rows, labels, oracle_labels, k, shape, separation, covariance_type, has_outliers)


def generate_hard_problem(seed):
    """One of HARD_KINDS in turn, with 1 to 5 clusters, up to 8 columns and 200 to 4,000 rows."""
    rng = np.random.default_rng([2028, seed])
    kind = list(HARD_KINDS)[seed // 2 % len(HARD_KINDS)]
    distort, min_k, max_k, min_d = HARD_KINDS[kind]
    k = 1 if min_k == 1 and rng.random() < 0.5 else int(rng.integers(min(2, max_k), max_k + 1))
    d = round(_draw_log_uniform(rng, min_d - 0.4, 8.4))
    n = round(_draw_log_uniform(rng, max(200, 100 * k), 4000))
    labels = rng.choice(k, n, p=rng.dirichlet([8] * k))
    roots = _draw_covariance_roots(rng, k, d, "free" if kind == "overlapping" else "equal")
    separation = rng.uniform(2.5, 3.5) if kind == "overlapping" else rng.uniform(5, 9)
    centres = _draw_centres(rng, roots, separation)
    rows = centres[labels] + np.einsum("nab,nb->na", roots[labels], rng.normal(size=(n, d)))
    return HardProblem(distort(rng, rows / np.linalg.norm(roots[0], axis=1)), labels, k, kind)


# Each distortion takes rows in which the first cluster is standardised.


def _make_lognormal(rng, rows):
    """Lognormal margins whose sigma over all rows is 0.8 to 2."""
    return np.exp(rows / rows.std(axis=0) * rng.uniform(0.8, 2) + 3)


def _round_to_heaps(rng, rows):
    """Integers of standard deviation 12, with 30% to 70% rounded to multiples of 5 or of 10."""
    values = 12 * rows + rng.uniform(50, 100)
    steps = np.where(rng.random(rows.shape) < rng.uniform(0.3, 0.7), rng.choice([5, 10]), 1)
    return (values / steps).round() * steps


def _draw_curved_population(rng, rows):
    """A parabola with a normal abscissa, or an arc of up to half a circle."""
    rows = rng.normal(size=rows.shape)
    if rng.random() < 0.5:
        rows[:, 1] = rng.uniform(0.3, 1) * rows[:, 0] ** 2 + rng.uniform(0.2, 0.6) * rows[:, 1]
    else:
        angles = rng.uniform(0.8, np.pi / 2) * rng.uniform(-1, 1, len(rows))
        radii = 1 + rng.uniform(0.05, 0.2) * rows[:, 1]
        rows[:, :2] = np.c_[radii * np.sin(angles), radii * np.cos(angles)]
    return rows


def _draw_simplex(rng, rows):
    return rng.dirichlet(np.ones(rows.shape[1] + 1), len(rows))


def _draw_small_proportions(rng, rows):
    return rng.beta(rng.uniform(0.4, 1.2), rng.uniform(4, 20), rows.shape)


def _impute_means(rng, rows):
    is_missing = rng.random(rows.shape) < rng.uniform(0.05, 0.2)
    return np.where(is_missing, rows.mean(axis=0, where=~is_missing), rows).round(3)


def _remove_values(rng, rows):
    is_missing = rng.random(rows.shape) < rng.uniform(0.05, 0.15)
    return np.where(is_missing & ~is_missing.all(axis=1, keepdims=True), np.nan, rows)


def _apply_detection_limit(rng, rows):
    """A detection limit under the first column."""
    rows[:, 0] = np.maximum(rows[:, 0], np.quantile(rows[:, 0], rng.uniform(0.06, 0.15)))
    return rows


def _make_five_point_items(rng, rows):
    """Five-point items, skewed by a random shift."""
    scores = (rows - rows.mean(axis=0)) / rows.std(axis=0) + rng.uniform(0, 0.8)
    return 1.0 + np.digitize(scores, [-1.5, -0.5, 0.5, 1.5])


def _draw_zero_inflated(rng, rows):
    """Spend and visit counts, about a third of them zero."""
    visits = rng.poisson(rng.lognormal(0.2, 0.7, len(rows)))
    return np.c_[(visits * rng.lognormal(3, 0.5, len(rows))).round(2), visits]


def _bin_values(rng, rows):
    return (rows / rng.uniform(0.3, 1)).round()


HARD_KINDS = {
    # The distortion, the minimum and maximum k, and the minimum number of columns.
    "overlapping": (lambda rng, rows: rows, 2, 3, 2),
    "lognormal": (_make_lognormal, 1, 4, 1),
    "heaped": (_round_to_heaps, 1, 3, 1),
    "curved": (_draw_curved_population, 1, 1, 2),
    "simplex": (_draw_simplex, 1, 1, 2),
    "proportions near 0": (_draw_small_proportions, 1, 1, 2),
    "mean-imputed": (_impute_means, 1, 5, 2),
    "missing values": (_remove_values, 1, 5, 3),
    "detection limit": (_apply_detection_limit, 1, 4, 2),
    "five-point items": (_make_five_point_items, 1, 3, 4),
    "zero-inflated": (_draw_zero_inflated, 1, 1, 2),
    "binned": (_bin_values, 1, 5, 1),
}


def _draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _make_distribution(shape, d):
    """A distribution with mean 0 and variance 1 in every column."""
    if shape == "heavy":
        return stats.multivariate_t(np.zeros(d), np.eye(d) * (NU - 2) / NU, df=NU)
    if shape == "skewed":
        sd = stats.lognorm.std(LOGNORMAL_SIGMA)
        return stats.lognorm(LOGNORMAL_SIGMA, -stats.lognorm.mean(LOGNORMAL_SIGMA) / sd, 1 / sd)
    return stats.norm() if shape == "normal" else stats.uniform(-(3**0.5), 2 * 3**0.5)


def _draw_covariance_roots(rng, k, d, covariance_type):
    """Square roots (k, d, d) of the covariances. Axis lengths and scales each vary up to 4:1."""
    is_rotated = rng.random() < 0.7

    def draw_root():
        axes = np.linalg.qr(rng.normal(size=(d, d)))[0] if is_rotated else np.eye(d)
        return axes * _draw_log_uniform(rng, 0.5, 2, d)

    roots = [draw_root() for _ in range(k)] if covariance_type == "free" else [draw_root()] * k
    scales = 1 if covariance_type == "equal" else _draw_log_uniform(rng, 0.5, 2, (k, 1, 1))
    return np.array(roots) * scales


def _draw_centres(rng, roots, separation):
    """Each new centre is 1 to 1.6 times `separation` from its nearest neighbour.

    The unit is the mean of the two standard deviations along the pair's Fisher discriminant.
    """
    k, d, _ = roots.shape
    covariances = roots @ roots.mT
    centres = np.zeros((k, d))
    for j in range(1, k):
        target = separation * (1 if j == 1 else rng.uniform(1, 1.6))
        start = centres[rng.integers(j)]
        direction = rng.normal(size=d)
        lengths = np.geomspace(0.5, 3000, 700) / np.linalg.norm(direction)
        offsets = start + lengths[:, None] * direction - centres[:j, None]
        axes = offsets @ np.linalg.inv(covariances[:j] + covariances[j])
        scales = sum(np.vecdot(axes @ s, axes) ** 0.5 for s in (covariances[:j], covariances[j]))
        nearest = (2 * np.vecdot(axes, offsets) / (scales + 1e-300)).min(axis=0)
        centres[j] = start + lengths[np.argmax(nearest >= target)] * direction
    return centres
