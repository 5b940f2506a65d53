"""Every built-in part satisfies its contract, and `mixsel.testing` detects violations."""

import threading
from typing import Any

import numpy as np
import pytest
from attrs import evolve, field, frozen

from mixsel.config.options import build_part
from mixsel.model import Groups, Mixture, Step, Summary
from mixsel.numerics.partitions import centred_mixture
from mixsel.plugin import (
    Classifier,
    Criterion,
    Distance,
    Family,
    Fitter,
    Grouping,
    Initialiser,
    MergeCriterion,
    Preprocessed,
    Preprocessor,
    Reader,
    ReportSection,
    Search,
    option,
)
from mixsel.plugin.registry import get_registry
from mixsel.report.document import Document, Paragraph
from mixsel.testing import ContractError, check_part, check_plugin, find_faults
from support import make_part_class

BUILT_IN = [
    entry
    for entry in get_registry().entries.values()
    if entry.package == "mixsel" and entry.kind != "procedure"
]


@pytest.mark.parametrize("entry", BUILT_IN, ids=lambda entry: f"{entry.kind}-{entry.name}")
def test_built_in_part_satisfies_contract(entry):
    options = {"means": [[12, 20], [24, 30], [30, 48]]} if entry.name == "given" else {}
    check_part(evolve(entry.value, **options))


@pytest.mark.parametrize(
    ("kind", "table"),
    [
        ("family", {"use": "t-VVV", "noise": True}),
        ("family", {"use": "t-EEE", "nu": 5}),
        ("fitter", {"use": "kmeans", "distance": "mahalanobis"}),
        ("fitter", {"use": "kmeans", "distance": "manhattan"}),
    ],
    ids=str,
)
def test_built_in_part_satisfies_contract_with_options(kind, table):
    check_part(build_part(kind, table, kind))


def compute_mean_distances(self, mixture, pairs, replacements):
    means = mixture.moments()[0]
    return np.linalg.norm(means[pairs[:, 0]] - means[pairs[:, 1]], axis=1)


def make_merge_criterion(modify, **members):
    def call_part(self, mixture, pairs, replacements):
        return modify(compute_mean_distances(self, mixture, pairs, replacements), mixture, pairs)

    return make_part_class(MergeCriterion, call_part, **members)


def make_initialiser(centres):
    def call_part(self, data, family, k, ctx):
        return centred_mixture(data, family, centres(data, k or 5, ctx))

    return make_part_class(Initialiser, call_part)


def make_fitter(modify, **members):
    def call_part(self, data, mixture, ctx, free=None):
        return modify(ctx.part("fitter", "em", iterations=2), data, mixture, ctx, free)

    return make_part_class(Fitter, call_part, **members)


def make_criterion(score):
    return make_part_class(Criterion, lambda self, steps, data, ctx: score(steps, data))


def reverse_weights(costs, mixture, pairs):
    mixture.weights[:] = mixture.weights[::-1]
    return costs


def drop_weights(data):
    return data.holding(evolve(data.pilot, weights=np.ones(len(data.pilot.rows))))


def compute_squared_distances(self, rows, centres, covariances):
    return ((rows[:, None] - centres) ** 2).sum(axis=2)


@frozen
class Exponential(Family):
    """Correct, except for the selected `flaw`."""

    name = "exponential"
    flaw: str = option("", "The defect to introduce.")

    def log_density(self, mixture, rows):
        rates = mixture["rates"]
        return (self.flaw != "constant") * np.log(rates).sum(axis=1) - rows @ rates.T

    def statistics(self, rows, responsibilities):
        return {"sums": responsibilities.T @ rows}

    def maximise(self, mixture, sizes, statistics, data):
        rates = sizes[:, None] / statistics["sums"] * (3 if self.flaw == "m-step" else 1)
        return Mixture(self, sizes / (1 if self.flaw == "weights" else data.n), {"rates": rates})

    def n_parameters(self, k, d):
        return k - 1 + (1 if self.flaw == "count" else k) * d

    def sample(self, mixture, components, rng):
        rates = mixture["rates"][components]
        return rng.exponential(rates if self.flaw == "scale" else 1 / rates)

    def moments(self, mixture):
        means = 1 / mixture["rates"]
        variances = means if self.flaw == "variance" else means**2
        return means, variances[:, :, None] * np.eye(means.shape[1])

    def from_moments(self, weights, means, covariances):
        return Mixture(self, weights, {"rates": (2 if self.flaw == "inverse" else 1) / means})


@frozen(kw_only=True)
class Categorical(Family):
    """A family without moments that is bound to a schema. Correct, except for `flaw`."""

    name = "test-categorical"
    column_types = ("nominal",)
    flaw: str = option("", "The defect to introduce.")
    level_count: int = 0

    def bind_schema(self, schema):
        return evolve(self, level_count=max(len(column.levels) for column in schema))

    def log_density(self, mixture, rows):
        return np.einsum("ndl,kdl->nk", self._encode_rows(rows), np.log(mixture["p"]))

    def statistics(self, rows, responsibilities):
        return {"counts": np.einsum("nk,ndl->kdl", responsibilities, self._encode_rows(rows))}

    def maximise(self, mixture, sizes, statistics, data):
        p = statistics["counts"] / sizes[:, None, None] + 1e-12
        return Mixture(self, sizes / sizes.sum(), {"p": p})

    def n_parameters(self, k, d):
        return k - 1 + k * d * (self.level_count - 1)

    def sample(self, mixture, components, rng):
        thresholds = mixture["p"][components * (self.flaw != "sample")].cumsum(axis=2)
        return 1.0 * (rng.random(thresholds.shape[:2])[:, :, None] > thresholds).sum(axis=2)

    def from_responsibilities(self, data, assign):
        mixture = Family.from_responsibilities(self, data, assign)
        return mixture.take(np.roll(range(mixture.k), self.flaw == "start"))

    def summarise_components(self, mixture, preparation):
        values = np.sort(mixture["p"], axis=0) if self.flaw == "order" else mixture["p"]
        return (Summary("p", values, (("x",) if self.flaw == "axes" else preparation.columns,)),)

    def compute_tail_probabilities(self, mixture, block):
        return np.full(len(block.rows), {"range": 2.0, "outliers": 0.0}.get(self.flaw, 1.0))

    def _encode_rows(self, rows):
        return np.eye(self.level_count)[rows.astype(int)]


def make_reader(accepts=lambda source: source.name.endswith(".points"), load=np.loadtxt):
    return make_part_class(
        Reader,
        can_read=lambda self, source: accepts(source),
        read_columns=lambda self, source: load(source.open()),
    )


def make_preprocessor(modify=lambda preparation: preparation, **fields):
    return make_part_class(
        Preprocessor, lambda self, pilot, preparation: Preprocessed(modify(preparation), **fields)
    )


def make_section(build_content):
    return make_part_class(ReportSection, lambda self, result, detailed: build_content(result))


FAULTY_PARTS = {
    r"costs of shape \(5,\), but \(6,\)": make_merge_criterion(lambda costs, *_: costs[1:]),
    "costs that include nan": make_merge_criterion(lambda costs, *_: costs * np.nan),
    "raised KeyError: 'rates'": make_merge_criterion(lambda costs, mixture, _: mixture["rates"]),
    "modifies an input array": make_merge_criterion(reverse_weights),
    "lowest cost is merged": make_merge_criterion(lambda costs, *_: -costs),
    "order of its components": make_merge_criterion(lambda costs, _, pairs: costs + pairs[:, 0]),
    "other pairs in the call": make_merge_criterion(lambda costs, *_: costs / costs.max()),
    "pairwise = False": make_merge_criterion(
        lambda costs, mixture, _: costs + mixture.moments()[0].sum()
    ),
    "options are saved.*not JSON serializable": make_merge_criterion(
        lambda costs, *_: costs, x=option(b"", "Help."), __annotations__={"x": Any}
    ),
    "When it is pickled.*lock": make_merge_criterion(
        lambda costs, *_: costs, lock=field(factory=threading.Lock, init=False, eq=False)
    ),
    "pickled copy does not equal it": make_merge_criterion(
        lambda costs, *_: costs, decorate=lambda cls: cls
    ),
    "must define `__call__": make_part_class(MergeCriterion),
    "same seed gave different results": make_initialiser(
        lambda data, k, _: np.random.default_rng().choice(data.pilot.rows, k, replace=False)
    ),
    "2 components, but 3 are required": make_initialiser(lambda data, *_: data.pilot.rows[:2]),
    "needs_rows = True": make_initialiser(lambda data, k, _: data.rows().rows[:k]),
    "ignores the row weights": make_fitter(lambda em, data, *args: em(drop_weights(data), *args)),
    "states the log-likelihood": make_fitter(
        lambda em, *args: evolve(em(*args), log_likelihood=0.0)
    ),
    "not in `free`": make_fitter(lambda em, data, mixture, ctx, free: em(data, mixture, ctx)),
    "failed Step from a valid start": make_fitter(
        lambda _, data, m, *args: Step.failed(m, "no", 2)
    ),
    "sets handles_missing": make_fitter(
        lambda em, data, *args: em(data, *args) if data.complete else None, handles_missing=True
    ),
    "Lower must be better": make_criterion(
        lambda steps, _: [step.log_likelihood for step in steps]
    ),
    "depends on the other Steps": make_criterion(lambda steps, _: np.arange(len(steps))),
    "weight 2 gives a different result": make_criterion(
        lambda steps, data: np.full(len(steps), data.reduce(lambda b: b.weights @ b.weights))
    ),
    r"distances of shape \(3, 90\)": make_part_class(
        Distance, lambda *args: compute_squared_distances(*args).T
    ),
    "negative distances": make_part_class(
        Distance, lambda *args: -compute_squared_distances(*args)
    ),
    "not nearest to itself": make_part_class(
        Distance, lambda *args: np.exp(-compute_squared_distances(*args))
    ),
    "no usable Step": make_part_class(Search, lambda *_: []),
    r"clusters of shape \(1,\)": make_part_class(Grouping, lambda *_: Groups(clusters=(0,))),
    "largest discriminant wins": make_part_class(
        Classifier,
        fit=lambda self, training, ctx: {"means": training.means},
        discriminants=lambda self, fitted, rows: compute_squared_distances(
            self, rows, fitted["means"], None
        ),
    ),
    "normalising term": Exponential("constant"),
    "lowers the log-likelihood": Exponential("m-step"),
    "do not sum to 1": Exponential("weights"),
    "`n_parameters` must grow": Exponential("count"),
    "means of `sample`": Exponential("scale"),
    "variances of `sample`": Exponential("variance"),
    "does not invert `moments`": Exponential("inverse"),
    "not the density of `sample`": Categorical(flaw="sample"),
    "`from_responsibilities` must fit": Categorical(flaw="start"),
    "does not index the components": Categorical(flaw="order"),
    r"axes require \(3, 1\)": Categorical(flaw="axes"),
    r"outside \[0, 1\]": Categorical(flaw="range"),
    "100% of its own draws": Categorical(flaw="outliers"),
    "accepts unrelated inputs": make_reader(lambda source: True),
    "can_read, raised UnicodeDecodeError": make_reader(lambda source: source.head.decode() == "x"),
    "`scale` and `spread`": make_preprocessor(lambda old: evolve(old, scale=2 * old.scale)),
    "changes `preparation.columns`": make_preprocessor(lambda old: evolve(old, columns=("a", "b"))),
    "absent_column": make_preprocessor(excluded={"absent_column": "unwanted"}),
    "returned str, but Document": make_section(lambda result: "text"),
    "holds no rows": make_section(lambda result: Document([Paragraph(str(result.labels))])),
}


@pytest.mark.parametrize("pattern", FAULTY_PARTS)
def test_faulty_part_is_detected(pattern):
    with pytest.raises(ContractError, match=pattern):
        check_part(FAULTY_PARTS[pattern])


def test_correct_parts_pass():
    correct_parts = [
        make_merge_criterion(lambda costs, *_: costs),
        make_initialiser(lambda data, k, ctx: ctx.rng.choice(data.pilot.rows, k, replace=False)),
        make_fitter(lambda em, *args: em(*args), handles_missing=True),
        make_criterion(lambda steps, _: [-step.log_likelihood for step in steps]),
        make_part_class(Distance, compute_squared_distances),
        Exponential(),
        Categorical(),
        make_reader(),
        make_preprocessor(),
        make_section(lambda result: Document([Paragraph(str(result.n_clusters))])),
    ]
    assert [find_faults(part) for part in correct_parts] == [[]] * len(correct_parts)


def test_custom_rows_and_options():
    part = make_merge_criterion(lambda costs, mixture, _: costs + 0 * mixture["rates"].sum())
    rows = np.random.default_rng(0).exponential(size=60)
    assert find_faults(part, rows, {"families": [Exponential()]}) == []


def test_uninstalled_package_fails():
    with pytest.raises(ContractError, match="No installed package of that name"):
        check_plugin("mixsel-absent")


def test_search_component_order_is_free():
    def run_search(self, data, ctx):
        is_reversed = data.reduce(lambda block: len(block.rows)) == data.n
        for step in ctx.part("search", "sweep")(data, ctx):
            order = np.arange(step.n_components)[:: -1 if is_reversed else 1]
            yield evolve(step, mixture=step.mixture.take(order))

    check_part(make_part_class(Search, run_search))


@pytest.mark.parametrize("kind", ["fitter", "initialiser", "search"])
def test_part_is_checked_with_moment_free_family(kind):
    name = {"fitter": "em", "initialiser": "kmeans", "search": "sweep"}[kind]
    check_part(build_part(kind, name, kind), options={"families": [Categorical()]})


def test_family_with_moments_may_need_parameters_in_m_step():
    class Iterative(Exponential):
        def maximise(self, mixture, sizes, statistics, data):
            assert "rates" in mixture.parameters
            return super().maximise(mixture, sizes, statistics, data)

    check_part(Iterative())


def test_reader_is_checked_on_example(tmp_path):
    path = tmp_path / "sample.points"
    np.savetxt(path, np.random.default_rng(0).normal(size=(20, 2)))
    check_part(make_reader(), example=path)
    check_part(make_reader(load=lambda _: {"q": ["no", None], "x": [np.nan] * 2}), example=path)
    with pytest.raises(ContractError, match="rejects the example"):
        check_part(make_reader(lambda source: False), example=path)
    with pytest.raises(ContractError, match="gives different values"):
        check_part(make_reader(load=lambda _: np.random.default_rng().random((9, 2))), example=path)
