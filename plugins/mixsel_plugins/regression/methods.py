"""A regression's statements for the methods paragraph."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from mixsel.plugin import Reference, Statement
from mixsel.report.formatting import format_count

DESARBO_1988 = Reference(
    ("DeSarbo, W. S.", "Cron, W. L."),
    1988,
    "A maximum likelihood methodology for clusterwise linear regression",
    "Journal of Classification",
    "5(2)",
    "249-282",
)
WEDEL_1995 = Reference(
    ("Wedel, M.", "DeSarbo, W. S."),
    1995,
    "A mixture likelihood approach for generalized linear models",
    "Journal of Classification",
    "12(1)",
    "21-55",
)
NAGIN_1999 = Reference(
    ("Nagin, D. S.",),
    1999,
    "Analyzing developmental trajectories: A semiparametric, group-based approach",
    "Psychological Methods",
    "4(2)",
    "139-157",
)
VERBEKE_1996 = Reference(
    ("Verbeke, G.", "Lesaffre, E."),
    1996,
    "A linear mixed-effects model with heterogeneity in the random-effects population",
    "Journal of the American Statistical Association",
    "91(433)",
    "217-221",
)
MENG_1991 = Reference(
    ("Meng, X.-L.", "Rubin, D. B."),
    1991,
    "Using EM to obtain asymptotic variance-covariance matrices: The SEM algorithm",
    "Journal of the American Statistical Association",
    "86(416)",
    "899-909",
)
_MODELS = {"gaussian": "linear", "poisson": "Poisson (log link)", "binomial": "logistic"}


def iter_statements(result: Any, family: Any) -> Iterator[Statement]:
    """`family` is the selected `Regression`."""
    data = result.data
    rows = format_count(data.rows_used, "observation")
    if family.subject:
        rows += f" of {format_count(data.subject_count, 'subject')} ({family.subject})"
    text = (
        f"We analysed {rows} with mixsel {version('mixsel')}, using its procedure "
        f"“{result.procedure['name']}” with seed {result.seed}."
    )
    if count := data.rows - data.rows_used:
        reason = (
            "missing values" if count == data.incomplete_rows else "missing values or no weight"
        )
        text += f" We excluded {format_count(count, 'further row')} with {reason}."
    yield Statement("data", text, replaces=True)
    yield Statement("preprocessing", "All estimates are in the original units.", replaces=True)
    yield _describe_model(family)
    if family.response_family == "gaussian":
        subject = "All variance parameters" if family.effect_count else "The residual variances"
        verb = "were equal across" if family.variances == "equal" else "could differ between"
        yield Statement("model", f"{subject} {verb} components.")
    if family.subject:
        text = "A subject's rows shared one component, and sizes and criteria count subjects."
        yield Statement("model", text)
    search = result.procedure["search"]
    if isinstance(search, dict) and "starts" in search:
        yield Statement(
            "search",
            f"Models were fitted by maximum likelihood with EM, from {search['starts']} starts for "
            "each k above 1; maxima with a degenerate component were rejected.",
        )
    analysis = result.get_analysis("coefficient-errors")
    if analysis and not analysis["is_design_based"]:
        text = "Standard errors of the regression coefficients are from the observed information."
        yield Statement("inference", text, (MENG_1991,))


def _describe_model(family: Any) -> Statement:
    regressions = f"{_MODELS[family.response_family]} regressions, {family.formula}"
    if family.effect_count:
        effects = "a normal random intercept"
        if family.effect_count > 1:
            effects = f"a correlated normal random intercept and slope on {family.design.time}"
        text = f"The model was a growth mixture of {regressions}, with {effects}."
        return Statement("model", text, (VERBEKE_1996,))
    if family.name == "LCGA":
        text = f"The model was a latent class growth analysis with {regressions}."
        return Statement("model", text, (NAGIN_1999,))
    reference = DESARBO_1988 if family.response_family == "gaussian" else WEDEL_1995
    return Statement("model", f"The model was a finite mixture of {regressions}.", (reference,))
