"""The colour and marker of each cluster, which are the same in every output."""

COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00",
    "#884422", "#99bb66", "#9988ff", "#774466",
)  # fmt: skip
"""Six Okabe-Ito colours, then four that maximise the distance from their predecessors under
protanopia, deuteranopia and tritanopia. All are visible on light and dark backgrounds."""

MARKERS = "os^Dv<P"
"""7 is coprime to the number of colours, so 70 clusters have distinct (colour, marker) pairs."""

GREY = "#8a8a8a"


def colour(cluster: int) -> str:
    """The colour of `cluster`, as "#rrggbb"."""
    return COLOURS[cluster % len(COLOURS)]


def get_marker(cluster: int) -> str:
    """The matplotlib marker of `cluster`."""
    return MARKERS[cluster % len(MARKERS)]
