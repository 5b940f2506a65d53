"""Each rule that excludes a column by evidence, with a column that it must keep."""

import numpy as np
import pandas as pd
import pytest

from mixsel.io.tables import read_table

N = 150
rng = np.random.default_rng(2)
GROUPS = rng.integers(3, size=N)
MEASURES = pd.DataFrame(5 * np.eye(3)[GROUPS] + rng.normal(size=(N, 3)), columns=list("abc"))
TRAIT = rng.normal(size=(N, 1))
RATINGS = pd.DataFrame(np.clip(3 + TRAIT + rng.normal(0, 0.6, (N, 4)), 1, 5).round()).add_prefix(
    "q"
)
DATES = pd.to_datetime(np.random.default_rng(3).integers(16e8, 17e8, N), unit="s")


def get_reason(frame, name="v", **reading):
    reason = read_table(frame, **reading).set_aside.get(name)
    return reason and reason.code.removeprefix("exclusion.")


def format_times(seconds):
    return [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" for s in seconds.astype(int)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.sort(rng.choice(10**5, N, replace=False)), "row_order"),
        (np.roll(np.sort(rng.lognormal(13, 1, N).round()), 50), "row_order"),
        (np.cumsum(rng.exponential(size=N)), "row_order"),
        (rng.choice(10**7, N, replace=False), "unrelated"),
        (rng.uniform(44000, 45000, N), "dates"),
        (rng.normal(1.7e12, 1e10, N).round(), "dates"),
        (20240101000000 + rng.integers(28, size=N) * 10**6 + rng.integers(59, size=N), "dates"),
        (format_times(rng.uniform(0, 86400, N)), "dates"),
        (format_times(30000 + 1000 * MEASURES.a), None),
        (rng.choice(6, N, p=[0.5, 0.05, 0.03, 0.02, 0.35, 0.05]) + 1, "low_cardinality"),
        (rng.choice([1, 2, 3, 4, 5], N, p=[0.5, 0.25, 0.12, 0.08, 0.05]), "low_cardinality"),
        (rng.choice([1, 2, 3, 4, 88], N), "low_cardinality"),
        (rng.lognormal(10, 0.5, N).round(), None),
        ((rng.choice([30_000, 90_000], N) + rng.normal(0, 3000, N)).round(), None),
        ((10**6 + 10**5 * MEASURES.a).round(), None),
    ],
    ids=range(15),
)  # fmt: skip
def test_first_column(values, expected):
    assert get_reason(pd.DataFrame({"v": values, **MEASURES})) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (rng.integers(10_000, 100_000, N), "unrelated"),
        (2000 + np.cumsum(rng.integers(1, 20, N)), "row_order"),
        ((44_000 + rng.gamma(2, 150, N)).round(), "dates"),
        (2_459_000 + rng.gamma(2, 90, N), "unrelated"),
        (rng.integers(2019, 2024, N) * 100 + rng.integers(1, 13, N), "dates"),
        (44_000 + 100 * MEASURES.a + rng.normal(0, 50, N), None),
        (rng.normal(45_000, 9000, N).round(), None),
        (rng.normal(101_325, 700, N).round(), None),
        (DATES.strftime("%y%m%d").astype(int), "dates"),
        (DATES.strftime("%d%m%Y").astype(int), "dates"),
        (DATES.strftime("%H%M%S").astype(int), "dates"),
        (rng.permutation(np.r_[1001:1076, 2001:2076]), "sequence"),
        (rng.choice([10, 20, 30, 40, 50], N), "low_cardinality"),
        (rng.normal(60_000, 15_000, N).round(-2), None),
    ],
    ids=range(14),
)
def test_last_column(values, expected):
    assert get_reason(MEASURES.assign(v=values)) == expected


def test_sorting_by_a_measurement_keeps_it():
    frame = pd.DataFrame({"v": (10**5 + 10**4 * MEASURES.a).round(), **MEASURES[["b", "c"]]})
    assert get_reason(frame.sort_values("v")) is None


def test_large_integers_alone_are_data():
    frame = pd.DataFrame(rng.integers(10**6, size=(N, 3)), columns=list("vwx"))
    assert read_table(frame).set_aside == {}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (rng.lognormal(6, 0.7, N).round(), "metadata"),
        (np.minimum(rng.integers(60, 300, N), 100), "metadata"),
        (rng.normal(48, 2, N).round(4), "metadata"),
        (rng.integers(18, 70, N), None),
        (np.exp(6 + TRAIT[:, 0]).round(), None),
    ],
)
@pytest.mark.parametrize("indicators", ["numeric", "typed"])
def test_survey_metadata(values, expected, indicators):
    frame = pd.DataFrame({"sent": pd.date_range("2025", periods=N), "v": values, **RATINGS})
    assert get_reason(frame, indicators=indicators) == expected


@pytest.mark.parametrize("name", ["social_class", "gender", "trust_state", "sense_of_id"])
def test_battery_item_stays_whatever_its_name(name):
    assert get_reason(RATINGS.rename(columns={"q1": name}), name) is None
    assert get_reason(MEASURES.assign(**{name: RATINGS.q1}), name) is not None


@pytest.mark.parametrize("total", [1, 100])
def test_class_probabilities_and_compositions(total):
    scores = np.exp(MEASURES.to_numpy())
    posterior = pd.DataFrame(scores / scores.sum(axis=1, keepdims=True)).add_prefix("z")
    saved = MEASURES.join(total * posterior.round(3)).assign(
        doubt=1 - posterior.max(axis=1), best=posterior.idxmax(axis=1)
    )
    assert read_table(saved, indicators="typed").columns == ("a", "b", "c")
    shares = pd.DataFrame(rng.dirichlet([4, 3, 2], N), columns=["sand", "silt", "clay"])
    assert read_table(MEASURES.join(shares)).set_aside == {}


def test_metadata_beside_measurements_needs_a_progress_column():
    names = ["duration", "latitude", "longitude", "gps_altitude"]
    frame = MEASURES.join(pd.DataFrame(rng.normal(size=(N, 4)), columns=names))
    assert read_table(frame).set_aside == {}
    assert read_table(frame.assign(finished=GROUPS > 0)).columns == ("a", "b", "c")


def test_saved_maximum_probability():
    frame = MEASURES.assign(maxprob=rng.beta(12, 0.4, N))
    assert get_reason(frame, "maxprob") is None
    assert get_reason(frame.assign(predclass=GROUPS), "maxprob") == "earlier_labels"


def test_long_data():
    weeks = np.tile([0, 2, 4, 8, 12], N // 5)
    frame = MEASURES.assign(pen=np.repeat(rng.permutation(N // 5), 5), t=weeks)
    table = read_table(frame)
    assert table.columns == ("a", "b", "c")
    assert [(note.fields["subject"], note.fields["time"]) for note in table.notes] == [("pen", "t")]
    assert read_table(frame.assign(t=rng.permutation(weeks))).notes == ()
    assert read_table(frame, roles={"pen": "subject"}).notes == ()
