"""The public API for declaring and registering parts."""

from mixsel.model.guard import guard_part
from mixsel.model.mixture import OUTLIER_LEVEL, Family
from mixsel.model.part import Part, option, parts_in
from mixsel.model.rule import Distance
from mixsel.model.statements import Reference, Statement
from mixsel.model.table import Progress
from mixsel.plugin.classifier import Classifier, Fitted, Lesson, Training
from mixsel.plugin.hooks import API_VERSION, hookimpl
from mixsel.plugin.kinds import (
    Context,
    Criterion,
    Delegates,
    Fitter,
    Grouping,
    Initialiser,
    MergeCriterion,
    Pilot,
    Preprocessed,
    Preprocessor,
    Procedure,
    Proposal,
    Refining,
    Search,
)
from mixsel.plugin.outputs import Analysis, ReportSection
from mixsel.plugin.overlap import Gradient, Overlapping
from mixsel.plugin.plugin_errors import attribute_part_errors
from mixsel.plugin.reader import AnnotatedData, NamedMatrix, Reader, ReaderInput
from mixsel.plugin.support import require_values

__all__ = [
    "API_VERSION",
    "OUTLIER_LEVEL",
    "Analysis",
    "AnnotatedData",
    "Classifier",
    "Context",
    "Criterion",
    "Delegates",
    "Distance",
    "Family",
    "Fitted",
    "Fitter",
    "Gradient",
    "Grouping",
    "Initialiser",
    "Lesson",
    "MergeCriterion",
    "NamedMatrix",
    "Overlapping",
    "Part",
    "Pilot",
    "Preprocessed",
    "Preprocessor",
    "Procedure",
    "Progress",
    "Proposal",
    "Reader",
    "ReaderInput",
    "Reference",
    "Refining",
    "ReportSection",
    "Search",
    "Statement",
    "Training",
    "attribute_part_errors",
    "guard_part",
    "hookimpl",
    "option",
    "parts_in",
    "require_values",
]  # fmt: skip
