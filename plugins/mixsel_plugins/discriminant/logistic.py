"""Multinomial logistic regression, by Newton's method with BFGS updates between Hessians."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.errors import FitError
from mixsel.model import Array, Note
from mixsel.plugin import Fitted, Lesson, Training, option
from mixsel_plugins.discriminant.linear import AffineClassifier

WEAK_RIDGE = 0.1
"""A normal prior with a standard deviation of about 3 on each standardised coefficient."""
MAX_COEFFICIENTS = 3000
MAX_HESSIAN_UPDATES = 100
CHUNK_ROWS = 4096


@frozen(kw_only=True)
class Logistic(AffineClassifier):
    """The log odds of each class against the first are linear in the columns."""

    name = "logistic"

    ridge: float | None = option(
        None,
        "The penalty on squared standardised coefficients. By default none, unless a class is "
        "completely separated.",
        above=0,
    )

    def fit(self, training: Training, ctx: Lesson) -> Fitted:
        g, d = training.means.shape
        n = training.sizes.sum()
        if (count := (g - 1) * (d + 1)) > MAX_COEFFICIENTS:
            fields = {"class_count": g, "column_count": d, "limit": MAX_COEFFICIENTS}
            raise FitError(Note("discriminant.too_many_coefficients", count=count, **fields))
        centre = training.sizes @ training.means / n
        scatter = training.scatter
        scales = np.sqrt(np.diag(scatter) / n)
        design = np.ones((len(training.rows), d + 1))
        np.subtract(training.rows, centre, out=design[:, 1:])
        design /= np.append(1.0, scales)
        gram = np.eye(d + 1) * n
        gram[1:, 1:] = scatter / np.outer(scales, scales)
        objective = _Objective(design, training, gram)
        betas, converged = objective.minimise_loss(self.ridge or 0.0)
        if not converged and not self.ridge:
            betas, converged = objective.minimise_loss(WEAK_RIDGE)
            ctx.note(Note("discriminant.complete_separation", ridge=WEAK_RIDGE))
        if not converged:
            ctx.note(Note("discriminant.not_converged"))
        betas = np.vstack([np.zeros(d + 1), betas])
        slopes = betas[:, 1:] / scales
        shifts = np.log(training.priors / training.sizes)
        return {"slopes": slopes, "intercepts": betas[:, 0] - slopes @ centre + shifts - shifts[0]}

    def describe(
        self, fitted: Fitted, columns: Sequence[str], names: Sequence[str]
    ) -> dict[str, Any]:
        return {
            "formula": f"log odds against {names[0]} = row · coefficients + intercept",
            "axes": list(names[1:]),
            "coefficients": fitted["slopes"][1:].T,
            "intercepts": fitted["intercepts"][1:],
        }


@frozen(eq=False)
class _Objective:
    """The negative log-likelihood in the betas (g - 1, 1 + d) of every class but the first."""

    design: Array
    """(n, 1 + d): ones, and the standardised columns."""
    training: Training
    gram: Array
    """X'WX of `design`."""

    def minimise_loss(self, ridge: float) -> tuple[Array, bool]:
        """The penalised optimum, and whether the iteration converged.

        The penalty is on each class's slopes minus their mean over classes, so it is independent of
        the reference class. The Hessian is recomputed at intervals proportional to its cost.
        Under separation, a step's predicted decrease vanishes but its norm does not.
        """
        sizes = self.training.sizes
        min_weight = self.training.weights.min()
        m = len(sizes) - 1
        p = len(self.gram)
        penalty = np.kron(np.eye(m) - 1 / (m + 1), np.diag(np.append(0.0, np.full(p - 1, ridge))))
        betas = np.zeros((m, p))
        betas[:, 0] = np.log(sizes[1:] / sizes[0])
        # At this start every row has the same probabilities, so the Hessian is a Kronecker product.
        proportions = sizes / sizes.sum()
        inverse_gram = np.linalg.inv(self.gram + min_weight * np.eye(p))
        inverse_hessian = np.kron(np.diag(1 / proportions[1:]) + 1 / proportions[0], inverse_gram)
        loss, gradient = self._compute_loss(betas, penalty)
        period = 1 + m * p // 12
        for iteration in range(1, MAX_HESSIAN_UPDATES * period):
            step = inverse_hessian @ gradient
            decrement = step @ gradient
            step_norm = np.abs(step).max()
            if decrement < 1e-8 * min_weight + 1e-12 * loss and step_norm < 1e-3:
                return betas - step.reshape(m, p), True
            # A loss below ln 2 implies that every row is classified correctly.
            is_diverging = decrement < 1e-5 * min_weight and step_norm > 0.3
            if not ridge and (loss < min_weight * math.log(2) or is_diverging):
                break
            max_loss = loss * (1 + 1e-13)
            previous_gradient = gradient
            for _ in range(50):
                loss, gradient = self._compute_loss(betas - step.reshape(m, p), penalty)
                if loss <= max_loss:
                    break
                step /= 2
            betas = betas - step.reshape(m, p)
            if iteration % period:
                inverse_hessian = _update_bfgs(inverse_hessian, step, previous_gradient - gradient)
                continue
            try:
                root = np.linalg.inv(np.linalg.cholesky(self._compute_hessian(betas) + penalty))
            except np.linalg.LinAlgError:
                break
            inverse_hessian = root.T @ root
        return betas, False

    def _compute_loss(self, betas: Array, penalty: Array) -> tuple[float, Array]:
        """The negative penalised log-likelihood, and its flattened gradient."""
        gradient = penalty @ betas.ravel()
        loss = betas.ravel() @ gradient / 2
        for chunk, logits, probabilities, totals in self._iter_softmax(betas):
            weights = self.training.weights[chunk]
            one_hot = self.training.classes[chunk] == np.arange(len(logits))[:, None]
            loss += weights @ (np.log(totals) - np.einsum("gn,gn->n", logits, one_hot))
            gradient += (((probabilities[1:] - one_hot[1:]) * weights) @ self.design[chunk]).ravel()
        return float(loss), gradient

    def _compute_hessian(self, betas: Array) -> Array:
        """The sum over rows of (diag(p) - pp') ⊗ xx'."""
        m, p = betas.shape
        hessian = np.zeros((m * p, m * p))
        for chunk, _, probabilities, _ in self._iter_softmax(betas):
            root_weights = np.sqrt(self.training.weights[chunk])
            weighted = np.ascontiguousarray(self.design[chunk].T) * root_weights
            if m == 1:
                weighted *= np.sqrt(probabilities[0] * probabilities[1])
                hessian += weighted @ weighted.T
                continue
            stacked = (probabilities[1:, None] * weighted).reshape(m * p, -1)
            hessian -= stacked @ stacked.T
            diagonal = (stacked @ weighted.T).reshape(m, p, p)
            hessian.reshape(m, p, m, p)[range(m), :, range(m)] += diagonal
        return hessian

    def _iter_softmax(self, betas: Array) -> Iterator[tuple[slice, Array, Array, Array]]:
        """By chunk: logits (g, n) with a maximum of 0, probabilities, and their normaliser (n,)."""
        padded = np.vstack([np.zeros(betas.shape[1]), betas])
        for start in range(0, len(self.design), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            logits = padded @ self.design[chunk].T
            logits -= logits.max(axis=0)
            odds = np.exp(logits)
            totals = odds.sum(axis=0)
            yield chunk, logits, odds / totals, totals


def _update_bfgs(inverse_hessian: Array, s: Array, y: Array) -> Array:
    """The self-scaling BFGS update, for the step s and the change y in the gradient."""
    if (curvature := s @ y) <= 0:  # only by rounding error, as the loss is convex
        return inverse_hessian
    hy = inverse_hessian @ y
    # Curvature falls in every direction as the fit improves, which plain BFGS is slow to follow.
    scale = max(1.0, curvature / (y @ hy))
    hy = scale * hy
    v = ((1 + y @ hy / curvature) / 2 * s - hy) / curvature
    return np.asarray(scale * inverse_hessian + np.array([s, v]).T @ np.array([v, s]))
