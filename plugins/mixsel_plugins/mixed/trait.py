"""A latent trait that the nominal columns share within classes (Gollini & Murphy 2014).

A cell's logit is linear in the trait, with one slope for all classes. The intercepts are those that
reproduce the classes' marginal probabilities, so the slopes describe dependence alone.
"""

import numpy as np

from mixsel.model import Array
from mixsel_plugins.mixed.encoding import Encoding

NODES = np.linspace(-2.4, 2.4, 7)
"""The values of the trait, a discretised standard normal."""
NODE_WEIGHTS = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()
SLOPE_PRECISION = 2.0
"""Of a slope's normal prior: a binary item's log odds ratio per SD is then standard normal."""
SCALING_ITERATIONS = 10


def compute_node_probabilities(encoding: Encoding, probabilities: Array, slopes: Array) -> Array:
    """(k, nodes, cells), from the marginal `probabilities` (k, cells) by iterative scaling."""
    marginal = probabilities[:, None]
    conditional = encoding.normalise_counts(marginal * np.exp(NODES[:, None] * slopes))
    for _ in range(SCALING_ITERATIONS):
        ratios = marginal / (NODE_WEIGHTS @ conditional + 1e-300)[:, None]
        conditional = encoding.normalise_counts(conditional * ratios)
    return conditional


def compute_trait_posterior(
    probabilities: Array, node_probabilities: Array, cells: Array
) -> tuple[Array, Array]:
    """The trait's posterior in each class (k, nodes, n), and the log-density that it adds (k, n).

    `cells` (n, cells) are the rows' indicators.
    """
    coefficients = np.log((node_probabilities + 1e-100) / (probabilities[:, None] + 1e-100))
    terms = (coefficients.reshape(-1, cells.shape[1]) @ cells.T).reshape(
        len(probabilities), len(NODES), -1
    )
    maximum = terms.max(axis=1, keepdims=True)
    odds = np.exp(terms - maximum) * NODE_WEIGHTS[:, None]
    totals = odds.sum(axis=1, keepdims=True)
    return odds / totals, (maximum + np.log(totals))[:, 0]


def update_slopes(
    encoding: Encoding, slopes: Array, node_probabilities: Array, counts: Array
) -> tuple[Array, float]:
    """The nonzero `slopes` after a Newton step, and their log Occam factor.

    `counts` (k, nodes, cells) are those of the E-step with `node_probabilities`.
    """
    expected = encoding.sum_cells(counts)[..., encoding.cell_columns] * node_probabilities
    variances = expected * (1 - node_probabilities) + 1e-300
    # The intercepts follow the slopes, so the nodes are centred within each class.
    nodes = NODES[:, None] - (NODES @ variances / variances.sum(axis=1))[:, None]
    gradient = (nodes * (counts - expected)).sum(axis=(0, 1)) - SLOPE_PRECISION * slopes
    information = (nodes**2 * variances).sum(axis=(0, 1))
    # A column's cells have one degree of freedom fewer than their number.
    freedom = (slopes != 0) * (1 - 1 / encoding.cell_counts[encoding.cell_columns])
    slopes = slopes + freedom * gradient / (information + SLOPE_PRECISION)
    costs = SLOPE_PRECISION * slopes**2 + freedom * np.log1p(information)
    return slopes, float(costs.sum() / 2)
