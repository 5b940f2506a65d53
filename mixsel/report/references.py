"""The references of the core's own statements, and the APA form of a reference."""

from mixsel.plugin import Reference
from mixsel.report.document import Inline, Span

# fmt: off
CRITERION_REFERENCES = {
    "aic": Reference(
        ("Akaike, H.",), 1974, "A new look at the statistical model identification",
        "IEEE Transactions on Automatic Control", "19(6)", "716-723",
    ),
    "aicc": Reference(
        ("Hurvich, C. M.", "Tsai, C.-L."), 1989,
        "Regression and time series model selection in small samples",
        "Biometrika", "76(2)", "297-307",
    ),
    "bic": Reference(
        ("Schwarz, G.",), 1978, "Estimating the dimension of a model",
        "The Annals of Statistics", "6(2)", "461-464",
    ),
    "caic": Reference(
        ("Bozdogan, H.",), 1987,
        "Model selection and Akaike's information criterion (AIC): The general theory and its "
        "analytical extensions",
        "Psychometrika", "52(3)", "345-370",
    ),
    "icl": Reference(
        ("Biernacki, C.", "Celeux, G.", "Govaert, G."), 2000,
        "Assessing a mixture model for clustering with the integrated completed likelihood",
        "IEEE Transactions on Pattern Analysis and Machine Intelligence", "22(7)", "719-725",
    ),
    "sabic": Reference(
        ("Sclove, S. L.",), 1987,
        "Application of model-selection criteria to some problems in multivariate analysis",
        "Psychometrika", "52(3)", "333-343",
    ),
}
EFRON_1993 = Reference(
    ("Efron, B.", "Tibshirani, R. J."), 1993, "An introduction to the bootstrap", "Chapman & Hall"
)
HENNIG_2007 = Reference(
    ("Hennig, C.",), 2007, "Cluster-wise assessment of cluster stability",
    "Computational Statistics & Data Analysis", "52(1)", "258-271",
)
KISH_1965 = Reference(("Kish, L.",), 1965, "Survey sampling", "Wiley")
MCLACHLAN_1987 = Reference(
    ("McLachlan, G. J.",), 1987,
    "On bootstrapping the likelihood ratio test statistic for the number of components in a "
    "normal mixture",
    "Applied Statistics", "36(3)", "318-324",
)
# fmt: on


def format_reference(reference: Reference) -> Inline:
    """The entry of a reference list in APA style."""
    *others, last = reference.authors
    authors = f"{', '.join(others)}, & {last}" if others else last
    opening = f"{authors} ({reference.year}). "
    title = reference.title if reference.title.endswith("?") else f"{reference.title}."
    if not reference.volume:
        return opening, Span(title, "italic"), f" {reference.source}."
    volume, parenthesis, issue = reference.volume.partition("(")
    pages = f", {reference.pages}".replace("-", "\N{EN DASH}") if reference.pages else ""
    journal = Span(f"{reference.source}, {volume}", "italic")
    return f"{opening}{title} ", journal, f"{parenthesis}{issue}{pages}."
