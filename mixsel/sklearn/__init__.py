"""scikit-learn estimators for `select` and `classify`."""

from mixsel.errors import Note

try:
    from mixsel.sklearn.classifier import DiscriminantClassifier
    from mixsel.sklearn.selector import MixtureSelector
except ImportError as error:
    if not (error.name or "").startswith("sklearn"):
        raise
    raise ImportError(Note("sklearn.not_installed")) from error

__all__ = ["DiscriminantClassifier", "MixtureSelector"]
