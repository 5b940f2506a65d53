"""The pair test: neighbouring components are two clusters only if their rows are bimodal."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Dataset, Evidence, Groups, Mixture, Step
from mixsel.model.keys import SEPARATION
from mixsel.numerics.merging import merge_moments
from mixsel.plugin import Context, Grouping, Procedure, Statement, option
from mixsel.toolkit.capabilities import require_moments
from mixsel.toolkit.grouping import build_groups, compute_flanking_peaks
from mixsel_plugins.auto.curves import compute_curve_ratio
from mixsel_plugins.auto.modes import compute_bimodality_ratio
from mixsel_plugins.auto.overlap import compute_overlap_ratio
from mixsel_plugins.auto.projections import BinnedSample, Pair, PairProjector, find_neighbour_pairs
from mixsel_plugins.auto.shapes import maximise_likelihood

MEASURE = "log-likelihood ratio, bimodal against unimodal"
MIN_UNTESTED_SEPARATION = 15.0
"""In standard deviations of the wider component."""
MIN_UNTESTED_ROWS = 20
MISSPECIFICATION_GAIN = 0.004
"""Log-likelihood for each row of the smaller component."""
POPULATION_MISSPECIFICATION_GAIN = 0.05
"""Log-likelihood for each row, by which a population may miss every multivariate shape."""
DECISIVE_RATIO = 5.0
"""A BIC difference of 10, conventionally very strong evidence."""
MIN_DIP = 0.15
"""Two components without this relative dip in density between them form one mode and a shoulder."""
MIN_DIP_Z = 2.0
MIN_SEPARATING_DIP = 0.5
"""Clusters with a smaller dip overlap. Equal normals reach it about 3.6 SD apart."""


class PairTest(NamedTuple):
    evidence: Evidence
    dip: float
    is_shoulder: bool = False
    """Whether it passes with no dip, and has a lower classification likelihood than its merge."""


@frozen(kw_only=True)
class Unimodal(Grouping):
    """Tests each pair of neighbours for bimodality along the direction that separates it best."""

    name = "unimodal"
    handles_missing = True

    threshold: float = option(
        1.0, "The log-likelihood ratio, bimodal against unimodal, that a pair must exceed."
    )
    neighbours: int = option(
        3, "The number of nearest components that each is tested against.", at_least=1
    )
    rows: int = option(6, "The minimum cluster size, or an eighth of a small table.", at_least=1)
    veto: bool = option(True, "Reject a model with a pair that fails; if false, join the pair.")

    @property
    def vetoes(self) -> bool:
        return self.veto

    def check(self, procedure: Procedure) -> None:
        require_moments(self, procedure)

    def list_kernels(self, data: Dataset) -> list[Any]:
        return [maximise_likelihood]

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        yield Statement(
            "search",
            "The unimodal test compared bimodal with unimodal densities for each pair of "
            "neighbouring components, along the direction that separated them best.",
        )

    def __call__(self, step: Step, data: Dataset, ctx: Context) -> Groups:
        k = step.n_components
        tests = list(self._test_pairs(step, data, exact=True)) if k > 1 else []
        groups = build_groups(k, (test.evidence for test in tests))
        if groups.n_clusters == 1:
            ctx.keep(SEPARATION, "none")
        else:
            clusters = np.array(groups.clusters)
            is_separated = all(
                test.dip >= MIN_SEPARATING_DIP
                for test in tests
                if self.veto or np.ptp(clusters[list(test.evidence.pair)])
            )
            ctx.keep(SEPARATION, "separated" if is_separated else "overlapping")
        return groups

    def objection(self, step: Step, data: Dataset, ctx: Context) -> tuple[int, ...]:
        sizes = _compute_sizes(step, data)
        if self._is_too_small(sizes.min(), data):
            return (int(sizes.argmin()),)
        tests = self._test_pairs(step, data, exact=False)
        return next((test.evidence.pair for test in tests if not test.evidence.distinct), ())

    def _is_too_small(self, size: float, data: Dataset) -> bool:
        """A few close outliers form a mode by chance, so a cluster needs a minimum size."""
        return size < min(self.rows - 0.5, max(data.n / 8, 2.5))

    def _test_pairs(self, step: Step, data: Dataset, exact: bool) -> Iterator[PairTest]:
        """The tests, closest pair first but shoulders last.

        Unless `exact`, fitting stops once a value exceeds the threshold. A shoulder is the weakest
        kind of group, and large real clusters have several. Shoulders therefore count as clusters
        only if they connect all components, so that the alternative is one population.
        """
        projector = PairProjector(step.mixture, data)
        shoulders = []
        for rank, pair in enumerate(find_neighbour_pairs(step.mixture, self.neighbours)):
            test = self._test_pair(step, projector, pair, exact, is_reported=exact and rank == 0)
            if test and test.is_shoulder:
                shoulders.append(test)
            elif test:
                yield test
        rejected = [evolve(test.evidence, value=min(self.threshold, 0.0)) for test in shoulders]
        if shoulders and build_groups(step.n_components, rejected).n_clusters > 1:
            shoulders = [PairTest(evidence, 0.0) for evidence in rejected]
        yield from shoulders

    def _test_pair(
        self, step: Step, projector: PairProjector, pair: Pair, exact: bool, is_reported: bool
    ) -> PairTest | None:
        """None if the pair is so widely separated that it passes untested."""
        data = projector.data
        sizes = _compute_sizes(step, data)
        smaller, larger = sorted(float(sizes[j]) for j in pair.components)
        is_obvious = _is_widely_separated(pair, smaller)
        if is_obvious and not is_reported:
            return None
        sample, is_discretised = projector.project_linearly(pair)
        is_obvious = is_obvious or _has_empty_gap(sample, data.d)
        if is_obvious and not is_reported:
            return None
        bias = _compute_direction_bias(smaller + larger, data.d) + _compute_shape_bias(smaller)
        is_binary = step.n_components == 2
        stop_ratio = math.inf if exact or is_binary else self.threshold + bias
        value = compute_bimodality_ratio(sample, stop_ratio) - bias
        dip = 1.0 if is_obvious else _measure_dip(sample)
        if is_discretised and value > 0 and _measure_dip(sample, MIN_DIP_Z) < MIN_DIP:
            value = 0.0
        is_indecisive = is_binary and value <= DECISIVE_RATIO and not is_obvious
        if is_indecisive:
            value = self._combine_with_overlap_ratio(value, step, projector)
        if value > self.threshold and (is_indecisive or dip < MIN_SEPARATING_DIP):
            value = min(value, compute_curve_ratio(projector.posterior, pair))
        is_shoulder = (
            value > self.threshold
            and dip < MIN_DIP
            and _compute_partition_gain(projector.mixture, pair) < 0
        )
        if value <= self.threshold and not is_discretised:
            value = max(value, _compute_radial_ratio(projector, pair, stop_ratio) - bias)
        if self._is_too_small(smaller, data):
            value = min(value, 0.0)
        if is_obvious and value <= self.threshold:
            return None
        evidence = Evidence(
            pair=pair.components, value=value, threshold=self.threshold, measure=MEASURE
        )
        return PairTest(evidence, dip, is_shoulder)

    def _combine_with_overlap_ratio(
        self, line_ratio: float, step: Step, projector: PairProjector
    ) -> float:
        """The evidence for two overlapping groups against one population.

        The line ignores that the groups' covariances may differ, and the whole mixture is
        handicapped by any shape that its components lack. Where `line_ratio` is not decisive,
        the mixture's ratio must be, or else both must favour two groups.
        """
        data = projector.data
        bias = POPULATION_MISSPECIFICATION_GAIN * data.n
        is_weakly_bimodal = line_ratio > self.threshold
        min_ratio = 0.0 if is_weakly_bimodal else DECISIVE_RATIO + bias
        ratio = compute_overlap_ratio(step, projector.posterior, data, min_ratio)
        if ratio is None:
            return line_ratio
        if ratio > DECISIVE_RATIO + bias:
            return ratio - bias
        return line_ratio if ratio > 0 else min(line_ratio, 0.0)


def _compute_sizes(step: Step, data: Dataset) -> Array:
    """The expected number of rows (k,) in each component, without noise."""
    return np.asarray(step.mixture.weights * data.n * (1 - step.mixture.shared.get("noise", 0.0)))


def _is_widely_separated(pair: Pair, smaller_size: float) -> bool:
    """Whether the means are so distant, for scales estimated this well, that no test is needed."""
    is_distant = pair.gap > MIN_UNTESTED_SEPARATION * pair.scales.max()
    return is_distant and smaller_size >= MIN_UNTESTED_ROWS


def _has_empty_gap(sample: BinnedSample, d: int) -> bool:
    """Whether the middle third between the means is nearly empty, so that no test is needed.

    Each side needs d more rows, because a fitted direction can separate any d rows.
    """
    thirds = (sample.points + sample.share * sample.gap) * (3 / sample.gap)
    below, middle, above = np.bincount(thirds.clip(0, 2).astype(np.intp), sample.weights, 3)
    min_rows = max(MIN_UNTESTED_ROWS + d, 100 * middle)
    return bool(sample.gap > 2 * sum(sample.scales) and min(below, above) >= min_rows)


def _compute_partition_gain(mixture: Mixture, pair: Pair) -> float:
    """The classification log-likelihood for each row that the pair gains over its merge."""
    components = list(pair.components)
    shares = mixture.weights[components] / mixture.weights[components].sum()
    merged = merge_moments(mixture, np.array([components]))[2][0]
    log_determinants = np.linalg.slogdet(mixture.moments()[1][components])[1]
    return float(
        (np.linalg.slogdet(merged)[1] - shares @ log_determinants) / 2 + shares @ np.log(shares)
    )


def _measure_dip(sample: BinnedSample, min_z: float = 0.0) -> float:
    """The largest relative fall of the density between the means, below the peaks on both sides.

    A fall of at most `min_z` standard errors counts as 0. Discretisation and the radial projection
    of a skewed cluster both produce shoulders, so there only a significant dip is evidence.
    """
    if not len(sample.points):
        return 0.0
    positions = sample.points / sample.gap + sample.share
    cumulative = sample.weights.cumsum() - sample.weights / 2
    cumulative = np.interp(np.linspace(-0.5, 1.5, 25), positions, cumulative)
    counts = cumulative[4:] - cumulative[:-4]  # in windows a third of the gap wide
    peaks = compute_flanking_peaks(counts)
    is_significant = peaks - counts > min_z * np.sqrt(np.abs(peaks + counts))
    return float((is_significant * (peaks - counts) / (peaks + 1e-300))[4:17].max())


def _compute_direction_bias(n: float, d: int) -> float:
    """The ratio gained within one cluster by fitting the direction to the same n rows.

    It is n ln(1 + (d - 1)/n) / 2, or about (d - 1)/2.
    """
    return n * math.log1p((d - 1) / n) / 2


def _compute_shape_bias(smaller_size: float) -> float:
    """The ratio gained because no cluster has exactly a unimodal shape; it grows with the rows."""
    return MISSPECIFICATION_GAIN * smaller_size


def _compute_radial_ratio(projector: PairProjector, pair: Pair, stop_ratio: float) -> float:
    """The ratio for nested components, which no direction separates; -inf if it does not apply.

    As a second test of the same pair, it is penalised by ln n.
    """
    sample = projector.project_radially(pair)
    if sample is None or _measure_dip(sample, MIN_DIP_Z) < MIN_DIP:
        return -math.inf
    penalty = math.log(sample.weights.sum() + 1)
    return compute_bimodality_ratio(sample, stop_ratio + penalty) - penalty
