"""The report that `mixsel fit` prints."""

from rich.console import Console

from mixsel.engine.clustering import Clustering
from mixsel.report.renderers.terminal import DEFAULT_WIDTH, print_document, render_text
from mixsel.report.sections.assembly import build_report

MAX_WIDTH = 100
MAX_DETAILED_WIDTH = 120


def print_report(result: Clustering, console: Console, everything: bool = False) -> None:
    """Print the report. With `everything`, it has every step, cluster and column."""
    max_width = MAX_DETAILED_WIDTH if everything else MAX_WIDTH
    print_document(build_report(result, everything), console, max_width)


def as_text(result: Clustering, everything: bool = False, width: int = DEFAULT_WIDTH) -> str:
    """The report as plain text."""
    max_width = MAX_DETAILED_WIDTH if everything else MAX_WIDTH
    return render_text(build_report(result, everything), min(width, max_width))
