"""Third-party preprocessors, column schemas and auxiliary columns, through a whole run."""

import numpy as np
import pytest
from attrs import evolve, frozen
from sklearn.decomposition import PCA

import mixsel
from mixsel.config.procedures import resolve_procedure
from mixsel.model import ColumnSchema, Projection, Table
from mixsel.plugin import Preprocessed, Preprocessor
from mixsel.preprocessing.pipeline import prepare_dataset
from support import make_blobs, raises_code

ROWS, LABELS = make_blobs(3, 6, 300)


@frozen
class PrincipalComponents(Preprocessor):
    name = "pca"

    def __call__(self, pilot, preparation):
        if preparation.projection:
            return Preprocessed(preparation)
        offset = np.average(pilot.values, axis=0, weights=pilot.weights)
        axes = np.linalg.svd(pilot.values - offset, full_matrices=False)[2][:2].T
        projection = Projection(columns=("pc1", "pc2"), offset=offset, matrix=axes)
        return Preprocessed(preparation, projection=projection)


@frozen
class ExcludeFirst(Preprocessor):
    name = "exclude-first"

    def __call__(self, pilot, preparation):
        return Preprocessed(
            preparation, excluded={"x1": "unreliable"} if "x1" in preparation.columns else {}
        )


def select_with(preprocessor, rows, **keywords):
    options = {"preprocessors": [preprocessor, "scaling"]}
    return mixsel.select(rows, "em", k=3, options=options, **keywords)


@pytest.mark.parametrize("stream", [False, True])
def test_projection_is_saved_and_applied_to_new_rows(stream, tmp_path):
    result = select_with(PrincipalComponents(), np.exp(ROWS), transform="log", stream=stream)
    expected = mixsel.select(PCA(2).fit_transform(ROWS), "em", k=3)
    assert result.columns == ("pc1", "pc2")
    assert result.log_likelihood == pytest.approx(expected.log_likelihood)
    result.save(tmp_path / "fit.json")
    labels = mixsel.load(tmp_path / "fit.json").predict(np.exp(ROWS))
    np.testing.assert_array_equal(labels, result.labels)
    assert len(set(zip(labels, LABELS, strict=True))) == 3
    assert "pc1" in result.report()


def test_excluded_column_is_reported_and_not_fitted():
    result = select_with(ExcludeFirst(), ROWS)
    assert result.data.set_aside == {"x1": "unreliable"}
    assert result.log_likelihood == mixsel.select(ROWS[:, 1:], "em", k=3).log_likelihood


def test_declared_type_must_suit_family():
    table = Table(values=ROWS[:, :2], columns=("a", "b"))
    table = evolve(table, schema=(ColumnSchema(name="b", type="nominal"),))
    with raises_code("model.unsupported_column_type", column="b", type="nominal"):
        mixsel.select(table, "em")


def test_auxiliary_values_stay_with_their_rows():
    values = np.repeat(ROWS[:, :2], 2, axis=0)
    values[::9, 0] = np.nan
    age = np.arange(600.0) // 3
    table = Table(values=values, columns=("a", "b"), auxiliary={"age": age})
    data = prepare_dataset(table, resolve_procedure("em")).data
    block = data.rows()
    np.testing.assert_array_equal(block.auxiliary["age"][data.positions], age)
    np.testing.assert_allclose(data.preparation.restore(block.rows[data.positions]), values)
    sample = data.sample(50).rows()
    pairs = set(zip(block.rows[:, 1], block.auxiliary["age"], strict=True))
    assert set(zip(sample.rows[:, 1], sample.auxiliary["age"], strict=True)) < pairs


def test_step_callback_receives_every_step():
    steps = []
    result = mixsel.select(ROWS, "em", k="1:4", on_step=steps.append)
    assert [step.mixture for step in steps] == [step.mixture for step in result.path]
