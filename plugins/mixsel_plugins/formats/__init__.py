"""Readers for the formats of cytometry, single-cell biology, Weka and SAS."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Reader, hookimpl
from mixsel_plugins.formats.arff import ArffReader
from mixsel_plugins.formats.fcs import FcsReader
from mixsel_plugins.formats.h5ad import AnnDataReader
from mixsel_plugins.formats.sas import SasReader

MIXSEL_API = 1

register_messages("formats", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_readers() -> list[Reader]:
    return [AnnDataReader(), ArffReader(), FcsReader(), SasReader()]
