"""A classifier whose fitted values reveal no training row."""

from typing import TypeVar

import numpy as np
from attrs import evolve

from mixsel.analysis.exposure import MIN_GROUP_SIZE, count_observations
from mixsel.analysis.perturbation import (
    MIN_NOISE_FACTOR,
    NOISE_SCALE,
    derive_seed,
    draw_displacements,
)
from mixsel.classification.copies import find_copies
from mixsel.classification.fitting import LabelledRows, fit_classifier
from mixsel.classification.trained import TrainedClassifier
from mixsel.execution.threads import use_threads
from mixsel.model import Array, Mixture
from mixsel.plugin import guard_part

T = TypeVar("T", bound=TrainedClassifier)

MAX_ATTEMPTS = 20


def anonymise_classifier(trained: T) -> T:
    """`trained` without its rows; refitted with the rows of any exposed class displaced.

    The noise shrinks until the training rows keep their predictions. If they never do, the refit
    that changes the fewest is returned.
    """
    shared = evolve(trained, table=None, test_table=None, held_out=None, examples=None)
    examples = trained.examples
    if examples is None or not (is_exposed := _find_exposed_classes(trained, examples)).any():
        return shared
    rows = examples.rows[:, [examples.columns.index(name) for name in trained.columns]]
    is_moved = is_exposed[examples.classes]
    deviations = (rows - trained.means[examples.classes]).std(axis=0)
    resolutions = np.array([np.diff(np.unique(column)).min() for column in rows.T])
    is_positive = (rows > 0).all(axis=0)
    rng = np.random.default_rng(derive_seed(rows))
    # An exact radius gives the total variance, which is an equation for the displaced rows.
    radii = {name: r * rng.uniform(1, 1.1) for name, r in trained.data.outlier_radii.items()}
    shared = evolve(shared, data=evolve(trained.data, outlier_radii=radii))
    expected = guard_part(trained.method).discriminants(trained.fitted, rows).argmax(axis=1)
    min_change_count = np.inf
    for factor in np.geomspace(1, MIN_NOISE_FACTOR, MAX_ATTEMPTS):
        scales = np.maximum(NOISE_SCALE * factor * deviations, resolutions)
        # A shift that a class shares survives in its mean, where independent noise would cancel.
        noise = draw_displacements(rng, trained.means.shape)[examples.classes]
        noise += rng.uniform(-0.5, 0.5, rows.shape)
        displaced = rows + is_moved[:, None] * scales * noise
        displaced[:, is_positive] = np.abs(displaced[:, is_positive])
        with use_threads(trained.threads):
            perturbed = evolve(examples, rows=displaced, columns=trained.columns)
            fit = fit_classifier(trained.method, perturbed, trained.seed)
        change_count = (fit.discriminants(rows).argmax(axis=1) != expected).sum()
        if change_count < min_change_count:
            min_change_count = change_count
            shared = evolve(shared, fitted=fit.fitted, means=fit.training.means)
        if not change_count:
            break
    return shared


def _find_exposed_classes(trained: TrainedClassifier, examples: LabelledRows) -> Array:
    """Whether each class, or a component of its mixture, has too few observations, (g,)."""
    copies = find_copies(examples.rows, examples.classes, examples.weights)
    counts = count_observations(examples.weights, copies.design_effect)
    if copies.groups is not None:
        counts = counts / np.bincount(copies.groups)[copies.groups]
    sizes = np.bincount(examples.classes, counts)
    for value in trained.fitted.values():
        is_by_class = isinstance(value, list) and len(value) == len(sizes)
        if is_by_class and all(isinstance(item, Mixture) for item in value):
            sizes = sizes * [mixture.weights.min() for mixture in value]
    return np.asarray(sizes < MIN_GROUP_SIZE - 0.5)
