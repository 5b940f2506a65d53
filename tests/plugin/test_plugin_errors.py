"""An exception or invalid return value is attributed to its part, with no class modified."""

import pickle
import sys

import numpy as np
import pytest
from attrs import frozen

import mixsel
from mixsel.config.inventory import build_inventory
from mixsel.errors import MixselError
from mixsel.model import Groups, Mixture, Step
from mixsel.plugin import (
    Criterion,
    Distance,
    Family,
    Fitter,
    Grouping,
    Initialiser,
    MergeCriterion,
    Preprocessor,
    Reader,
    ReportSection,
    Search,
    attribute_part_errors,
    guard_part,
    option,
)
from mixsel.plugin.catalogue import add_article
from mixsel.plugin.plugin_errors import PartError
from mixsel.testing import Scene
from mixsel_plugins.em import EM
from support import make_blobs, make_part_class, raises_code

ROWS = make_blobs(n=90)[0]


@frozen
class UnitNormal(Family):
    """Normal components with unit variances. `flaw` selects a defect that appears at k = 3."""

    name = "unit-normal"
    flaw: str = option("", "The defect to introduce.")

    def log_density(self, mixture, rows):
        squares = ((rows[:, None] - mixture["centres"]) ** 2).sum(axis=2)
        if (self.flaw, mixture.k) == ("density", 3):
            squares[0] = np.nan
        return -(squares + rows.shape[1] * np.log(2 * np.pi)) / 2

    def statistics(self, rows, responsibilities):
        return {"sums": responsibilities.T @ rows}

    def maximise(self, mixture, sizes, statistics, data):
        centres = statistics["sums"] / sizes[:, None]
        if mixture.k == 3 and mixture.parameters:
            if self.flaw == "singular":
                np.linalg.inv(np.zeros((2, 2)))
            if self.flaw == "parameters":
                centres[0] = np.nan
        return Mixture(self, sizes / sizes.sum(), {"centres": centres})

    def n_parameters(self, k, d):
        return k - 1 + k * d

    def sample(self, mixture, components, rng):
        return rng.normal(mixture["centres"][components])


def divide_by_zero(*_):
    return 1 / 0


def return_none(*_):
    return None


def fit_without_likelihood(self, data, mixture, ctx, free=None):
    return Step(mixture=mixture, log_likelihood=np.nan, n_parameters=1)


def start_in_one_column(self, data, family, k, ctx):
    return family.from_moments(np.full(k, 1 / k), np.zeros((k, 1)), np.ones((k, 1, 1)))


def search_then_exit(self, data, ctx):
    yield from ctx.part("search", "sweep")(data, ctx)
    sys.exit()


def compute_nan_distances(self, rows, centres, covariances):
    return np.nan * rows @ centres.T


def compute_nan_costs(self, mixture, pairs, replacements):
    return np.nan * pairs[:, 0]


@pytest.mark.parametrize(
    ("procedure", "key", "kind", "call", "expected"),
    [
        ("em", "criterion", Criterion, divide_by_zero, r"raised Zero.*plugin_errors.py, line \d+"),
        ("em", "criterion", Criterion, lambda *_: 0.0, r"returned scores of shape \(\)"),
        ("em", "search.initialiser", Initialiser, return_none, "returned None"),
        ("em", "search.initialiser", Initialiser, start_in_one_column, "returned means of shape"),
        ("em", "search.fitter", Fitter, fit_without_likelihood, "returned a Step with .* nan"),
        ("em", "search", Search, search_then_exit, "raised SystemExit"),
        ("em", "search", Search, lambda *_: [1], "returned int"),
        ("em", "grouping", Grouping, lambda *_: Groups(clusters=(0,)), "returned clusters"),
        ("em", "preprocessors", Preprocessor, return_none, "returned None"),
        ("kmeans", "search.fitter.distance", Distance, compute_nan_distances, "include nan"),
        ("procedure-a", "search.phases.coarse.merge", MergeCriterion, compute_nan_costs, "nan"),
    ],
)
def test_plugin_error_names_part(procedure, key, kind, call, expected):
    with raises_code("plugin.part_failed", kind=kind.kind, name="mine") as caught:
        mixsel.select(ROWS, procedure, k=2, options={key: make_part_class(kind, call)})
    assert caught.type is PartError
    assert caught.value.fields["source"].fields == {"module": "support"}
    assert caught.match(expected)


def list_part_slots():
    """(search, key, kind) for each option of a built-in search that takes a part."""
    searches = [record for record in build_inventory()["parts"] if record["kind"] == "search"]
    return [
        pytest.param(search["name"], key.replace("NAME", "final"), kind, id=search["name"] + key)
        for search in searches
        for key, record in search["options"].items()
        for kind in (Initialiser, Fitter, MergeCriterion, Distance)
        if add_article(kind.kind) in record["type"]
    ]


@pytest.mark.parametrize(("search", "key", "kind"), list_part_slots())
def test_every_search_validates_its_parts(search, key, kind):
    options = {f"search.{key}": make_part_class(kind, return_none)}
    if search == "agglomerative":
        options["search.linkage"] = "average"
    family = "EEE" if key == "refit" else "VVV"
    with raises_code("plugin.part_failed", kind=kind.kind):
        mixsel.select(ROWS[:40], {"search": search, "families": family}, k="1:3", options=options)


def test_property_error_names_part_and_keeps_cause():
    grouping = make_part_class(Grouping, return_none, vetoes=property(divide_by_zero))
    with raises_code("plugin.part_failed", kind="grouping") as caught:
        mixsel.select(ROWS, "em", k=2, options={"grouping": grouping})
    assert caught.value.fields["method"].fields == {"name": "vetoes"}
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_innermost_part_is_named():
    def call_fitter(self, data, ctx):
        return make_part_class(Fitter, divide_by_zero)()(data, None, ctx)

    with raises_code("plugin.part_failed", kind="fitter"):
        mixsel.select(ROWS, {"search": make_part_class(Search, call_fitter)})


def test_reader_error_names_part(fresh_registry):
    mixsel.register(make_part_class(Reader, can_read=divide_by_zero, read_columns=return_none))
    with raises_code("plugin.part_failed", kind="reader"):
        mixsel.select(ROWS, "em", k=1)


def test_section_error_names_part(fresh_registry):
    mixsel.register(make_part_class(ReportSection, divide_by_zero))
    with raises_code("plugin.part_failed", kind="report section"):
        mixsel.select(ROWS, "em", k=1).report()


@pytest.mark.parametrize("flaw", ["density", "parameters", "singular"])
def test_numerical_family_failure_fails_one_candidate(flaw):
    result = mixsel.select(ROWS, "em", k="1:3", options={"families": UnitNormal(flaw)})
    assert [step.ok for step in result.path] == [True, True, False]
    reason = result.path[2].reason
    assert (reason.code, reason.fields["name"]) == ("plugin.candidate_failed", "unit-normal")


def run_em_step(self, data, mixture, ctx, free=None):
    family = mixture.family
    _, sizes, statistics = family.expect(mixture, data.rows())
    fitted = family.maximise(mixture, sizes, statistics, data)
    return Step(
        mixture=fitted,
        log_likelihood=family.log_likelihood(fitted, data.rows()),
        n_parameters=family.n_parameters(fitted.k, data.d),
    )


@pytest.mark.parametrize("fitter", ["em", make_part_class(Fitter, run_em_step)])
@pytest.mark.parametrize("method", ["expect", "outliers", "n_parameters"])
def test_invalid_return_value_names_family(method, fitter):
    family = frozen(type("Invalid", (UnitNormal,), {method: return_none}))
    with raises_code("plugin.part_failed", kind="family") as caught:
        mixsel.select(ROWS, "em", k=2, options={"families": family, "search.fitter": fitter})
    assert caught.value.fields["method"].fields == {"name": method}


def test_singular_family_gives_failed_step_from_plugin_fitter():
    fixture = Scene.of(UnitNormal("singular"))
    fitter = guard_part(make_part_class(Fitter, run_em_step)())
    step = fitter(fixture.data, fixture.mixture, fixture.context())
    assert step.reason.code == "plugin.candidate_failed"


def test_default_summaries_skip_text_and_ragged_values():
    def describe(self, mixture, preparation):
        return {**mixture.parameters, "names": ["a", "b"], "ragged": [[1.0], [1.0, 2.0]]}

    family = frozen(type("Described", (UnitNormal,), {"describe": describe}))
    result = mixsel.select(ROWS, "em", k=2, options={"families": family})
    assert [summary.name for summary in result.summaries] == ["centres"]


def test_part_keeps_class_and_identity():
    @frozen
    class Subclass(UnitNormal):
        def n_parameters(self, k, d):
            return k * (d + 1) - 1

    members = dict(vars(Subclass))
    family = mixsel.select(ROWS, "em", k=2, options={"families": Subclass}).selected.mixture.family
    assert {"__annotations__": {}, **vars(Subclass)} == {"__annotations__": {}, **members}
    assert type(family) is Subclass
    assert family == Subclass()


def test_guarded_method_pickles():
    assert pickle.loads(pickle.dumps(guard_part(UnitNormal()).n_parameters))(2, 3) == 7


def test_built_in_part_is_not_proxied():
    fitter = EM()
    assert guard_part(fitter) is fitter


@pytest.mark.parametrize("error", [KeyError("no part is running"), MixselError("deliberate")])
def test_unrelated_error_propagates(error):
    with pytest.raises(type(error)) as caught, attribute_part_errors():
        raise error
    assert caught.value is error
