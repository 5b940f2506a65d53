"""The report sections of `lca`. This module loads at start-up, so it imports on use."""

from typing import Any

from attrs import frozen

from mixsel.plugin import ReportSection
from mixsel_plugins.lca.identification import has_item_model


@frozen
class ItemSection(ReportSection):
    """A latent class model's item probabilities, as a table and a profile plot."""

    name = "item-probabilities"
    position = 20
    replaces = ("clusters", "figures", "distinguishing")

    def __call__(self, result: Any, detailed: bool) -> Any:
        from mixsel.report.document import Document
        from mixsel_plugins.lca.tables import build_item_document

        is_applicable = has_item_model(result.mixture, result.data.preparation)
        if is_applicable and result.n_clusters == result.n_components:
            return build_item_document(result, detailed)
        return Document()


@frozen
class ResidualSection(ReportSection):
    """The bivariate residuals of a latent class model."""

    name = "bivariate-residuals"
    position = 82

    def __call__(self, result: Any, detailed: bool) -> Any:
        from mixsel_plugins.lca.tables import build_residual_document

        return build_residual_document(result, detailed)
