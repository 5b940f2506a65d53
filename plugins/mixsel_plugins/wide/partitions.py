"""The mixture that a partition of a sample implies, and its likelihood on all rows."""

from functools import partial

import numpy as np

from mixsel.errors import FitError
from mixsel.model import Array, Dataset, Mixture, Step, encode_one_hot
from mixsel.plugin import Context, Family, guard_part
from mixsel_plugins.wide.pairs import exclude_outliers


def fit_labels(family: Family, sample: Dataset, labels: Array) -> Mixture:
    return fit_responsibilities(family, sample, encode_one_hot(labels, labels.max() + 1))


def fit_responsibilities(family: Family, sample: Dataset, probabilities: Array) -> Mixture:
    """One M-step from the `probabilities` (n, k) of the sample's rows."""
    block = sample.rows()
    responsibilities = probabilities * block.weights[:, None]
    sizes = responsibilities.sum(axis=0)
    statistics = guard_part(family).statistics(block.rows, responsibilities)
    return guard_part(family).maximise(
        Mixture(family, sizes / sizes.sum(), {}), sizes, statistics, sample
    )


def evaluate_mixture(mixture: Mixture, data: Dataset) -> Step:
    return Step(
        mixture=mixture,
        log_likelihood=data.reduce(partial(mixture.family.log_likelihood, mixture)),
        n_parameters=guard_part(mixture.family).n_parameters(mixture.k, data.d),
    )


def evaluate_labels(family: Family, sample: Dataset, labels: Array, data: Dataset) -> Step:
    """The Step, on `data`, of the mixture that a partition of the sample implies."""
    k = int(labels.max()) + 1
    try:
        return evaluate_mixture(fit_labels(family, sample, labels), data)
    except FitError as error:
        return Step.failed(Mixture(family, np.full(k, 1 / k), {}), error.note, data.d)


def select_family(sample: Dataset, labels: Array, data: Dataset, ctx: Context) -> Family:
    """The best family for a partition. The first is for few dimensions, and for gross outliers."""
    has_outliers = exclude_outliers(data) is not data
    families = ctx.families if has_outliers else ctx.families[1:] or ctx.families
    steps = [evaluate_labels(family, sample, labels, data) for family in families]
    return families[int(ctx.score(steps, data).argmin())]
