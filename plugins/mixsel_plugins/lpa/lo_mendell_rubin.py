"""The Lo-Mendell-Rubin test of k components against k - 1.

Twice the log-likelihood ratio is referred to Vuong's (1989) weighted sum of χ² variables, whose
weights come from both models' scores and covariance matrices. As in Mplus these are sandwich
estimates (Vermunt 2024); with the inverse information, a true k - 1 is rejected more often.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block, Dataset, Mixture, Step
from mixsel.model.block import sum_terms
from mixsel.plugin import Analysis, Reference, Statement
from mixsel.toolkit.information import (
    Differentiable,
    Differentiate,
    differentiate_mixture,
    invert_information,
    iter_chunks,
)
from mixsel_plugins.lpa.normal_derivatives import STRUCTURES, differentiate_normal

MAX_PARAMETERS = 600
"""The cost grows with the cube of the parameter count, so a larger model is not tested."""
LO_2001 = Reference(
    ("Lo, Y.", "Mendell, N. R.", "Rubin, D. B."),
    2001,
    "Testing the number of components in a normal mixture",
    "Biometrika",
    "88(3)",
    "767-778",
)


@frozen
class LoMendellRubin(Analysis):
    """The adjusted Lo-Mendell-Rubin test of each Step against its family's Step with k - 1."""

    name = "lo-mendell-rubin"
    extends_fit_table = True

    def __call__(self, result: Any) -> Mapping[str, Any]:
        tests: dict[Step, dict[str, float]] = {}
        for family in dict.fromkeys(step.family for step in result.path):
            steps = {
                s.n_components: s for s in result.path if s.family == family and _is_testable(s)
            }
            paired = [steps[k] for k in sorted(steps) if k - 1 in steps or k + 1 in steps]
            tests |= _test_family(paired, result.dataset) if paired else {}
        return {"steps": [tests.get(step, {}) for step in result.path]}

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        if any((result.get_analysis(self.name) or {}).get("steps", ())):
            yield Statement(
                "inference",
                "The fit table compares k with k - 1 components by the adjusted Lo-Mendell-Rubin "
                "test.",
                (LO_2001,),
            )


def _find_derivatives(mixture: Mixture) -> Differentiate | None:
    if isinstance(mixture.family, Differentiable):
        return mixture.family.differentiate_components
    return differentiate_normal if mixture.family.label in STRUCTURES else None


def _is_testable(step: Step) -> bool:
    is_maximum = step.ok and not step.estimated and step.rule is None and step.labels is None
    is_small = step.n_parameters <= MAX_PARAMETERS and not step.mixture.prior_parameters
    return is_maximum and is_small and _find_derivatives(step.mixture) is not None


def _test_family(steps: Sequence[Step], data: Dataset) -> dict[Step, dict[str, float]]:
    """The tests of `steps`, ascending in k, except where an information matrix is singular."""
    sums = data.reduce(partial(_sum_derivatives, [step.mixture for step in steps]))
    inverses = [invert_information(information) for information, _, _ in sums]
    sandwiches = [
        None if inverse is None else inverse @ products @ inverse
        for inverse, (_, products, _) in zip(inverses, sums, strict=True)
    ]
    tests = {}
    for index, (null, step) in enumerate(pairwise(steps)):
        null_covariance, covariance = sandwiches[index : index + 2]
        if (
            step.n_components > null.n_components + 1
            or null_covariance is None
            or covariance is None
        ):
            continue
        null_products = sums[index][1]
        _, products, cross = sums[index + 1]
        signed = np.block(
            [
                [covariance @ products, covariance @ cross],
                [-null_covariance @ cross.T, -null_covariance @ null_products],
            ]
        )
        statistic = 2 * (step.log_likelihood - null.log_likelihood) / data.design_effect
        added_count = step.n_parameters - null.n_parameters
        statistic = max(statistic, 0) / (1 + 1 / (added_count * math.log(max(data.n, 2))))
        p_value = compute_upper_tail(np.linalg.eigvals(signed).real, statistic)
        tests[step] = {"lmr_statistic": statistic, "lmr_p": p_value}
    return tests


def _sum_derivatives(mixtures: Sequence[Mixture], block: Block) -> tuple[tuple[Array, ...], ...]:
    """Each mixture's information, and its scores' products with themselves and the previous's."""
    differentiate = _find_derivatives(mixtures[0])
    assert differentiate is not None

    def iter_terms(chunk: Block) -> Iterator[tuple[Array, ...]]:
        previous = np.empty((len(chunk.rows), 0))
        for mixture in mixtures:
            scores, information = differentiate_mixture(differentiate, mixture, chunk)
            scores = scores * np.sqrt(chunk.weights)[:, None]
            yield information, scores.T @ scores, scores.T @ previous
            previous = scores

    return sum_terms(tuple(iter_terms(chunk)) for chunk in iter_chunks(block))


def compute_upper_tail(weights: Array, value: float) -> float:
    """P(sum_i weights[i] χ²_1 > value), by the saddlepoint approximation (Kuonen 1999)."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    if weights.max() <= 0:
        return float(value <= 0)

    def compute_excess(point: float) -> float:
        return float((weights / (1 - 2 * point * weights)).sum()) - value

    low = (0.5 - 1e-12) / min(weights.min(), -1e-9 * weights.max())
    high = (0.5 - 1e-12) / weights.max()
    if compute_excess(low) >= 0 or compute_excess(high) <= 0:
        return float(compute_excess(high) > 0)
    point = brentq(compute_excess, low, high, xtol=1e-14)
    cumulant = -np.log1p(-2 * point * weights).sum() / 2
    root = math.copysign(math.sqrt(max(2 * (point * value - cumulant), 0)), point)
    if abs(root) < 1e-3:  # at the mean, the correction tends to a sixth of the skewness
        return float(ndtr(-8 * (weights**3).sum() / (2 * weights @ weights) ** 1.5 / 6))
    wald = point * math.sqrt(2 * ((weights / (1 - 2 * point * weights)) ** 2).sum())
    return float(ndtr(-root - math.log(wald / root) / root))
