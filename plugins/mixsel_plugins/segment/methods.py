"""A segmentation in the methods paragraph."""

from collections.abc import Iterator

from mixsel.engine.clustering import Clustering
from mixsel.messages import join_names
from mixsel.model.keys import TAKEN_FROM
from mixsel.plugin import Reference, Statement
from mixsel.report.formatting import format_count, format_criterion_name, format_percent
from mixsel.report.methods import describe_projection
from mixsel.report.references import HENNIG_2007
from mixsel_plugins.segment.answer import (
    is_most_stable,
    list_by_cluster,
    list_compared_steps,
    list_natural_groups,
)
from mixsel_plugins.segment.distance import MAX_DEVIATIONS, NOMINAL_VARIANCE, MixedDistance
from mixsel_plugins.segment.gaps import MIN_DIP, MIN_DIP_Z
from mixsel_plugins.segment.min_size import get_min_share
from mixsel_plugins.segment.search import SEGMENTS, STABILITY, Instability

# fmt: off
DOLNICAR_2010 = Reference(
    ("Dolnicar, S.", "Leisch, F."), 2010,
    "Evaluation of structure and reproducibility of cluster solutions using the bootstrap",
    "Marketing Letters", "21(1)", "83-101",
)
HUBERT_1985 = Reference(
    ("Hubert, L.", "Arabie, P."), 1985, "Comparing partitions",
    "Journal of Classification", "2(1)", "193-218",
)
LLOYD_1982 = Reference(
    ("Lloyd, S. P.",), 1982, "Least squares quantization in PCM",
    "IEEE Transactions on Information Theory", "28(2)", "129-137",
)
# fmt: on


def iter_statements(result: Clustering) -> Iterator[Statement]:
    """They replace the general statements, which describe a choice by likelihood."""
    record = result.extras[SEGMENTS]
    yield Statement("preprocessing", " ".join(_describe_features(result)), replaces=True)
    starts = format_count(result.procedure["search"]["starts"], "start")
    text = f"Segments were formed by k-means from {starts}"
    if record["fitted_rows"]:
        text += f", on a random sample of {record['fitted_rows']:,} distinct rows"
    if minimum := get_min_share(result.procedure["preprocessors"]):
        text += f", with every segment constrained to at least {100 * minimum:g}% of all rows"
    yield Statement("model", text, (LLOYD_1982,), replaces=True)
    ks = join_names(step.n_components for step in list_compared_steps(result))
    text = (
        f"For k = {ks}, we repeated this on {record['resamples']} bootstrap resamples of "
        f"{record['rows']:,} rows, and measured stability by the mean adjusted Rand index"
    )
    yield Statement("search", text, (DOLNICAR_2010, HUBERT_1985), replaces=True)
    yield Statement("choice", _describe_choice(result), replaces=True)
    sizes = result.partition.sizes
    shares = join_names(format_percent(size / sum(sizes)) for size in sizes)
    jaccards = list_by_cluster(result, "jaccard")
    text = (
        f"The segments held {shares} of the {'total weight' if result.is_weighted else 'rows'}. "
        f"Stability was {result.selected.details[STABILITY]:.2f}, and the segments' mean Jaccard "
        f"indices ranged from {min(jaccards):.2f} to {max(jaccards):.2f}"
    )
    yield Statement("result", text, (HENNIG_2007,), replaces=True)
    yield Statement("assessment", _describe_gaps(result), replaces=True)


def _describe_features(result: Clustering) -> Iterator[str]:
    preparation = result.data.preparation
    types = {column.type for column in preparation.schema}
    if transforms := preparation.transforms:
        clauses = (f"{name} ({transform.label})" for name, transform in transforms.items())
        sentence = f"We transformed {join_names(clauses, 12)}"
        if any(transform.form == "asinh" for transform in transforms.values()):
            sentence += ", where asinh:c is asinh(x/c)"
        yield f"{sentence}."
    yield from describe_projection(result)
    if types != {"nominal"}:
        verb = "standardised and " if result.procedure["scale"] == "standard" else ""
        subject = "Numeric and ordinal" if "ordinal" in types else "Numeric"
        yield (
            f"{subject} variables were {verb}winsorised at {MAX_DEVIATIONS:g} standard deviations "
            "from the median. Ties lowered a variable's weight, to at least a half."
        )
    distance = result.selected.rule and result.selected.rule.distance
    assert isinstance(distance, MixedDistance)
    if inflated := [preparation.columns[a.column] for a in distance.amounts if a.floor is not None]:
        yield (
            f"Each zero-inflated variable ({join_names(inflated, 12)}) was divided into an "
            "indicator of zero and its positive amount."
        )
    if "nominal" in types:
        yield (
            "Each nominal variable was coded as indicators with a total variance of at most "
            f"{NOMINAL_VARIANCE:g}."
        )
    if result.data.uses_incomplete and (count := result.data.incomplete_rows):
        yield f"For {format_count(count, 'incomplete row')}, distances used the observed variables."


def _describe_choice(result: Clustering) -> str:
    k = result.n_clusters
    if TAKEN_FROM in result.extras or len(list_compared_steps(result)) == 1:
        return f"The number of segments, {k}, was set by the analyst."
    if result.criterion != Instability.name:
        return f"We selected k = {k}, with the lowest {format_criterion_name(result.criterion)}."
    if is_most_stable(result, result.selected):
        return f"We selected the most stable solution, k = {k}."
    return f"We selected k = {k}, which matched the natural groups better than the more stable k."


def _describe_gaps(result: Clustering) -> str:
    group_count = len(list_natural_groups(result))
    rule = (
        "Two segments were taken to be naturally distinct if the density between their centres "
        f"fell by at least {MIN_DIP:.0%} and {MIN_DIP_Z:g} standard errors."
    )
    if group_count == 1:
        return f"{rule} This found no natural groups, so the segments are constructed."
    if group_count == result.n_clusters:
        return f"{rule} All segments were distinct."
    return f"{rule} The segments formed {group_count} natural groups."
