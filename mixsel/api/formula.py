"""The keywords `formula`, `response_family` and `subject` of `select`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from attrs import evolve

from mixsel.config.options import build_part, unstructure_value
from mixsel.errors import MixselError, Note
from mixsel.io.settings import ReaderSettings
from mixsel.model import Table
from mixsel.model.formula_family import FormulaFamily, find_formula_family
from mixsel.plugin import Procedure


def apply_formula(recipe: Procedure, **keywords: Any) -> Procedure:
    """`recipe` with the keywords that are not None, or else its first family's, in every family."""
    options = {name: value for name, value in keywords.items() if value is not None}
    others = [family for family in recipe.families if FormulaFamily not in type(family).__mro__]
    for name, value in options.items():
        option = f"--{name.replace('_', '-')}"
        if others:
            fields = {"option": option, "procedure": recipe.name, "family": others[0].label}
            raise MixselError(Note("formula.unsupported", **fields))
        if not isinstance(value, str):
            raise MixselError(Note("formula.not_text", option=option, value=type(value).__name__))
    if others:
        return recipe
    options = {name: getattr(recipe.families[0], name) for name in keywords} | options
    if not options["formula"]:
        raise MixselError(Note("formula.required", procedure=recipe.name))
    tables = [{**_get_options(family), "use": family, **options} for family in recipe.families]
    return evolve(recipe, families=tuple(build_part("family", t, "families") for t in tables))


def add_formula_columns(recipe: Procedure, reading: dict[str, Any]) -> dict[str, Any]:
    """`reading` with the response as the only indicator, and roles for the other columns."""
    if (family := find_formula_family(recipe.families[0])) is None:
        return reading
    if reading.get("columns"):
        raise MixselError(Note("formula.conflicting_option", option="--columns"))
    declared = ReaderSettings(roles=reading.get("roles"), types=reading.get("types"))
    settings = family.get_reader_settings()
    return {
        **reading,
        "columns": settings["columns"],
        "roles": {**settings["roles"], **declared.roles},
        "types": {**settings["types"], **declared.types},
    }


@contextmanager
def attribute_column_errors(recipe: Procedure) -> Iterator[None]:
    """Report an unknown column of the formula under `--formula`, not under its role's flag."""
    try:
        yield
    except MixselError as error:
        family = find_formula_family(recipe.families[0])
        if not family or error.code != "reader.unknown_column":
            raise
        settings = family.get_reader_settings()
        if error.fields["name"] not in {*settings["columns"], *settings["roles"]} - {
            family.subject
        }:
            raise
        raise MixselError(Note(error.code, **{**error.fields, "option": "--formula"})) from None


def bind_formula(recipe: Procedure, table: Table) -> Procedure:
    """`recipe` with each formula bound to the training rows."""
    families = [(find_formula_family(family), family) for family in recipe.families]
    if not any(inner for inner, _ in families):
        return recipe
    bound = (inner.bind_table(table) if inner else family for inner, family in families)
    return evolve(recipe, families=tuple(bound))


def _get_options(family: Any) -> dict[str, Any]:
    options = unstructure_value(family, objects=True)
    return dict(options) if isinstance(options, Mapping) else {}
