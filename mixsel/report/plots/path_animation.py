"""The path as SVG: the rows once, and a frame of ellipses or density curves for each k."""

from collections.abc import Sequence
from html import escape
from itertools import accumulate

import numpy as np
from attrs import frozen

from mixsel.engine.clustering import Clustering
from mixsel.model import Array, Mixture, Naming, Selection, Step
from mixsel.report.formatting import (
    escape_control_codes,
    format_count,
    format_criterion_name,
    truncate_text,
)
from mixsel.report.palette import COLOURS, GREY, colour
from mixsel.report.plots.projection import (
    ProjectedData,
    can_project,
    compute_ellipses,
    project_data,
)
from mixsel.report.plots.style import MAX_NAME_WIDTH
from mixsel.report.stages import (
    Stage,
    compute_score_gaps,
    find_selected_position,
    is_chain,
    is_descent,
    list_best_stages,
    track_components,
)

MAX_POINTS = 1500
MAX_COMPONENTS = 3000
"""The limit for all frames together."""
MAX_NUMBERED_COMPONENTS = 30


@frozen
class Viewport:
    """The plot area within an SVG element, in pixels."""

    left: int
    top: int
    width: int
    height: int

    def to_pixels(self, fractions: Array) -> Array:
        """Convert `fractions` (n, 2) of the area, measured from its lower left corner."""
        corner = np.array([self.left, self.top + self.height])
        return np.asarray(corner + fractions * [self.width, -self.height])


_SCATTER = Viewport(64, 8, 568, 376)
_CURVE = Viewport(8, 16, 284, 130)


def render_scatter_svg(result: Clustering) -> str:
    """The selected model over the rows."""
    data = project_data(result, MAX_POINTS // 2)
    model = _render_model(data, result.selected, result.partition.clusters, result.naming)
    return _render_plot(data, model, data.clusters)


def render_path_animation(result: Clustering) -> str:
    """The HTML section with the slider, or "". Without scripts it shows the selected Step."""
    stages = _limit_stages(track_components(result), result.n_components)
    if len(stages) < 2 or not can_project(result):
        return ""
    if not is_chain(list_best_stages(result)) or is_descent(stages):
        stages.reverse()
    data = project_data(result, MAX_POINTS)
    selected = find_selected_position(result, stages)
    labels = [data.sample.assign_labels(stage.step, stage.ids) for stage in stages]
    frames = captions = ""
    for i, stage in enumerate(stages):
        hidden = "" if i == selected else " hidden"
        colours = "".join(str(j % len(COLOURS)) for j in labels[i])
        model = _render_model(data, stage.step, stage.ids, stage.naming)
        frames += f'<g class=frame data-k={stage.k} data-rows="{colours}"{hidden}>{model}</g>'
        captions += f"<div class=caption{hidden}>{_render_caption(result, stage)}</div>"
    title = "The descent" if is_descent(stages[::-1]) else "The best model of each k"
    return (
        f"<h2>{title} <small>step by step</small></h2><div id=walk>"
        f"{_render_plot(data, frames, labels[selected])}<div>{_render_curve(result, stages)}"
        f"<input type=range min=0 max={len(stages) - 1} value={selected} autocomplete=off"
        f' aria-label="Step of the path"><div aria-live=polite>{captions}</div></div></div>'
    )


def _limit_stages(stages: list[Stage], k: int) -> list[Stage]:
    """The Stages nearest to `k` that have at most MAX_COMPONENTS components in total."""
    nearest = sorted(stages, key=lambda stage: abs(stage.k - k))
    count = sum(total <= MAX_COMPONENTS for total in accumulate(stage.k for stage in nearest))
    return sorted(nearest[: max(count, 1)], key=lambda stage: stage.k)


def _render_caption(selection: Selection, stage: Stage) -> str:
    step = stage.step
    summary = "Selected model"
    if stage.index != selection.index:
        delta = stage.score - selection.criteria[selection.criterion]
        name = format_criterion_name(selection.criterion)
        summary = f"Δ{name} = {delta:+,.1f} against the selected model"
    if stage.vetoed:
        summary += "; its components are not all distinct"
    entries = {"family": step.family, "log L": f"{step.log_likelihood:.1f}"}
    entries |= {format_criterion_name(name): f"{x:.1f}" for name, x in step.criteria.items()}
    if stage.pair:
        entries |= {"step": stage.describe_origin(), "phase": step.origin.phase}
        if step.origin.measure is not None:
            entries[step.origin.measure_name] = f"{step.origin.measure:.4g}"
    if step.estimated:
        entries["statistics"] = "estimated from a sample"
    items = "".join(f"<dt>{escape(key)}<dd>{escape(text)}" for key, text in entries.items() if text)
    title = format_count(stage.k, "component")
    return escape_control_codes(f"<b>{title}</b><p>{escape(summary)}.</p><dl>{items}</dl>")


def _render_curve(selection: Selection, stages: list[Stage]) -> str:
    """The criterion along the slider, on a log scale above its minimum."""
    heights = np.nan_to_num(compute_score_gaps(stages), nan=1.0)
    points = _CURVE.to_pixels(np.column_stack([np.linspace(0, 1, len(stages)), heights]))
    dots = ""
    for stage, (x, y) in zip(stages, points, strict=True):
        classes = "stop vetoed" if stage.vetoed else "stop"
        if stage.index == selection.index:
            classes = "stop now chosen"
        dots += f'<circle class="{classes}" cx={x:.0f} cy={y:.0f} />'
    name = escape(format_criterion_name(selection.criterion))
    return (
        '<svg class=curve viewBox="0 0 300 172" font-size=12>'
        f'<path d="{_format_polyline(points)}" />{dots}'
        f"<text x=2 y=168>k = {stages[0].k}</text><text x=298 y=168 text-anchor=end>"
        f"{stages[-1].k}</text><text x=150 y=168 text-anchor=middle>{name}, log scale</text></svg>"
    )


def _render_plot(data: ProjectedData, model: str, labels: Array) -> str:
    area = _SCATTER
    bounds = f"x={area.left} y={area.top} width={area.width} height={area.height}"
    view_box = f"{area.left} {area.top} {area.width} {area.height}"
    return (
        '<svg class=scene viewBox="0 0 640 430" font-size=13 text-anchor=middle fill=currentColor'
        f' role=img aria-label="The rows and the model"><svg {bounds} viewBox="{view_box}">'
        f"{_render_rows(data, labels) if data.has_rows else ''}{model}</svg>"
        f"<rect {bounds} fill=none stroke={GREY} opacity=.5 />{_render_axes(data)}</svg>"
    )


def _to_pixels(data: ProjectedData, points: Array) -> Array:
    return _SCATTER.to_pixels((points - data.low) / (data.high - data.low))


def _to_density_pixels(data: ProjectedData, x: Array, density: Array) -> Array:
    fractions = (x - data.low[0]) / (data.high[0] - data.low[0])
    return _SCATTER.to_pixels(np.column_stack([fractions, density / data.density_limit]))


def _render_axes(data: ProjectedData) -> str:
    texts = ""
    for j, axis in enumerate(data.axes):
        ticks = axis.compute_ticks(data.low[j], data.high[j])
        pixels = _to_pixels(data, axis.to_positions(ticks)[:, None])[:, j]
        template = ("x={:.0f} y=401", "x=58 y={:.0f} dy=4 text-anchor=end")[j]
        for pixel, tick in zip(pixels, ticks, strict=True):
            texts += f"<text {template.format(pixel)} font-size=11>{tick:z,.12g}</text>"
        position = ("x=348 y=424", 'transform="translate(12 196) rotate(-90)"')[j]
        texts += f"<text {position}>{escape(truncate_text(axis.label, 56))}</text>"
    return f"<g opacity=.75>{texts}</g>"


def _render_rows(data: ProjectedData, labels: Array) -> str:
    if data.is_univariate:
        edges, proportions = data.compute_histogram(60)
        density = np.pad(proportions.sum(axis=1).repeat(2), 1) / (edges[1] - edges[0])
        outline = _format_polyline(_to_density_pixels(data, edges.repeat(2), density))
        return f'<path d="{outline}" fill={GREY} opacity=.3 />'
    radius = 3 if len(labels) < 500 else 2
    dots = (
        f"<circle cx={x:.0f} cy={y:.0f} r={radius} fill={colour(j)} />"
        for (x, y), j in zip(_to_pixels(data, data.points), labels, strict=True)
    )
    return f"<g class=rows fill-opacity=.6>{''.join(dots)}</g>"


def _render_model(data: ProjectedData, step: Step, ids: Sequence[int], naming: Naming) -> str:
    """The outline of each component, if the family has moments, and its id."""
    outlines = numbers = ""
    if data.can_draw(step.mixture):
        for path, j in zip(_format_outlines(data, step.mixture), ids, strict=True):
            outlines += f'<path d="{path}" stroke={colour(j)} />'
    if len(ids) <= MAX_NUMBERED_COMPONENTS:
        for j, centre in data.locate_components(step, ids):
            x, y = _to_pixels(data, centre)
            if data.is_univariate:
                y = _SCATTER.top + 14
            name = escape(truncate_text(naming.format_name(j), MAX_NAME_WIDTH))
            numbers += f"<text x={x:.0f} y={y + 5:.0f}>{name}</text>"
    return f"<g fill=none stroke-width=2>{outlines}</g><g class=names font-weight=700>{numbers}</g>"


def _format_outlines(data: ProjectedData, mixture: Mixture) -> list[str]:
    """The SVG path of each component's ellipse or, on one axis, its density curve."""
    if data.is_univariate:
        positions, densities = data.compute_densities(mixture, _SCATTER.width)
        curves = [_to_density_pixels(data, positions, density) for density in densities.T]
        curves = [curve[curve[:, 1] < curve[:, 1].max() - 0.2] for curve in curves]  # no flat tails
        return [_format_polyline(curve[:: 1 + len(curve) // 40]) for curve in curves]
    centres, shapes = compute_ellipses(data.axes, mixture)
    scale = np.array([_SCATTER.width, -_SCATTER.height]) / (data.high - data.low)
    return list(map(_format_ellipse, _to_pixels(data, centres), shapes * scale * scale[:, None]))


def _format_ellipse(centre: Array, shape: Array) -> str:
    """Two half arcs between the ends of the major axis."""
    values, vectors = np.linalg.eigh(shape)
    minor, major = np.sqrt(values.clip(0.01))
    x, y = major * vectors[:, 1]
    arc = f"a{major - 0.1:.1f} {minor:.1f} {np.degrees(np.arctan2(y, x)):.0f} 0 0"
    start = f"M{centre[0] - x:.1f} {centre[1] - y:.1f}"
    return f"{start}{arc} {2 * x:.1f} {2 * y:.1f}{arc} {-2 * x:.1f} {-2 * y:.1f}"


def _format_polyline(points: Array) -> str:
    return "M" + " ".join(f"{x:.0f} {y:.0f}" for x, y in points) if len(points) else ""
