"""A second run under the transforms that a preprocessor proposes, which competes with the first."""

from collections.abc import Callable

from attrs import evolve

from mixsel.errors import MixselError, Note
from mixsel.model import Selection
from mixsel.plugin import Procedure, guard_part
from mixsel.preprocessing.pipeline import Prepared


def try_proposed_transforms(
    prepared: Prepared,
    selection: Selection,
    procedure: Procedure,
    prepare_rows: Callable[..., Prepared],
    run_search: Callable[[Prepared], Selection],
) -> tuple[Prepared, Selection]:
    """The given run or, if its criterion is lower by the penalty, the first proposal's run.

    Criteria on a path include the Jacobian, so two runs on the same columns are comparable.
    """
    for preprocessor in procedure.preprocessors:
        proposal = guard_part(preprocessor).propose_transforms(
            selection.selected, prepared.data, procedure
        )
        if proposal is None:
            continue
        try:
            # A column that is a linear function of others is not one of their transforms.
            transformed = prepare_rows(proposal.transforms, exclusions=selection.data.set_aside)
            alternative = run_search(transformed)
        except MixselError:  # the user did not ask for the transforms
            continue
        gain = selection.criteria[selection.criterion] - alternative.criteria[alternative.criterion]
        if alternative.columns == selection.columns and gain > proposal.penalty:
            notes = (*alternative.notes, *map(Note.from_text, proposal.notes))
            return transformed, evolve(alternative, notes=notes)
    return prepared, selection
