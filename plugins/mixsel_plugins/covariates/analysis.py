"""The analysis that relates the clusters to covariates, outcomes and the survey design."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.errors import Note
from mixsel.model.keys import STRUCTURAL_MODEL
from mixsel.numerics.classification_error import invert_error_matrix
from mixsel.plugin import Analysis, option
from mixsel.toolkit.survey import find_role_column, has_sampling_weights
from mixsel_plugins.covariates import effects
from mixsel_plugins.covariates.family import KNOWN_CODES, ConditionalFamily
from mixsel_plugins.covariates.first_step import MIN_GROUP_SIZE, FirstStep
from mixsel_plugins.covariates.influence import MAX_PARAMETERS
from mixsel_plugins.covariates.outcomes import tabulate_outcome
from mixsel_plugins.covariates.parameters import tabulate_parameters
from mixsel_plugins.covariates.terms import get_levels


@frozen(kw_only=True)
class StructuralModel(Analysis):
    """Covariate effects, distal outcomes and design-based errors, each as a list of records."""

    name = STRUCTURAL_MODEL

    covariates: tuple[str, ...] = option((), "The predictors of the cluster.")
    outcomes: tuple[str, ...] = option((), "The columns whose means are compared by cluster.")
    parameters: bool = option(False, "Give standard errors for the class model's parameters.")

    def __call__(self, result: Any) -> Mapping[str, Any]:
        if result.table is None:
            return {}
        first = FirstStep.from_result(result)
        family = first.step.mixture.family
        output: dict[str, Any] = {"design": _describe_design(first)}
        notes: list[Note] = []
        is_one_step = isinstance(family, ConditionalFamily) and bool(family.terms)
        if isinstance(family, ConditionalFamily):
            output["fixed"] = family.fixed
            if family.known:
                output["known_classes"] = list(_iter_known_classes(first, family))
        inverse = invert_error_matrix(first.joint_table)
        if inverse is None and (self.outcomes or (self.covariates and not is_one_step)):
            notes.append(Note("covariates.selected_singular"))
        if self.covariates:
            output |= {"covariate_effects": [], "covariate_tests": []}
            output["covariate_method"] = "one-step" if is_one_step else "three-step"
            if first.k == 1:
                notes.append(Note("covariates.selected_one_cluster"))
            elif is_one_step or inverse is not None:
                output |= self._tabulate_covariates(first, notes)
        if self.outcomes:
            output |= {"outcomes": self.outcomes, "outcome_means": [], "outcome_tests": []}
        for name in self.outcomes if inverse is not None else ():
            assert inverse is not None
            get_levels(first.table, name)
            means, tests = tabulate_outcome(first, name, inverse)
            output["outcome_means"] += means
            output["outcome_tests"] += tests
            if count := int(np.isnan(first.auxiliary[name]).sum()):
                notes.append(Note("covariates.missing_outcome", column=name, count=count))
            if any(np.isnan(row["estimate"]) for row in means):
                notes.append(Note("covariates.selected_few", column=name, size=MIN_GROUP_SIZE))
        if self.parameters:
            output["parameter_errors"] = tabulate_parameters(first, result.component_order)
        output["is_corrected"] = first.hard_labels is None
        if self.covariates or self.outcomes or self.parameters:
            output["has_fit_uncertainty"] = first.linearisation is not None
            if first.hard_labels is not None and (self.covariates or self.outcomes):
                notes.append(Note("covariates.selected_hard_partition"))
            elif first.hard_labels is None and first.step.n_parameters and not first.linearisation:
                notes.append(Note("covariates.selected_no_information", limit=MAX_PARAMETERS))
        return {**output, "notes": [{"code": note.code, "fields": note.fields} for note in notes]}

    def _tabulate_covariates(self, first: FirstStep, notes: list[Note]) -> dict[str, Any]:
        """The tables of the covariates. Appends to `notes`."""
        family = first.step.mixture.family
        if isinstance(family, ConditionalFamily) and family.terms:
            regression = effects.extract_one_step(first, family)
        else:
            for name in self.covariates:
                get_levels(first.table, name)
            regression, term_notes = effects.fit_three_step(first, self.covariates)
            notes += term_notes
            is_missing = np.isnan([first.auxiliary[name] for name in self.covariates])
            if count := int(is_missing.any(axis=0).sum()):
                columns = np.compress(is_missing.any(axis=1), self.covariates).tolist()
                fields = {"count": count, "used": len(first.used) - count, "columns": columns}
                notes.append(Note("covariates.missing_covariates", **fields))
        rows, tests = effects.tabulate_effects(first, regression)
        if terms := [*dict.fromkeys(row["term"] for row in rows if np.isnan(row["estimate"]))]:
            notes.append(Note("covariates.selected_separation", terms=terms))
        references = {term.column: term.reference for term in regression.terms if term.level}
        return {"covariate_effects": rows, "covariate_tests": tests, "references": references}


def _describe_design(first: FirstStep) -> dict[str, Any]:
    design = first.design
    return {
        "strata": find_role_column(first.table, "stratum"),
        "psu": find_role_column(first.table, "psu"),
        "has_sampling_weights": has_sampling_weights(first.table),
        "stratum_count": int(np.count_nonzero(design.stratum_sizes)),
        "unit_count": int(design.stratum_sizes.sum()),
        "degrees_of_freedom": design.degrees_of_freedom,
    }


def _iter_known_classes(first: FirstStep, family: ConditionalFamily) -> Iterator[dict[str, Any]]:
    """Each cluster's known label, or None for a further class, and its labelled rows."""
    levels = get_levels(first.table, family.known)
    codes = first.step.mixture[KNOWN_CODES].round().astype(np.intp)
    for cluster, code in enumerate(codes[first.membership.argmax(axis=0)].tolist()):
        yield {
            "cluster": cluster,
            "label": levels[code] if code >= 0 else None,
            "labelled_rows": int((first.auxiliary[family.known] == code).sum()),
        }
