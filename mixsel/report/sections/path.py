"""The section on the path: each model's criteria, with a bar for its difference from the best."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from rich.cells import cell_len

from mixsel.messages import join_names
from mixsel.model import Selection
from mixsel.report.document import (
    Bar,
    Block,
    Details,
    Document,
    Heading,
    Inline,
    Responsive,
    Span,
    Table,
)
from mixsel.report.formatting import format_count, format_criterion_name, format_delta_name
from mixsel.report.model_choice import evaluate_model_choice
from mixsel.report.stages import (
    Stage,
    compute_score_gaps,
    find_reversals,
    is_chain,
    list_best_stages,
    list_stages,
    track_components,
)

Columns = dict[str, list[str]]
"""The cells of each column, by header."""

WINDOW_SIZE = 7
"""The number of Steps around the selected one in the brief table."""
MIN_BAR_WIDTH = 12
MAX_BAR_WIDTH = 24


def build_path_section(selection: Selection, detailed: bool) -> Document:
    """The best Step of each k near the selected one or, if `detailed`, every Step in order."""
    return Document([Responsive(partial(_build_blocks, selection, detailed))])


def _build_blocks(selection: Selection, detailed: bool, width: int) -> Iterator[Block]:
    best = list_best_stages(selection)
    chain = {stage.index: stage for stage in track_components(selection)} if is_chain(best) else {}
    if len(best) == 1:  # with one k, the choice is between families
        by_family = list_best_stages(selection, lambda stage: stage.step.family)
        stages = sorted(by_family, key=lambda stage: stage.score)
    elif best[0].index > best[-1].index and any(s.step.origin.kind == "merge" for s in best):
        stages = best[::-1]
    else:
        stages = best
    reversal_indices = find_reversals(best, selection.index) if chain else set()

    def build_table(stages: list[Stage], detailed: bool, hint: str = "") -> Table:
        stages = [chain.get(stage.index, stage) for stage in stages]
        return _build_table(selection, stages, bool(chain), reversal_indices, detailed, hint, width)

    facts = [selection.procedure["name"]]
    if len({step.family for step in selection.path}) == 1:
        facts.append(f"family {selection.family}")
    if len(stages) < len(selection.path) and not detailed:
        facts.append(
            f"best of each {'k' if len(best) > 1 else 'family'} in {len(selection.path)} steps"
        )
    if len(selection.path) > 1:
        facts.append(f"lower {format_criterion_name(selection.criterion)} is better")
    while len(facts) > 1 and cell_len(" · ".join(facts)) > width - 8:
        del facts[-2 if len(facts) > 2 else -1]
    yield Heading("Path", " · ".join(facts))
    if not detailed:
        yield build_table(stages, False, "--all shows every step.")
    elif len(selection.path) <= WINDOW_SIZE:
        yield build_table(list_stages(selection), True)
    else:
        table = build_table(list_stages(selection), True)
        yield Details(f"Every step ({len(selection.path)})", [table], [build_table(stages, False)])


def _build_table(
    selection: Selection,
    all_stages: list[Stage],
    has_chain: bool,
    reversal_indices: set[int],
    detailed: bool,
    hint: str,
    width: int,
) -> Table:
    """`hint` says how to see the other Steps, if any are omitted."""
    indices = range(len(all_stages)) if detailed else _select_rows(selection, all_stages, has_chain)
    stages = [all_stages[i] for i in indices]
    scores = _format_scores(selection, stages)
    origins = _format_chain_origins(stages) if has_chain else _format_origins(stages)
    if any(stage.index in reversal_indices for stage in stages):
        origins[""] = ["reversal" if stage.index in reversal_indices else "" for stage in stages]
    bar_width = _drop_columns(scores, origins, format_criterion_name(selection.criterion), width)
    bars = {}
    if len(stages) > 1:
        name = format_delta_name(selection.criterion)
        header = f"{name} (log scale)" if cell_len(name) + 12 <= bar_width else name
        bars[header] = _build_bars(selection, stages, bar_width)
    columns: dict[str, Sequence[Inline]] = {**scores, **bars, **origins}
    if "" in origins:
        columns[""] = [Span(text, "warning") for text in origins[""]]

    rows: list[Sequence[Inline]] = []
    styles = []
    for i, stage in enumerate(stages):
        if i and indices[i] > indices[i - 1] + 1:
            rows.append(["⋮"])
            styles.append("dim")
        rows.append([cells[i] for cells in columns.values()])
        if stage.index == selection.index:
            styles.append("bold")
        else:
            styles.append("dim" if stage.vetoed or not stage.step.ok else "")

    notes = [*_list_footnotes(selection, stages, "origin" in origins, reversal_indices, detailed)]
    if hint and len(stages) < len(selection.path):
        notes.append(hint)
    left_aligned = {"family", "phase", "origin", *bars}
    alignment = "".join("l" if header in left_aligned else "r" for header in columns)
    note = " ".join(notes)
    return Table([*columns], rows, key_count=0, alignment=alignment, row_styles=styles, note=note)


def _select_rows(selection: Selection, stages: list[Stage], has_chain: bool) -> Sequence[int]:
    """The indices near the selected Step, at both ends, at each new phase and in the answer."""
    count = len(stages)
    selected = next(i for i, stage in enumerate(stages) if stage.index == selection.index)
    start = max(min(selected - WINDOW_SIZE // 2, count - WINDOW_SIZE), 0)
    choice = evaluate_model_choice(selection)
    cited_ks = {stage.k for stage in (choice.next_best, choice.bic_choice) if stage}
    kept = {0, count - 1, *range(start, min(start + WINDOW_SIZE, count))}
    kept -= {i for i in range(1, count - 1) if not (stages[i - 1].step.ok or stages[i].step.ok)}
    kept |= {i for i, stage in enumerate(stages) if stage.k in cited_ks}
    if has_chain:
        phases = [stage.step.origin.phase for stage in stages]
        kept |= {i for i in range(1, count) if phases[i] != phases[i - 1]}
    kept |= {i + 1 for i in kept if i + 2 in kept}  # an ellipsis for one row saves nothing
    return sorted(kept)


def _format_scores(selection: Selection, stages: list[Stage]) -> Columns:
    steps = [stage.step for stage in stages]
    columns = {"k": [f"▸ {s.k}" if s.index == selection.index else str(s.k) for s in stages]}
    if len({step.family for step in selection.path}) > 1:
        columns["family"] = [step.family for step in steps]
    scores = {"log L": [step.log_likelihood for step in steps]}
    for name in ("aic", "bic", selection.criterion):
        if name in selection.criteria:
            scores[format_criterion_name(name)] = [step.criteria[name] for step in steps]
    for header, values in scores.items():
        max_magnitude = max((abs(value) for value in values if math.isfinite(value)), default=0)
        decimals = 0 if max_magnitude >= 1e5 else 1 if max_magnitude >= 10 else 3
        columns[header] = [
            f"{'~' if step.estimated else ''}{value:z.{decimals}f}" if math.isfinite(value) else ""
            for step, value in zip(steps, values, strict=True)
        ]
    return columns


def _format_chain_origins(stages: list[Stage]) -> Columns:
    """The phase, the pair merged or split and its measure, if each Step follows its neighbour."""
    origins = [stage.step.origin for stage in stages]
    kinds = {origin.kind for origin in origins} - {"start"}
    pair_header = "from"
    if len(kinds) == 1 and any(stage.pair for stage in stages):
        pair_header = "merged" if kinds == {"merge"} else "split"
    pairs = []
    for stage, origin in zip(stages, origins, strict=True):
        if stage.pair:
            numbers = (str(j + stage.naming.number_from) for j in stage.pair)
            pairs.append(("+" if origin.kind == "merge" else "|").join(numbers))
        else:
            pairs.append(origin.kind if origin.kind != "start" and pair_header == "from" else "")
    phases = ["", *(origin.phase for origin in origins)]
    measure_names = {origin.measure_name for origin in origins if origin.measure is not None}
    measure_header = (len(measure_names) == 1 and min(measure_names)) or "measure"
    columns = {
        "phase": [phase if phase != previous else "" for previous, phase in pairwise(phases)],
        pair_header: pairs,
        measure_header: [_format_measure(origin.measure, 4) for origin in origins],
    }
    return {header: cells for header, cells in columns.items() if any(cells)}


def _format_origins(stages: list[Stage]) -> Columns:
    """The merge or split that gave each Step, whose parent need not be in the table."""
    origins = [stage.step.origin for stage in stages]
    pairs = [
        "+".join(str(j + stage.naming.number_from) for j in stage.step.origin.components)
        for stage in stages
    ]
    width = max(map(len, pairs))
    cells = []
    for pair, origin in zip(pairs, origins, strict=True):
        merge = f"{pair:>{width}} {_format_measure(origin.measure, 2)}"
        cells.append((f"split {pair}" if origin.kind == "split" else merge).rstrip())
    return {"origin": cells} if any(cells) else {}


def _format_measure(value: float | None, digits: int) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:#.{digits}g}"


def _drop_columns(scores: Columns, origins: Columns, criterion_header: str, width: int) -> int:
    """Remove optional columns in place until the bars fit `width`, and return the bars' width."""

    def compute_bar_width() -> int:
        columns = scores | origins
        return width - sum(2 + max(map(cell_len, [h, *cells])) for h, cells in columns.items())

    for header in ("from", "phase", "AIC", "log L", "BIC", "origin"):
        if header != criterion_header and compute_bar_width() < MIN_BAR_WIDTH:
            scores.pop(header, None)
            origins.pop(header, None)
    return min(max(compute_bar_width(), MIN_BAR_WIDTH), MAX_BAR_WIDTH)


def _build_bars(selection: Selection, stages: list[Stage], width: int) -> list[Inline]:
    """A failed or vetoed Step has the reason instead of a bar, and does not affect the scale."""
    eligible = [s for s in stages if s.index == selection.index or (s.step.ok and not s.vetoed)]
    fractions = dict(
        zip(eligible, np.nan_to_num(compute_score_gaps(eligible)).tolist(), strict=True)
    )
    cells: list[Inline] = []
    for stage in stages:
        if stage not in fractions:
            cells.append("not distinct" if stage.vetoed else "failed")
        elif stage.index != selection.index:
            cells.append(Bar(fractions[stage], width))
        elif fractions[stage]:
            cells.append(Bar(fractions[stage], width, "success"))
        else:
            cells.append(Span("chosen", "success"))
    return cells


def _list_footnotes(
    selection: Selection,
    stages: list[Stage],
    has_origin_column: bool,
    reversal_indices: set[int],
    detailed: bool,
) -> Iterator[str]:
    merges = [stage.step.origin for stage in stages if stage.step.origin.kind == "merge"]
    if has_origin_column and merges:
        sentence = "Origin: the merged pair, numbered as in the parent model"
        if names := sorted({origin.measure_name for origin in merges} - {""}):
            sentence += f", and its merge criterion ({join_names(names)})"
        yield f"{sentence}."
    if any(stage.step.estimated for stage in stages):
        yield "~ is estimated from a sample."
    if reversal_indices:
        count = format_count(len(reversal_indices), "reversal")
        yield f"{count}, where {format_criterion_name(selection.criterion)} changed direction."
    if failures := Counter(step.reason for step in selection.path if not step.ok):
        reasons = "; ".join(reason for reason, _ in failures.most_common(None if detailed else 1))
        if len(failures) > 1 and not detailed:
            reasons += ", among other reasons"
        yield f"{format_count(failures.total(), 'step')} failed: {reasons.rstrip('.')}."
