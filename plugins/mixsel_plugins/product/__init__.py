"""Families over independent blocks of columns, and the selection of relevant columns."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Family, Preprocessor, hookimpl
from mixsel_plugins.product.family import ColumnBlock, ProductFamily, TypedProductFamily
from mixsel_plugins.product.relevance import Relevance
from mixsel_plugins.product.subset import SubsetFamily

MIXSEL_API = 1

__all__ = ["ColumnBlock", "ProductFamily"]

register_messages("product", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_families() -> list[Family]:
    return [ProductFamily(), TypedProductFamily(), SubsetFamily()]


@hookimpl
def mixsel_preprocessors() -> list[Preprocessor]:
    return [Relevance()]
