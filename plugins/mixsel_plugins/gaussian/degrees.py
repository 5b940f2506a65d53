"""The t's degrees of freedom."""

import math
from typing import Any

from mixsel.numerics.compile import make_jitable
from mixsel_plugins.gaussian.tiles import LOG_SUM, SQUARE_SUM, WEIGHT_BY_COUNT

MIN_NU = 2.5
INITIAL_NU = 20.0
MAX_NU = 200.0


@make_jitable
def compute_log_constant(nu: float, observed_count: int) -> float:
    """The log-density at the centre of a standard t, or a normal if `nu` is 0."""
    if not nu:
        return -0.5 * observed_count * math.log(2 * math.pi)
    return (
        math.lgamma((nu + observed_count) / 2)
        - math.lgamma(nu / 2)
        - observed_count / 2 * math.log(nu * math.pi)
    )


@make_jitable
def update_nu(nu: float, n: float, mass: float, totals: Any) -> float:
    """One Newton step in 1/nu on the t's own log-density, equal to hundreds of EM updates.

    The score is (psi((nu + p)/2) - psi(nu/2) + 1 - ln(1 + distance/nu) - u) / 2 for a row of p
    observed values. The curvature is the larger of the observed and expected information, which
    prevents overshooting. `totals` is the E-step's array or, faster in Python, a list.
    """
    weight_by_count = totals[WEIGHT_BY_COUNT:].copy()
    weight_by_count[-1] = n - sum(weight_by_count[:-1])
    score = (n - totals[LOG_SUM] - mass) / 2
    trigamma_sum = 0.0
    expected = 0.0
    mean_count = 0.0
    digamma_low, trigamma_low = _compute_polygammas(nu / 2)
    for p, weight in enumerate(weight_by_count):
        if weight:
            digamma_high, trigamma_high = _compute_polygammas((nu + p) / 2)
            score += weight * (digamma_high - digamma_low) / 2
            trigamma_sum += weight * (trigamma_low - trigamma_high) / 4
            expected -= weight * p * (nu + p + 4) / (2 * nu * (nu + p) * (nu + p + 2))
            mean_count += weight * p / n
    observed = ((2 * mass - totals[SQUARE_SUM]) / (nu + mean_count) - n / nu) / 2
    curvature = max(trigamma_sum + expected, trigamma_sum + observed - 2 * score / nu)
    step = max(-0.1, min(0.1, score / (curvature * nu * nu)))
    return 1 / max(1 / MAX_NU, min(1 / MIN_NU, 1 / nu - step))


@make_jitable
def _compute_polygammas(x: float) -> tuple[float, float]:
    """Digamma and trigamma for x >= 1, by recurrence to 8 and the asymptotic series."""
    digamma = trigamma = 0.0
    while x < 8:
        digamma -= 1 / x
        trigamma += 1 / (x * x)
        x += 1
    y = 1 / (x * x)
    digamma += math.log(x) - 0.5 / x - y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y / 240)))
    trigamma += (1 + 0.5 / x + y * (1 / 6 - y * (1 / 30 - y * (1 / 42 - y / 30)))) / x
    return digamma, trigamma
