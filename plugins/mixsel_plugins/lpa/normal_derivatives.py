"""The derivatives of a normal component's log-density by its means and covariances."""

from collections.abc import Iterator

import numpy as np

from mixsel.model import Array, Block, Mixture
from mixsel.toolkit.information import ComponentDerivatives

STRUCTURES = ("EEI", "VVI", "EEE", "VVV")
"""The families whose covariances are linear in their parameters."""


def differentiate_normal(
    mixture: Mixture, block: Block, responsibilities: Array
) -> Iterator[ComponentDerivatives]:
    """The parameters are all the means, and then the free covariance entries.

    A row contributes the density of its observed columns. `block.rounding` is added to its squared
    deviations, as in the E-step.
    """
    means, covariances = mixture.moments()
    k, d = means.shape
    label = mixture.family.label
    a, b = np.diag_indices(d) if label.endswith("I") else np.triu_indices(d)
    multiplicities = np.where(a == b, 0.5, 1.0)
    # The index in (a, b) of each matrix entry. Entries that are fixed at 0 index a padding.
    entries = np.full((d, d), len(a))
    entries[a, b] = entries[b, a] = np.arange(len(a))
    is_observed = ~np.isnan(block.rows)
    keys = np.packbits(is_observed, axis=1)
    keys = np.ascontiguousarray(keys).view(f"V{keys.shape[1]}").ravel()
    _, first_rows, patterns = np.unique(keys, return_index=True, return_inverse=True)
    masks = is_observed[first_rows, :, None] & is_observed[first_rows, None]
    groups = np.split(np.argsort(patterns, kind="stable"), np.bincount(patterns).cumsum()[:-1])
    for j in range(k):
        if j == 0 or label.startswith("V"):
            precisions = np.linalg.inv(np.where(masks, covariances[j], np.eye(d))) * masks
            blurs = (precisions * block.rounding) @ precisions
        weights = responsibilities[:, j]
        sizes = np.bincount(patterns, weights)[:, None, None]
        u = np.where(is_observed, block.rows - means[j], 0)
        u_sums = np.empty((len(groups), d))
        scatters = sizes * (blurs - precisions / 2)
        for index, rows in enumerate(groups):
            u[rows] = group = u[rows] @ precisions[index]
            weighted = group.T * weights[rows]
            u_sums[index] = weighted.sum(axis=1)
            scatters[index] += weighted @ group
        second_order = u[:, a] * u[:, b] + (blurs - precisions)[:, a, b][patterns]
        scores = np.hstack([u, multiplicities * second_order])
        # Sums over the missingness patterns of products of two entries.
        packed = precisions[:, a, b]
        cubes = np.pad(packed.T @ u_sums, ((0, 1), (0, 0)))
        mixed = multiplicities * (cubes[entries[:, a], b] + cubes[entries[:, b], a])
        products = np.pad(scatters[:, a, b].T @ packed, (0, 1))
        products += products.T
        traces = sum(products[entries[a][:, r], entries[b][:, s]] for r, s in ((a, b), (b, a)))
        information = np.block(
            [
                [(sizes * precisions).sum(axis=0), mixed],
                [mixed.T, np.outer(multiplicities, multiplicities) * traces],
            ]
        )
        offset = k * d + (0 if label.startswith("E") else j * len(a))
        indices = np.append(j * d + np.arange(d), offset + np.arange(len(a)))
        yield ComponentDerivatives(indices, scores, information)
