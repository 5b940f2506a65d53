"""The report sections of a segmentation. They load at start-up, so each imports its text on use."""

from collections.abc import Iterable
from typing import Any

from attrs import frozen

from mixsel.plugin import ReportSection, Statement
from mixsel_plugins.segment.profiles import SegmentProfile
from mixsel_plugins.segment.search import SEGMENTS


@frozen
class SegmentsSection(ReportSection):
    """Whether the segments are natural, and the stability of each k."""

    name = "segments"
    position = 0
    replaces = ("answer", "path", "fit")

    def __call__(self, result: Any, detailed: bool) -> Any:
        from mixsel.report.document import Document

        if not _is_segmentation(result):
            return Document()
        from mixsel_plugins.segment.answer import build_answer

        return build_answer(result, detailed)

    def describe_methods(self, result: Any) -> Iterable[Statement]:
        if not _is_segmentation(result):
            return ()
        from mixsel_plugins.segment.methods import iter_statements

        return iter_statements(result)


@frozen
class ProfileSection(ReportSection):
    """Each segment's means, medians, shares and indices against the total."""

    name = "segment-profile"
    position = 19
    replaces = ("clusters", "mixed-clusters", "distinguishing")

    def __call__(self, result: Any, detailed: bool) -> Any:
        from mixsel.report.document import Document

        if result.get_analysis(SegmentProfile.name) is None:
            return Document()
        from mixsel_plugins.segment.profile_table import build_profile

        return build_profile(result, detailed)

    def get_panels(self, result: Any) -> dict[str, Any]:
        if result.get_analysis(SegmentProfile.name) is None:
            return {}
        from mixsel_plugins.segment.profile_table import draw_heat_map

        return {"profile": draw_heat_map}


def _is_segmentation(result: Any) -> bool:
    return SEGMENTS in result.extras and result.n_clusters > 1
