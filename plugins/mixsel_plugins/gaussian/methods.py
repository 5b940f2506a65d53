"""A normal or t mixture in the methods paragraph."""

from mixsel.plugin import Reference, Statement
from mixsel_plugins.gaussian.structures import Structure

# fmt: off
CELEUX_1995 = Reference(
    ("Celeux, G.", "Govaert, G."), 1995, "Gaussian parsimonious clustering models",
    "Pattern Recognition", "28(5)", "781-793",
)
PEEL_2000 = Reference(
    ("Peel, D.", "McLachlan, G. J."), 2000, "Robust mixture modelling using the t distribution",
    "Statistics and Computing", "10(4)", "339-348",
)
# fmt: on

_CONSTRAINTS = {"E": "equal", "V": "varying"}


def describe_family(label: str, structure: Structure, d: int, noise: bool) -> Statement:
    """What the family code `label` means in d dimensions."""
    volume = _CONSTRAINTS[structure.volume]
    if d == 1:
        covariances = f"{volume} variances"
    elif structure.shape == "I":
        covariances = f"spherical covariances of {volume} volume"
    elif structure.diagonal:
        shape = _CONSTRAINTS[structure.shape]
        covariances = f"diagonal covariances of {volume} volume and {shape} shape"
    else:
        shape = _CONSTRAINTS[structure.shape]
        orientation = _CONSTRAINTS[structure.orientation]
        covariances = f"covariances of {volume} volume, {shape} shape and {orientation} orientation"
    is_student = label.startswith("t-")
    text = (
        f"{label} denotes {'Student t' if is_student else 'normal'} components with {covariances}"
    )
    if noise:
        text += ", and a uniform component for noise"
    references = (CELEUX_1995, PEEL_2000) if is_student else (CELEUX_1995,)
    return Statement("result", f"The family {text}.", references)
