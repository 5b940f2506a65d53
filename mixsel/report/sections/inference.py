"""The sections on statistical inference: the bootstrap and the fit table."""

from attrs import evolve

from mixsel.engine.clustering import Clustering
from mixsel.model.keys import BOOTSTRAP
from mixsel.report.document import Block, Document, Heading, Paragraph
from mixsel.report.formatting import format_count
from mixsel.report.sheet import Sheet
from mixsel.report.tables import build_bootstrap_tables, build_fit_document

MAX_ERROR_ROWS = 40
MAX_CRITERIA_WITHOUT_FIT_TABLE = 3


def build_bootstrap_section(result: Clustering, detailed: bool) -> Document:
    """The likelihood-ratio tests, the stability of the clusters and the standard errors."""
    if (tests := result.get_ratio_tests()) is None:
        return Document()
    sheets = build_bootstrap_tables(result)
    blocks: list[Block] = []
    if len(sheets["tests"]):
        subtitle = format_count(tests["replicates"], "bootstrap replicate")
        blocks += sheets["tests"].to_document(subtitle)
    if BOOTSTRAP not in result.extras:
        return Document(blocks)
    if "errors" not in sheets:
        blocks += [Heading("Standard errors"), Paragraph("No resample could be fitted.")]
        return Document(blocks)
    if result.n_clusters > 1:
        blocks += sheets["stability"].to_document()
    errors = sheets["errors"] if detailed else _truncate_errors(sheets["errors"])
    return Document([*blocks, *errors.to_document()])


def _truncate_errors(errors: Sheet) -> Sheet:
    """Drop parameters, last first, until at most `MAX_ERROR_ROWS` rows or one parameter remain."""
    note = f"{errors.note} --all shows the other parameters."
    parameters = list(dict.fromkeys(errors["parameter"]))
    while len(errors) > MAX_ERROR_ROWS and len(parameters) > 1:
        parameters.pop()
        errors = evolve(errors.where(name in parameters for name in errors["parameter"]), note=note)
    return errors


def build_fit_section(result: Clustering, detailed: bool) -> Document:
    """The selected family's fit table, if the path table cannot show the procedure's criteria."""
    if len(result.procedure.get("criteria", ())) <= MAX_CRITERIA_WITHOUT_FIT_TABLE:
        return Document()
    return build_fit_document(result, selected_family_only=True)
