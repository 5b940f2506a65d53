"""Figures of a result. matplotlib is imported on first use."""

from mixsel.report.plots.figures import plot, write_plot

__all__ = ["plot", "write_plot"]
