"""The rows and the model on one or two axes: the geometry behind every plot of the clusters."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from attrs import frozen

from mixsel.analysis.anonymisation import JITTER_SEED
from mixsel.analysis.cluster_moments import compute_cluster_moments
from mixsel.analysis.exposure import MIN_GROUP_SIZE, count_observations
from mixsel.analysis.perturbation import NOISE_SCALE
from mixsel.engine import assignment
from mixsel.engine.clustering import Clustering
from mixsel.errors import MixselError, Note
from mixsel.model import Array, Block, Mixture, Step
from mixsel.model.formula_family import find_formula_family
from mixsel.model.sampling import hash_rows
from mixsel.plugin import guard_part
from mixsel.report.plots.axis import Axis, build_column_axis, build_discriminant_axes, project_rows
from mixsel.report.plots.sampling import RowSample, encode_features, estimate_moments, sample_rows
from mixsel.report.plots.separating_plane import build_separating_axes

MIN_MARKER_COLUMNS = 4
COVERAGE = 0.9
"""The probability mass of a component inside its ellipse."""


@frozen(eq=False)
class ProjectedData:
    """A sample of the rows on one or two axes, with the selected mixture."""

    axes: tuple[Axis, ...]
    sample: RowSample
    points: Array
    """(n, axes)."""
    clusters: Array
    outliers: Array
    low: Array
    high: Array
    """The axis limits. They cover the model and all rows but distant outliers."""
    mixture: Mixture

    @property
    def has_rows(self) -> bool:
        return len(self.points) > 0

    @property
    def is_univariate(self) -> bool:
        return len(self.axes) == 1

    @property
    def is_visible(self) -> Array:
        """Whether each point is within the axis limits."""
        return np.asarray(((self.points >= self.low) & (self.points <= self.high)).all(axis=1))

    @cached_property
    def density_limit(self) -> float:
        """For one axis: an upper limit for the selected model's density and the histogram."""
        peaks = []
        if self.can_draw(self.mixture):
            peaks.append(self.compute_densities(self.mixture, 600)[1].sum(axis=1).max())
        if self.has_rows:
            edges, proportions = self.compute_histogram(60)
            peaks.append(proportions.sum(axis=1).max() / (edges[1] - edges[0]))
        return float(1.12 * max(peaks))

    def can_draw(self, mixture: Mixture) -> bool:
        """Whether `mixture` has ellipses, or density curves, on these axes."""
        return self.mixture.family.has_moments and mixture.family.has_moments

    def locate_components(self, step: Step, ids: Sequence[int]) -> list[tuple[int, Array]]:
        """The id and centre of each component, heaviest first.

        Without moments, the centre is the mean of the points with that id, if there are any.
        """
        order = np.argsort(step.mixture.weights)[::-1]
        if self.can_draw(step.mixture):
            centres = project_rows(self.axes, step.mixture.moments()[0])
            return [(ids[j], centres[j]) for j in order]
        labels = self.sample.assign_labels(step, ids)
        present = dict.fromkeys(ids[j] for j in order if ids[j] in labels)
        return [(label, self.points[labels == label].mean(axis=0)) for label in present]

    def compute_outlines(self, mixture: Mixture, vertex_count: int = 90) -> Array:
        """Each component's ellipse as a closed polygon, (k, vertex_count, 2)."""
        centres, shapes = compute_ellipses(self.axes, mixture)
        angles = np.linspace(0, 2 * np.pi, vertex_count)
        values, vectors = np.linalg.eigh(shapes)
        roots = vectors * np.sqrt(values.clip(0))[:, None, :]
        return np.asarray(centres[:, None] + (roots @ [np.cos(angles), np.sin(angles)]).mT)

    def compute_grid(self, size: int) -> Array:
        """The midpoints of `size` equal intervals of the first axis."""
        width = (self.high[0] - self.low[0]) / size
        return np.asarray(self.low[0] + width * (np.arange(size) + 0.5))

    def compute_densities(self, mixture: Mixture, size: int) -> tuple[Array, Array]:
        """For one axis: positions (size,), and each weighted component's density (size, k)."""
        (axis,) = self.axes
        positions = self.compute_grid(size)
        rows = (positions[:, None] - axis.offset) / axis.direction
        with np.errstate(all="ignore"):  # the limits may exceed the family's support
            probabilities, log_density = mixture.family.posterior(mixture, Block.of(rows))
            densities = probabilities * np.exp(log_density)[:, None] / axis.direction
        return positions, np.nan_to_num(densities)

    def compute_histogram(self, max_bins: int) -> tuple[Array, Array]:
        """For one axis: edges (bins + 1,), and each cluster's proportion of all rows (bins, c).

        For discretised values, the bin width is a multiple of the grid step, to avoid aliasing.
        """
        x = self.points[:, 0]
        weights = self.sample.block.weights
        bin_count = min(max_bins, max(round(2.5 * np.sqrt(max(weights.sum(), len(x)))), 20))
        start = self.low[0]
        width = (self.high[0] - start) / bin_count
        if (step := _find_gaps(x).min(initial=width * bin_count)) > width / 8:
            width = np.ceil(width / step) * step
            start = x.min() - step / 2 - np.ceil((x.min() - start) / width) * width
        edges = np.arange(start, self.high[0] + width, width)
        bins = [edges, np.arange(self.clusters.max() + 2)]
        return edges, np.histogram2d(x, self.clusters, bins, weights=weights / weights.sum())[0]


def can_project(result: Clustering) -> bool:
    """Whether `result` has moments or rows, one of which `project_data` needs."""
    family = result.selected.mixture.family
    return family.has_moments or (result.dataset is not None and not find_formula_family(family))


def has_marker_columns(result: Clustering) -> bool:
    """Whether the columns were reduced or, like a cytometer's channels, are all transformed."""
    preparation = result.data.preparation
    is_transformed = len(preparation.transforms) == len(result.columns) >= MIN_MARKER_COLUMNS
    has_moments = result.selected.mixture.family.has_moments
    return has_moments and (is_transformed or preparation.reduction is not None)


def project_data(
    result: Clustering, size: int, columns: Sequence[str] | None = None
) -> ProjectedData:
    """At most `size` rows on two `columns`. The default is all columns, or two discriminants."""
    if columns is not None and (isinstance(columns, str) or len(columns) != 2):
        raise MixselError(Note("plots.column_count", columns=columns))
    if columns is None and len(result.model_columns) <= 2:
        columns = result.model_columns
    axes = tuple(build_column_axis(result, column) for column in columns or ())
    step = result.selected
    sample = sample_rows(result, size)
    clusters = sample.assign_labels(step, result.partition.clusters)
    outliers = np.zeros(0, dtype=bool)
    if len(clusters):
        outliers = assignment.flag_outliers(step, sample.block)
    # Two discriminants hold the means of up to three clusters exactly.
    if not axes and result.n_clusters > 3 and has_marker_columns(result):
        axes = build_separating_axes(compute_cluster_moments(result))
    if step.mixture.family.has_moments:
        axes = axes or build_discriminant_axes(
            compute_cluster_moments(result), result.model_columns
        )
        points, extent = _project_with_model(axes, step.mixture, sample.block)
    else:
        axes, points, extent = _project_labelled_rows(result, axes, sample.block.rows, clusters)
    if (seed := JITTER_SEED.get_value(result.extras)) is not None:
        points = points + _compute_jitter(result, axes, sample.block, points, clusters, seed)
    core = np.vstack([extent, points[~outliers]])
    is_near = np.abs(points - (core.min(axis=0) + core.max(axis=0)) / 2) <= np.ptp(core, axis=0)
    visible = np.vstack([core, points[is_near.all(axis=1)]])
    margin = 0.03 * np.ptp(visible, axis=0)
    low = visible.min(axis=0) - margin
    high = visible.max(axis=0) + margin
    return ProjectedData(axes, sample, points, clusters, outliers, low, high, step.mixture)


def compute_ellipses(axes: Sequence[Axis], mixture: Mixture) -> tuple[Array, Array]:
    """Centres (k, m) and shapes S (k, m, m): each ellipse is x'S⁻¹x = 1 about its centre.

    The radius is a quantile of draws from the heaviest component, so it suits any family's tails.
    """
    means, covariances = mixture.moments()
    directions = np.array([axis.direction for axis in axes])
    with np.errstate(over="ignore", invalid="ignore"):
        centres = project_rows(axes, means)
        shapes = directions @ covariances @ directions.T
    if not np.isfinite(shapes).all() or not np.einsum("kii->i", shapes).all():
        raise MixselError(Note("plots.values_out_of_range"))
    j = mixture.weights.argmax()
    components = np.full(np.clip(200_000 // means.shape[1], 1000, 20_000), j)
    draws = guard_part(mixture.family).sample(mixture, components, np.random.default_rng(0))
    deviations = np.sqrt(np.diag(shapes[j]))
    scores = (project_rows(axes, draws) - centres[j]) / deviations
    precision = np.linalg.pinv(shapes[j] / deviations / deviations[:, None])
    return centres, shapes * np.quantile((scores @ precision * scores).sum(axis=1), COVERAGE)


def _find_gaps(values: Array) -> Array:
    """The gaps between the distinct `values`, without those that are floating-point error."""
    gaps = np.diff(np.unique(values))
    return np.asarray(gaps[gaps > 1e-9 * np.ptp(values)])


def _compute_jitter(
    result: Clustering,
    axes: tuple[Axis, ...],
    block: Block,
    points: Array,
    clusters: Array,
    seed: int,
) -> Array:
    """Uniform noise (n, axes) for the rows of few observations, of at least one grid step.

    A row has the same noise in every figure, so that figures cannot be averaged.
    """
    hashes = np.column_stack([hash_rows(block.rows, seed + j) for j in range(len(axes))])
    counts = count_observations(block.weights, result.data.design_effect)
    inverse = np.unique(hashes[:, 0], return_inverse=True)[1]
    is_rare = np.bincount(inverse, counts)[inverse] < MIN_GROUP_SIZE
    deviations = np.sqrt(estimate_moments(points, clusters)[2][0].diagonal())
    half_widths = np.maximum(NOISE_SCALE * deviations, 0.01 * np.ptp(points, axis=0))
    preparation = result.data.preparation
    if len(result.model_columns) > 2:  # two coordinates do not determine a row
        return np.asarray(is_rare[:, None] * half_widths * (hashes / 2.0**63 - 1))
    steps = np.array([np.abs(axis.direction) @ preparation.resolution for axis in axes])
    jitter = is_rare[:, None] * np.maximum(half_widths, 1.5 * steps) * (hashes / 2.0**63 - 1)
    if len(axes) == 1 and steps[0]:  # the bins of a histogram are aligned with the grid
        jitter = np.round(jitter / steps) * steps
    return np.asarray(jitter)


def _project_with_model(
    axes: tuple[Axis, ...], mixture: Mixture, block: Block
) -> tuple[Array, Array]:
    """The points of the imputed rows, and the corners of the ellipses' bounding boxes."""
    centres, shapes = compute_ellipses(axes, mixture)
    radii = np.sqrt(np.einsum("kii->ki", shapes))
    if len(axes) == 1 and not len(block.rows):
        radii *= 2  # to include the tails of the density curves
    rows = block.rows if block.complete else mixture.family.impute(mixture, block)
    return project_rows(axes, rows), np.vstack([centres - radii, centres + radii])


def _project_labelled_rows(
    result: Clustering, axes: tuple[Axis, ...], rows: Array, clusters: Array
) -> tuple[tuple[Axis, ...], Array, Array]:
    """`axes`, or else the sample's discriminants; the points; and more points to keep in view."""
    if len(axes) == 1:  # a histogram takes no jitter, and its outer bars need half a step
        points = project_rows(axes, rows)
        half_step = np.diff(np.unique(points)).min(initial=np.ptp(points) or 1) / 2
        return axes, points, np.array([[points.min() - half_step], [points.max() + half_step]])
    features, columns = encode_features(rows, clusters, result.data.preparation, one_hot=not axes)
    axes = axes or build_discriminant_axes(estimate_moments(features, clusters), columns)
    points = project_rows(axes, features)
    return axes, points, np.quantile(points, [0.05, 0.95], axis=0)
