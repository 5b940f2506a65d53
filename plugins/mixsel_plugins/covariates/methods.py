"""The sentences and references for the methods paragraph."""

from collections.abc import Iterator, Mapping
from typing import Any

from mixsel.messages import join_names
from mixsel.plugin import Reference, Statement

VERMUNT = Reference(
    ("Vermunt, J. K.",),
    2010,
    "Latent class modeling with covariates: Two improved three-step approaches",
    "Political Analysis",
    "18(4)",
    "450-469",
)
BAKK_VERMUNT = Reference(
    ("Bakk, Z.", "Vermunt, J. K."),
    2016,
    "Robustness of stepwise latent class modeling with continuous distal outcomes",
    "Structural Equation Modeling",
    "23(1)",
    "20-31",
)
BAKK_OBERSKI_VERMUNT = Reference(
    ("Bakk, Z.", "Oberski, D. L.", "Vermunt, J. K."),
    2014,
    "Relating latent class assignments to external variables: Standard errors for correct "
    "inference",
    "Political Analysis",
    "22(4)",
    "520-540",
)
DAYTON_MACREADY = Reference(
    ("Dayton, C. M.", "Macready, G. B."),
    1988,
    "Concomitant-variable latent-class models",
    "Journal of the American Statistical Association",
    "83(401)",
    "173-178",
)
_ESTIMATE_NAMES = {
    "parameter_errors": "model's parameters",
    "covariate_effects": "covariate effects",
    "outcome_means": "outcome means",
}


def iter_statements(analysis: Mapping[str, Any]) -> Iterator[Statement]:
    """What the output of `StructuralModel` shows to have been done."""
    if classes := analysis.get("known_classes"):
        labels = [row["label"] for row in classes if row["label"] is not None]
        row_count = sum(row["labelled_rows"] for row in classes)
        yield Statement(
            "model",
            f"The {row_count:,} rows with a known class ({join_names(labels, 8)}) were constrained "
            "to it, and the classes of the other rows were inferred.",
        )
    if fixed := analysis.get("fixed"):
        yield Statement("model", f"The {join_names(fixed)} were fixed at their starting values.")
    if analysis.get("covariate_effects"):
        yield _describe_covariates(analysis)
    if analysis.get("outcome_means"):
        names = join_names(analysis["outcomes"], 8)
        if analysis["is_corrected"]:
            text = f"We estimated {names} in each cluster by the BCH method."
            yield Statement("inference", text, (BAKK_VERMUNT,))
        else:
            yield Statement("inference", f"We compared {names} between the assigned clusters.")
    if estimates := [name for key, name in _ESTIMATE_NAMES.items() if analysis.get(key)]:
        subject = f"Standard errors of the {join_names(estimates)}"
        yield Statement("inference", f"{describe_errors(analysis['design'], subject)}.")
    is_three_step = analysis.get("covariate_method") == "three-step"
    is_stepwise = analysis.get("outcome_tests") or (is_three_step and analysis["covariate_effects"])
    if is_stepwise and analysis["has_fit_uncertainty"]:
        text = "They include the uncertainty of the class model."
        yield Statement("inference", text, (BAKK_OBERSKI_VERMUNT,))
    tests = [*analysis.get("covariate_tests", ()), *analysis.get("outcome_tests", ())]
    if any(test["statistic"] is not None for test in tests):
        yield Statement("inference", "Wald tests were not adjusted for multiple comparisons.")
    for note in analysis.get("notes", ()):
        if note["code"] in ("covariates.missing_covariates", "covariates.missing_outcome"):
            fields = note["fields"]
            columns = join_names(fields.get("columns") or [fields["column"]], 6)
            rows = "1 row" if fields["count"] == 1 else f"{fields['count']:,} rows"
            yield Statement("inference", f"The analysis of {columns} omitted {rows} with no value.")


def describe_errors(design: Mapping[str, Any], subject: str = "Standard errors") -> str:
    """How standard errors were computed, without a full stop."""
    features = ["the sampling weights"] if design["has_sampling_weights"] else []
    if design["strata"]:
        features.append(f"{design['stratum_count']:,} strata ({design['strata']})")
    if design["psu"]:
        features.append(f"{design['unit_count']:,} primary sampling units ({design['psu']})")
    if not features:
        return f"{subject} are robust (sandwich) estimates"
    return (
        f"{subject} are design-based, by Taylor linearisation with {join_names(features)}, "
        f"on {design['degrees_of_freedom']:,} degrees of freedom"
    )


def _describe_covariates(analysis: Mapping[str, Any]) -> Statement:
    names = join_names([row["covariate"] for row in analysis["covariate_tests"]], 12)
    names = names or "a constant"
    text = f"We regressed cluster membership on {names} by multinomial logistic regression"
    if analysis["covariate_method"] == "one-step":
        return Statement("model", f"{text}, jointly with the class model.", (DAYTON_MACREADY,))
    if not analysis["is_corrected"]:
        return Statement("inference", f"{text} of the assigned clusters.")
    text += ", with the bias-adjusted three-step method and modal assignment."
    return Statement("inference", text, (VERMUNT,))
