"""k-means, its starts and its distances."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Criterion, Distance, Fitter, Initialiser, hookimpl
from mixsel_plugins.kmeans.criterion import PooledBIC, PooledHQ
from mixsel_plugins.kmeans.distances import Euclidean, Mahalanobis, Manhattan
from mixsel_plugins.kmeans.fitter import KMeans
from mixsel_plugins.kmeans.starts import KMeansStart, PlusPlusStart, RandomStart

MIXSEL_API = 1

MESSAGES_PATH = Path(__file__).with_name("messages.toml")
register_messages("kmeans", MESSAGES_PATH)

__all__ = [
    "Euclidean", "KMeans", "KMeansStart", "Mahalanobis", "Manhattan", "PlusPlusStart", "PooledBIC",
    "RandomStart",
]  # fmt: skip


@hookimpl
def mixsel_initialisers() -> list[Initialiser]:
    return [KMeansStart(), PlusPlusStart(), RandomStart()]


@hookimpl
def mixsel_fitters() -> list[Fitter]:
    return [KMeans()]


@hookimpl
def mixsel_distances() -> list[Distance]:
    return [Euclidean(), Mahalanobis(), Manhattan()]


@hookimpl
def mixsel_criteria() -> list[Criterion]:
    return [PooledBIC(), PooledHQ()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return sorted(set(Path(__file__).parent.glob("*.toml")) - {MESSAGES_PATH})
