"""Encoded rows, the marginal likelihood of a partition of them, and EM with variable selection."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve, frozen
from scipy.special import gammaln, xlogy

from mixsel.model import Array, Block, ColumnSchema, normalise_log_joint
from mixsel.toolkit.em import Control, run_em
from mixsel_plugins.mixed.classes import (
    MULTINOMIAL,
    NORMAL,
    SHARED,
    Classes,
    compute_log_densities,
    estimate_classes,
    estimate_correlation,
    estimate_moments,
    sum_products,
)
from mixsel_plugins.mixed.encoding import Encoding, tabulate_values
from mixsel_plugins.mixed.modes import compute_reference_log_likelihood, is_finely_measured
from mixsel_plugins.mixed.trait import (
    compute_node_probabilities,
    compute_trait_posterior,
    update_slopes,
)

CONCENTRATION = 0.5
"""Of the Dirichlet prior, for an average cell: as in Jeffreys' prior."""
CLASS_COST = 0.5
"""The prior on k is proportional to n^(-CLASS_COST k)."""


class Trait(NamedTuple):
    """The latent trait of a Fit."""

    slopes: Array
    """(cells,)."""
    probabilities: Array
    """(k, nodes, cells)."""
    responsibilities: Array
    """(k, nodes, n) of each class and value of the trait."""
    gain: float
    """The log Bayes factor against independence within the same classes."""


class Fit(NamedTuple):
    """An iterate of EM."""

    log_likelihood: float
    responsibilities: Array
    """(n, k) without the row weights."""
    forms: Array
    """(d,)."""
    weights: Array
    classes: Classes
    trait: Trait | None = None

    @property
    def has_empty_class(self) -> bool:
        return len(np.unique(self.responsibilities.argmax(axis=1))) < len(self.weights)


@frozen(eq=False)
class Scope:
    """The models that EM may select from."""

    is_allowed: Array
    """(d,) whether a column may differ between classes."""
    correlated: bool = False
    """If true, all finely measured columns are normal, with a common correlation matrix."""
    selects: bool = True
    """If false, every allowed column differs between classes."""


@frozen(eq=False, slots=False)
class Sample:
    """Weighted rows with their features. A score is a log Bayes factor against one class."""

    block: Block
    schema: Sequence[ColumnSchema]
    encoding: Encoding

    @cached_property
    def n(self) -> float:
        return float(self.block.weights.sum())

    @cached_property
    def features(self) -> Array:
        return self.encoding.encode_rows(self.block.rows)

    @cached_property
    def cells(self) -> Array:
        """(rows, cells) the indicators among the features."""
        return self.encoding.split_features(self.features)[0]

    @cached_property
    def observed(self) -> Array:
        """(rows, d) 1 or 0."""
        return 1.0 - np.isnan(self.block.rows)

    @cached_property
    def cell_totals(self) -> Array:
        return np.asarray(self.block.weights @ self.cells + 1e-9)

    @cached_property
    def is_nominal(self) -> Array:
        return np.array([column.type == "nominal" for column in self.schema])

    @cached_property
    def reference_log_likelihoods(self) -> Array:
        """(d,) for the finely measured columns; infinite for the others."""
        log_likelihoods = np.full(len(self.schema), np.inf)
        for j in self.encoding.numeric:
            values, weights = tabulate_values(self.block.rows[:, j], self.block.weights)
            if is_finely_measured(weights):
                log_likelihoods[j] = compute_reference_log_likelihood(values, weights)
        return log_likelihoods

    @cached_property
    def is_fine(self) -> Array:
        """(d,) whether a column may be normal."""
        return np.asarray(np.isfinite(self.reference_log_likelihoods))

    @cached_property
    def _prior(self) -> tuple[Array, Array, Array]:
        """The Dirichlet parameters, their sum by column, and the log normalising constants."""
        encoding = self.encoding
        totals = CONCENTRATION * encoding.cell_counts
        alphas = totals[encoding.cell_columns] * encoding.normalise_counts(self.cell_totals)
        return alphas, totals, gammaln(totals) - encoding.sum_cells(gammaln(alphas))

    @cached_property
    def _total_variances(self) -> Array:
        return estimate_moments(self.encoding, (self.block.weights @ self.features)[None])[1]

    @cached_property
    def _shared_evidence(self) -> Array:
        return self.compute_cell_evidence(self.cell_totals)

    # Scores

    def sum_features(self, responsibilities: Array) -> Array:
        """(k, features)."""
        return np.asarray((responsibilities.T * self.block.weights) @ self.features)

    def compute_cell_evidence(self, counts: Array) -> Array:
        """(..., d) the Dirichlet-multinomial log marginal likelihoods of counts (..., cells)."""
        alphas, totals, constants = self._prior
        sum_cells = self.encoding.sum_cells
        numerators = sum_cells(gammaln(counts + alphas))
        return np.asarray(numerators - gammaln(sum_cells(counts) + totals) + constants)

    def compute_form_gains(self, sums: Array) -> Array:
        """(3, d) each column's score in each form, given the classes' sums of features.

        A normal form is scored by BIC against the best unimodal density, so that skewness alone
        is no evidence of classes.
        """
        counts, sizes, _, _ = self.encoding.split_features(sums)
        gains = np.zeros((3, len(self.schema)))
        gains[MULTINOMIAL] = self.compute_cell_evidence(counts).sum(axis=0) - self._shared_evidence
        gains[NORMAL] = -self.reference_log_likelihoods
        if self.is_fine.any():
            _, variances, deviances = estimate_moments(self.encoding, sums)
            # A mean's prior has the column's total variance, so a tight class costs more.
            losses = np.log1p(sizes * self._total_variances / variances) / 2 + np.log1p(sizes) / 2
            losses += (sizes * np.log(2 * math.pi * variances) + deviances / variances) / 2
            gains[NORMAL, self.encoding.numeric] -= losses.sum(axis=0)
        return gains

    def compute_entropy(self, responsibilities: Array) -> float:
        return float(-self.block.weights @ xlogy(responsibilities, responsibilities).sum(axis=1))

    def score_labels(self, responsibilities: Array) -> float:
        """The log prior of the labels plus their entropy, as in Cheeseman & Stutz (1996)."""
        sizes = self.block.weights @ responsibilities
        k = len(sizes)
        log_prior = gammaln(sizes + 1).sum() + gammaln(k) - gammaln(self.n + k)
        log_prior -= CLASS_COST * (k - 1) * math.log(self.n)
        return float(log_prior + self.compute_entropy(responsibilities))

    def score_fit(self, fit: Fit, scope: Scope) -> float:
        """The score of `fit` in the forms that `scope` allows."""
        gains = self.compute_form_gains(self.sum_features(fit.responsibilities))
        score = self.score_labels(fit.responsibilities)
        score += np.choose(self._select_forms(gains, scope), gains).sum()
        if fit.classes.correlation is not None:
            score -= self.n / 2 * np.linalg.slogdet(fit.classes.correlation)[1]
        return float(score + (fit.trait.gain if fit.trait else 0))

    # EM

    def fit_classes(
        self, responsibilities: Array, scope: Scope, control: Control, slopes: Array | None = None
    ) -> Fit:
        """EM whose M-step also selects each column's form (Marbac, Sedki & Patin 2020).

        With initial `slopes`, the cells where they are not 0 share a latent trait.
        """
        start = self._advance_fit(scope, responsibilities)
        if slopes is not None:
            start = self._add_trait(start, slopes, 0.0)
        unused: Any = None  # `control` must not extrapolate, because the forms are discrete
        return run_em(scope, start, control, self._advance_state, unused, unused)[0]

    def _advance_state(self, scope: Scope, fit: Fit) -> Fit:
        advanced = self._advance_fit(scope, fit.responsibilities)
        if fit.trait is None:
            return advanced
        slopes, probabilities, responsibilities, _ = fit.trait
        weighted = responsibilities.reshape(-1, len(self.cells)) * self.block.weights
        counts = (weighted @ self.cells).reshape(probabilities.shape)
        updated = update_slopes(self.encoding, slopes, probabilities, counts)
        return self._add_trait(advanced, *updated)

    def _add_trait(self, fit: Fit, slopes: Array, cost: float) -> Fit:
        """The E-step of `fit` with a trait. `cost` is the log Occam factor of the `slopes`."""
        weights = self.block.weights
        probabilities = fit.classes.select_probabilities(fit.forms[self.encoding.cell_columns])
        conditional = compute_node_probabilities(self.encoding, probabilities, slopes)
        posterior, log_ratios = compute_trait_posterior(probabilities, conditional, self.cells)
        log_joint = np.log(fit.responsibilities + 1e-300) + log_ratios.T
        responsibilities, gains = normalise_log_joint(log_joint)
        gain = float((responsibilities.T * log_ratios).sum(axis=0) @ weights - cost)
        return fit._replace(
            log_likelihood=fit.log_likelihood + float(weights @ gains),
            responsibilities=responsibilities,
            trait=Trait(slopes, conditional, posterior * responsibilities.T[:, None], gain),
        )

    def _advance_fit(self, scope: Scope, responsibilities: Array) -> Fit:
        sums = self.sum_features(responsibilities)
        forms = self._select_forms(self.compute_form_gains(sums), scope)
        if not forms.any() and len(sums) > 1:  # the classes would be identical from here on
            forms = np.where(scope.is_allowed, MULTINOMIAL, SHARED)
        classes = estimate_classes(self.encoding, sums)
        if scope.correlated:
            weighted = responsibilities * self.block.weights[:, None]
            products = sum_products(self.encoding, forms, self.features, weighted)
            correlation = estimate_correlation(self.encoding, forms, classes, products)
            classes = evolve(classes, correlation=correlation)
        sizes = self.block.weights @ responsibilities + 1e-9
        weights = sizes / sizes.sum()
        log_joint = compute_log_densities(self.encoding, forms, classes, self.features)
        responsibilities, log_densities = normalise_log_joint(log_joint + np.log(weights))
        log_likelihood = float(self.block.weights @ log_densities)
        return Fit(log_likelihood, responsibilities, forms, weights, classes)

    def _select_forms(self, gains: Array, scope: Scope) -> Array:
        forms = gains.argmax(axis=0)
        if not scope.selects:
            forms = forms.clip(MULTINOMIAL)
        forms = np.where(scope.is_allowed, forms, SHARED)
        return np.where(self.is_fine, NORMAL, forms) if scope.correlated else forms
