"""The report section `mixed-clusters`. This module loads at start-up, so it imports on use."""

from typing import Any

from attrs import frozen

from mixsel.plugin import ReportSection
from mixsel_plugins.mixed.family import SemiparametricFamily


@frozen
class ClassProfileSection(ReportSection):
    """Each cluster's category shares and means, for the family `semiparametric`."""

    name = "mixed-clusters"
    position = 20
    replaces = ("clusters",)

    def __call__(self, result: Any, detailed: bool) -> Any:
        from mixsel.report.document import Document
        from mixsel_plugins.mixed.profile_table import build_profile_document

        is_applicable = isinstance(result.mixture.family, SemiparametricFamily)
        has_user_columns = result.columns == result.model_columns
        if is_applicable and has_user_columns and result.n_clusters == result.n_components:
            return build_profile_document(result, detailed)
        return Document()
