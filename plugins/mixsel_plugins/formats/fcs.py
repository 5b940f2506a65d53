"""Flow and mass cytometry files, read by FlowIO."""

import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array
from mixsel.plugin import AnnotatedData, Reader, ReaderInput
from mixsel_plugins.formats.libraries import use_library

MASS_COFACTOR = 5
FLOW_COFACTOR = 150
FLOW_RANGE = 2**18
"""The range of the instruments for which `FLOW_COFACTOR` is customary."""
MAX_TRANSFORMED_VALUE = 20
"""Intensities that never exceed it are already on a logarithmic scale."""

_SIGNATURE = re.compile(rb"FCS\d\.\d    [ \d]{16}")
_ISOTOPE = re.compile(r"\(?[A-Z][a-z]?\d{2,3}\)?D[id]$")
_EXCLUDED_CHANNELS = {
    "formats.time_channel": re.compile(r"(hdr-t|time([\W_].*|stamp)?|t(lsw|msw))$", re.IGNORECASE),
    "formats.scatter_channel": re.compile(
        r"([bvr]?[fs]sc|[fs]s(?![a-z])|bsc|.*scatter)", re.IGNORECASE
    ),
    "formats.acquisition_channel": re.compile(
        r"((event|cell)[\W_]?(length|number|count|id|#)?|center|offset|(pulse.?)?width|residual"
        r"|hdr-.*|(sample|file)[\W_]?(id|number)|bead.?dist|(bc_separation|mahalanobis)_dist)$",
        re.IGNORECASE,
    ),
}
"""By the code of the reason, the $PnN names of the channels that measure no marker."""


@frozen
class FcsReader(Reader):
    """FCS 2.0 to 3.1: the marker channels, compensated and with an asinh transform."""

    name = "fcs"

    def can_read(self, source: ReaderInput) -> bool:
        return bool(_SIGNATURE.match(source.head))

    def read_columns(self, source: ReaderInput) -> Any:
        import polars as pl

        with use_library("flowio", "fcs", "FCS") as flowio:
            data = _parse_file(flowio, source)
            events = data.as_array()
            channels = [name.strip() for name in data.pnn_labels]
            notes = _compensate_events(events, channels, data.text)
        if int(data.text.get("nextdata", 0)):
            notes.append(Note("formats.first_data_set"))
        names = _build_column_names(channels, data.pns_labels)
        reasons = _find_exclusions(channels)
        markers = [j for j in range(len(names)) if j not in reasons]
        if not markers:  # an unstained sample
            markers = [j for j in reasons if reasons[j] == "formats.scatter_channel"]
        signals = [
            j for j in range(len(names)) if reasons.get(j) in (None, "formats.pulse_channel")
        ]
        transforms = {}
        if cofactor := _choose_cofactor(data, events, signals):
            transforms = {names[j]: f"asinh:{cofactor:g}" for j in signals}
        columns = {name: pl.Series(events[:, j]) for j, name in enumerate(names)}
        exclusions = {names[j]: Note(reason) for j, reason in reasons.items()}
        file_column = "file" if "file" not in columns else "file (name)"
        columns[file_column] = pl.repeat(source.name, len(events), eager=True).cast(pl.Categorical)
        exclusions[file_column] = Note("formats.file_name")
        return AnnotatedData(
            columns=columns,
            indicators=[names[j] for j in markers],
            exclusions=exclusions,
            transforms=transforms,
            notes=notes,
        )


def _parse_file(flowio: Any, source: ReaderInput) -> Any:
    """The first data set. Many instruments write an end offset that is one byte too large."""
    options = {"ignore_offset_error": True, "nextdata_offset": 0}
    if source.path:
        return flowio.FlowData(str(source.path), **options)
    with tempfile.TemporaryDirectory() as directory:  # FlowIO closes its file, and needs its name
        path = Path(directory, "content.fcs")
        path.write_bytes(source.read_content())
        return flowio.FlowData(str(path), **options)


def _build_column_names(channels: Sequence[str], markers: Sequence[str]) -> list[str]:
    """Each channel's marker ($PnS), with its detector ($PnN) if the marker is not unique."""
    labels = [marker.strip() or name for name, marker in zip(channels, markers, strict=True)]
    counts = Counter(labels)
    return [
        label if counts[label] == 1 or label == channel else f"{label} ({channel})"
        for channel, label in zip(channels, labels, strict=True)
    ]


def _find_exclusions(channels: Sequence[str]) -> dict[int, str]:
    """The reason code of each channel that is not clustered by default, by index."""
    reasons = {}
    for j, channel in enumerate(channels):
        codes = [code for code, pattern in _EXCLUDED_CHANNELS.items() if pattern.match(channel)]
        pulse = re.fullmatch(r"(.*[-_ ])(H|W|Height|Width)", channel)
        if codes:
            reasons[j] = codes[0]
        elif pulse and not {f"{pulse[1]}A", f"{pulse[1]}Area"}.isdisjoint(channels):
            reasons[j] = "formats.pulse_channel"
    return reasons


def _compensate_events(
    events: Array, channels: Sequence[str], text: Mapping[str, str]
) -> list[Note]:
    """Unmix `events` in place: observed = true @ spillover."""
    keyword = text.get("spillover", text.get("spill", "")).strip(" ,")
    if keyword in ("", "0"):
        return []
    fields = [field.strip() for field in keyword.split(",")]
    try:
        count = int(fields[0])
        spillover = np.array(fields[count + 1 :], dtype=float).reshape(count, count)
        inverse = np.linalg.inv(spillover)
    except (ValueError, np.linalg.LinAlgError):
        raise MixselError(Note("formats.invalid_spillover")) from None
    # Some programs number the channels. Exports of compensated values rename them.
    lookup = {str(j + 1): j for j in range(len(channels))}
    lookup |= {name.replace("/", "_"): j for j, name in enumerate(channels)}
    names = [name.replace("/", "_") for name in fields[1 : count + 1]]
    if absent := [name for name in names if name not in lookup]:
        return [Note("formats.spillover_unmatched", channels=absent)]
    if np.array_equal(spillover, np.eye(count)):
        return []
    indices = [lookup[name] for name in names]
    events[:, indices] = events[:, indices] @ inverse
    return [Note("formats.compensated", count=count)]


def _choose_cofactor(data: Any, events: Array, signals: Sequence[int]) -> float | None:
    """5 for mass cytometry; otherwise 150, scaled up for an instrument with a larger range.

    It is None if the values are transformed already.
    """
    if not signals or np.abs(events[:, signals]).max(initial=0) <= MAX_TRANSFORMED_VALUE:
        return None
    has_isotopes = any(_ISOTOPE.search(data.pnn_labels[j]) for j in signals)
    if has_isotopes or re.search("cytof|dvs|helios", data.text.get("cyt", ""), re.IGNORECASE):
        return MASS_COFACTOR
    ranges = []
    for channel in (data.channels[j + 1] for j in signals):
        decades, minimum = channel["pne"]
        # A linear range may be the maximum of the data, and not of the instrument.
        ranges.append(minimum * 10**decades if decades else max(channel["pnr"], FLOW_RANGE))
    return float(f"{FLOW_COFACTOR * np.median(ranges) / FLOW_RANGE:.2g}")
