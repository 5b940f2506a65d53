"""The fitted class model as later steps see it: assignments, their errors and its uncertainty."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.errors import FitError
from mixsel.model import Array, Dataset, Mixture, Step, Table, encode_one_hot
from mixsel.numerics.classification_error import compute_joint_table
from mixsel.plugin import guard_part
from mixsel.toolkit.survey import SurveyDesign, find_role_column, has_sampling_weights
from mixsel_plugins.covariates.family import ConditionalFamily
from mixsel_plugins.covariates.influence import MAX_PARAMETERS, Linearisation

MIN_GROUP_SIZE = 5
"""A statistic of fewer observations is not disclosed."""


@frozen(eq=False)
class FirstStep:
    """Arrays over rows cover the input rows that the fit used, in the input's order."""

    table: Table
    data: Dataset
    step: Step
    membership: Array
    """(components, clusters), 1 at each component's cluster."""
    design: SurveyDesign
    used: Array
    """The indices of the rows in `table`."""
    positions: Array
    """Their indices in `data.rows()`."""
    hard_labels: Array | None
    """The clusters of a method that gives no posterior probabilities."""

    @classmethod
    def from_result(cls, result: Any) -> "FirstStep":
        data = result.dataset
        step = result.selected
        design = SurveyDesign.from_table(result.table, data)
        used = np.flatnonzero(data.positions >= 0)
        membership = encode_one_hot(np.array(result.partition.clusters), result.n_clusters)
        is_hard = step.rule is not None or step.labels is not None
        hard_labels = result.labels[used] if is_hard else None
        return cls(
            result.table, data, step, membership, design, used, data.positions[used], hard_labels
        )

    @property
    def k(self) -> int:
        return int(self.membership.shape[1])

    @cached_property
    def auxiliary(self) -> Mapping[str, Array]:
        return {name: values[self.used] for name, values in self.table.auxiliary.items()}

    @cached_property
    def row_weights(self) -> Array:
        """The weights with which the rows entered the fit."""
        table = self.table
        weights = np.ones(len(self.used)) if table.weights is None else table.weights[self.used]
        totals = np.bincount(self.positions, weights)[self.positions]
        return np.asarray(weights / totals * self.data.rows().weights[self.positions])

    @cached_property
    def _subject_sizes(self) -> Array:
        """The number of rows that share each row's cluster."""
        if (subject := find_role_column(self.table, "subject")) is None:
            return np.ones(len(self.used))
        codes = self.auxiliary[subject].astype(np.intp)
        return np.asarray(np.bincount(codes)[codes])

    @cached_property
    def weights(self) -> Array:
        """The weights in later steps, where a subject counts once."""
        if self.data.pilot.observations:  # a subject's rows already divide its weight
            return self.row_weights
        return np.asarray(self.row_weights / self._subject_sizes)

    @cached_property
    def observation_counts(self) -> Array:
        """How many people each row describes."""
        is_frequency = self.data.design_effect == 1 and not has_sampling_weights(self.table)
        return self.weights if is_frequency else 1 / self._subject_sizes

    @cached_property
    def labels(self) -> Array:
        """The modal clusters. They ignore one-step covariates, which may also affect an outcome."""
        if self.hard_labels is not None:
            return self.hard_labels
        mixture = self.step.mixture
        if isinstance(mixture.family, ConditionalFamily) and mixture.family.terms:
            return np.asarray(
                self.compute_probabilities(mixture.family.unwrap_mixture(mixture)).argmax(axis=1)
            )
        return np.asarray(self.probabilities.argmax(axis=1))

    @cached_property
    def probabilities(self) -> Array:
        if self.hard_labels is not None:
            return encode_one_hot(self.hard_labels, self.k)
        return self.compute_probabilities(self.step.mixture)

    def compute_probabilities(self, mixture: Mixture) -> Array:
        posteriors = guard_part(mixture.family).posterior(mixture, self.data.rows())[0]
        return np.asarray((posteriors @ self.membership).take(self.positions, axis=0))

    @cached_property
    def joint_table(self) -> Array:
        return compute_joint_table(self.probabilities, self.labels, self.weights)

    @cached_property
    def error_matrix(self) -> Array:
        """P(label s | cluster t), at [t, s]."""
        return np.asarray(self.joint_table / self.joint_table.sum(axis=1, keepdims=True))

    @cached_property
    def linearisation(self) -> Linearisation | None:
        """None for a hard partition, and for a model that is too large or is degenerate."""
        parameter_count = self.step.n_parameters
        if self.hard_labels is not None or not 0 < parameter_count <= MAX_PARAMETERS:
            return None
        try:
            return Linearisation.from_fit(self.data, self.step.mixture, parameter_count)
        except (FitError, np.linalg.LinAlgError):
            return None

    def compute_fit_contributions(self, jacobian: Array) -> Array:
        """Each row's weighted influence (rows, q) on the function of the fit with `jacobian`."""
        assert self.linearisation is not None
        influence = self.linearisation.compute_influence(jacobian)
        return np.asarray(influence[self.positions] * self.row_weights[:, None])

    @cached_property
    def _joint_jacobian(self) -> Array | None:
        if self.k == 1 or self.linearisation is None:
            return None
        assignments = encode_one_hot(self.labels, self.k) * self.weights[:, None]
        return self.linearisation.differentiate(
            lambda mixture: self.compute_probabilities(mixture).T @ assignments
        )

    def propagate_errors(self, derivatives: Array) -> Array:
        """Each row's weighted influence (rows, q) on q estimates through `error_matrix`.

        `derivatives` (q, k, k) are those of the estimates. The matrix is an average over the rows
        and depends on the fit (Bakk, Oberski & Vermunt 2014). The assignment rule is held fixed,
        since the estimates are consistent under any rule.
        """
        centred = derivatives - (derivatives * self.error_matrix).sum(axis=2, keepdims=True)
        by_cell = centred / self.joint_table.sum(axis=1)[:, None]
        contributions = np.zeros((len(self.used), len(derivatives)))
        for label in range(self.k):
            rows = self.labels == label
            contributions[rows] = self.probabilities[rows] @ by_cell[:, :, label].T
        contributions *= self.weights[:, None]
        if self._joint_jacobian is not None:
            jacobian = by_cell.reshape(len(by_cell), -1) @ self._joint_jacobian
            contributions += self.compute_fit_contributions(jacobian)
        return contributions

    def compute_covariance(self, contributions: Array) -> Array:
        """The design-based covariance (q, q) of estimates with these weighted influences."""
        padded = np.zeros((len(self.design.units), contributions.shape[1]))
        padded[self.used] = contributions
        return self.design.compute_covariance(padded)

    def run_wald_test(self, estimates: Array, covariance: Array) -> dict[str, float]:
        """The test that all `estimates` are 0, by the adjusted F of Korn & Graubard (1990)."""
        from scipy.special import fdtrc

        df = len(estimates)
        denominator_df = self.design.degrees_of_freedom - df + 1
        scales = np.sqrt(covariance.diagonal())
        statistic = p_value = np.nan
        if denominator_df > 0 and np.isfinite(estimates).all() and (scales > 0).all():
            precision = np.linalg.pinv(covariance / scales / scales[:, None], 1e-10, hermitian=True)
            statistic = float(np.vdot(estimates / scales, precision @ (estimates / scales)))
            ratio = statistic * denominator_df / self.design.degrees_of_freedom / df
            p_value = fdtrc(df, denominator_df, ratio)
        return {"statistic": statistic, "df": df, "p_value": p_value}
