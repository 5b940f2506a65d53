"""The evidence of an ordered column whose class probabilities follow a trend along its cells.

One slope replaces a probability for each cell (Anderson 1979), so that a second class costs no
more in a rating with many levels than in a binary item.
"""

import numpy as np
from scipy.special import expit, log_expit, ndtri, xlogy

from mixsel.model import Array

PRIOR_PRECISION = 0.05
"""Of the logistic coefficients. It keeps them finite when the classes are separated."""
NEWTON_ITERATIONS = 8


def compute_trend_gain(counts: Array) -> float:
    """By BIC, the log Bayes factor of a logit of the class on a cell's normal score.

    `counts` is (2, cells).
    """
    totals = counts.sum(axis=0) + 1e-9
    n = totals.sum()
    design = np.array([np.ones(len(totals)), ndtri((totals.cumsum() - totals / 2) / n)])
    coefficients = np.zeros(2)
    for _ in range(NEWTON_ITERATIONS):
        probabilities = expit(coefficients @ design)
        gradient = design @ (counts[1] - totals * probabilities) - PRIOR_PRECISION * coefficients
        hessian = (design * totals * probabilities * (1 - probabilities)) @ design.T
        coefficients += np.linalg.solve(hessian + PRIOR_PRECISION * np.eye(2), gradient)
    log_likelihood = (counts * log_expit(np.outer([-1, 1], coefficients @ design))).sum()
    sizes = counts.sum(axis=1)
    return float(log_likelihood - xlogy(sizes, sizes / n).sum() - np.log1p(sizes.min()) / 2)
