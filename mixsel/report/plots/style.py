"""The style, fonts and file formats of all figures. matplotlib is imported on first use."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from mixsel.errors import Note
from mixsel.io.writers.files import FilePath, check_output, write_atomically
from mixsel.model import Selection
from mixsel.report.formatting import format_percent, truncate_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf")
FOREGROUND = "#222222"
MAX_NAME_WIDTH = 24
"""Of a cluster's name in a figure, in characters."""
OUTSIDE_LEGEND: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "borderaxespad": 0}

_RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.edgecolor": "#666666",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 7),
    "xtick.color": "#666666",
    "ytick.color": "#666666",
    "xtick.labelcolor": FOREGROUND,
    "ytick.labelcolor": FOREGROUND,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,
    "text.usetex": False,
    "savefig.dpi": 200,
    "svg.hashsalt": "mixsel",
}
_JAPANESE_FONTS = (
    "CJK JP", "Sans JP", "Hiragino", "Yu Gothic", "Meiryo", "IPA", "Takao", "MS Gothic",
)  # fmt: skip
"""Preferred, because Chinese and Korean fonts have different glyphs for the same code points."""


@contextmanager
def open_figure(
    width: float, height: float, factory: Callable[..., "Figure"] | None = None
) -> Iterator["Figure"]:
    """Yield a figure of this size in inches, with mixsel's style active. It bypasses pyplot."""
    import matplotlib
    from matplotlib.figure import Figure

    # Outside rc_context, whose exit would revert the settings of a backend that `factory` loads.
    fig = (factory or Figure)(figsize=(width, height), layout="constrained")
    with matplotlib.rc_context(_RC_PARAMS):
        yield fig


def save_figure(fig: "Figure", path: FilePath) -> None:
    """Write `fig` as PNG, SVG or PDF. The bytes are reproducible."""
    file_format = check_output(path, SUFFIXES).suffix.lower()[1:]
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(render_figure(fig, file_format))


def render_figure(
    fig: "Figure", file_format: str, rc_params: dict[Any, Any] | None = None
) -> bytes:
    """`fig` as the bytes of a "png", "svg" or "pdf" file, with no timestamp."""
    import matplotlib
    from matplotlib.text import Text

    for text in fig.findobj(Text):
        if not text.get_text().isascii():
            text.set_fontfamily(_list_font_families(text.get_text()))
    metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_format)
    buffer = io.BytesIO()
    with matplotlib.rc_context(_RC_PARAMS | (rc_params or {})), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `_find_fallback_fonts` warns once
        fig.savefig(buffer, format=file_format, metadata=metadata)
    return buffer.getvalue()


def build_text_properties(*texts: str) -> dict[str, Any]:
    """Text properties that disable math parsing and select fonts with the glyphs of `texts`."""
    return {"parse_math": False, "usetex": False, "fontfamily": _list_font_families("".join(texts))}


def format_legend_label(selection: Selection, cluster: int) -> str:
    """The cluster's name and its share of the rows, for `draw_legend`."""
    sizes = selection.partition.sizes
    name = truncate_text(selection.naming.format_name(cluster), MAX_NAME_WIDTH)
    label = f"{name} ({format_percent(sizes[cluster] / sum(sizes))})"
    return f" {label}" if label.startswith("_") else label  # matplotlib omits a label with "_"


def draw_legend(ax: "Axes", **options: Any) -> None:
    """Draw the legend beside `ax`. Its labels are plain text under any rcParams."""
    for text in ax.legend(**OUTSIDE_LEGEND | options).get_texts():
        text.set(**build_text_properties(text.get_text()))


def set_integer_ticks(ax: "Axes") -> None:
    """Restrict the ticks of the x axis to integers."""
    from matplotlib.ticker import MaxNLocator

    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def _list_font_families(text: str) -> list[str]:
    import matplotlib

    families = list(matplotlib.rcParams["font.family"])
    if text.isascii():
        return families
    return [*families, *_find_fallback_fonts(frozenset(text), *families)]


@cache
def _find_fallback_fonts(characters: frozenset[str], *families: str) -> list[str]:
    """Installed fonts that together cover the `characters` missing from `families`."""
    from matplotlib import font_manager

    def find_missing(required: Iterable[str], font_path: str) -> set[str]:
        font = font_manager.get_font(font_path)
        return {character for character in required if not font.get_char_index(ord(character))}

    def rank_font(name: str) -> tuple[bool, bool, str]:
        return not any(keyword in name for keyword in _JAPANESE_FONTS), "Serif" in name, name

    default_path = font_manager.findfont(font_manager.FontProperties(family=list(families)))
    missing = find_missing(characters - {"\n"}, default_path)
    paths = {font.name: font.fname for font in font_manager.fontManager.ttflist}
    fallbacks = []
    for name in sorted(paths, key=rank_font):
        if missing and "Last Resort" not in name and find_missing(missing, paths[name]) != missing:
            missing = find_missing(missing, paths[name])
            fallbacks.append(name)
    if missing:
        warnings.warn(Note("plots.missing_glyphs"), stacklevel=1)
    return fallbacks
