"""Any initialiser with any fitter, merge criterion, distance, criterion, grouping and family
runs, or is rejected during configuration. The cases cover every pair of choices."""

from itertools import combinations

import numpy as np
import pytest

import mixsel
from mixsel.config.inventory import build_inventory
from mixsel.config.procedures import resolve_procedure
from mixsel.plugin.catalogue import add_article
from support import make_blobs

PARTS = [part for part in build_inventory()["parts"] if part["package"] == "mixsel"]
ROWS = make_blobs(k=2, n=40)[0] + 20
# Of the 28 elliptical families: one with free components, one with shared parameters, and a t.
FAMILIES = ["VVV", "EEI", "t-VVV", "gamma"]
FIXED_START = {"use": "given", "means": ROWS[:3]}
KINDS = ("initialiser", "fitter", "merge criterion", "distance")


def list_part_names(kind):
    return [part["name"] for part in PARTS if part["kind"] == kind]


def iter_covering_array(factors):
    """A greedy covering array: every pair of factor values occurs in some row."""
    rng = np.random.default_rng(0)
    keys = list(factors)
    uncovered = {
        ((a, x), (b, y)) for a, b in combinations(keys, 2) for x in factors[a] for y in factors[b]
    }
    while uncovered:
        candidates = [
            {key: str(rng.choice(factors[key])) for key in keys} | dict(min(uncovered))
            for _ in range(30)
        ]
        row = max(
            candidates, key=lambda row: len(uncovered.intersection(combinations(row.items(), 2)))
        )
        uncovered -= set(combinations(row.items(), 2))
        yield row


def find_part_keys(search):
    """The search's keys that take each kind of part: the first, if there are several."""
    keys = {}
    for key, option in search["options"].items():
        for kind in KINDS:
            if add_article(kind) in option["type"]:
                keys.setdefault(kind, f"search.{key.replace('NAME', 'final')}")
    return keys


def iter_cases():
    searches = {part["name"]: find_part_keys(part) for part in PARTS if part["kind"] == "search"}
    for search, keys in searches.items():
        factors = {key: list_part_names(kind) for kind, key in keys.items()}
        factors["families"] = FAMILIES
        for row in (
            iter_covering_array(factors) if keys else ({"families": name} for name in FAMILIES)
        ):
            yield {"search": search, **row}
    for distance in list_part_names("distance"):
        for family in FAMILIES:
            fitter = {"use": "kmeans", "distance": distance}
            yield {"search": "sweep", "search.fitter": fitter, "families": family}
    selectors = {kind: list_part_names(kind) for kind in ("criterion", "grouping")}
    yield from iter_covering_array(
        {"search": ["sweep", "descent", "mst"], **selectors, "families": FAMILIES}
    )


@pytest.mark.parametrize(
    "options", [*iter_cases()], ids=lambda row: "-".join(map(str, row.values()))
)
def test_combination_runs_or_fails_validation(options):
    options = {key: FIXED_START if value == "given" else value for key, value in options.items()}
    try:
        procedure = resolve_procedure({}, options)
    except mixsel.MixselError as error:
        message = str(error)
        assert any(str(choice) in message for choice in options.values())
        return
    result = mixsel.select(ROWS, procedure, k="1:3", threads=1)
    assert np.isfinite(result.log_likelihood)
    assert set(result.labels) <= set(range(result.n_clusters))
