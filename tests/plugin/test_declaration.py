"""A part's class is validated against its kind when it is registered."""

import numpy as np
import pytest
from attrs import define, field

import mixsel
from mixsel.config.procedures import resolve_procedure
from mixsel.plugin import Criterion, Family, MergeCriterion, option
from mixsel.plugin.declaration import validate_part
from support import make_part_class, raises_code

pytestmark = pytest.mark.usefixtures("fresh_registry")

REQUIRED_FAMILY_METHODS = ["log_density", "maximise", "n_parameters", "sample", "statistics"]


def return_zero(*_):
    return 0


def make_family_class(*methods, **members):
    names = [*REQUIRED_FAMILY_METHODS, *methods]
    return make_part_class(Family, **dict.fromkeys(names, return_zero), **members)


def list_missing_methods(cls):
    with raises_code("plugin.missing_methods") as caught:
        mixsel.register(cls)
    return [text.strip("`").partition("(")[0] for text in caught.value.fields["signatures"]]


@pytest.mark.parametrize(
    ("members", "code"),
    [
        ({"call": lambda self, mixture: 0}, "wrong_signature"),
        ({"name": None}, "invalid_name"),
        ({"x": 1.0, "__annotations__": {"x": float}}, "not_an_option"),
        ({"x": option(1.0, "Help."), "decorate": lambda cls: cls}, "not_frozen"),
        ({"decorate": define}, "not_frozen"),
        ({"x": option(1, "Help."), "__annotations__": {"x": np.ndarray}}, "unsupported_type"),
        ({"x": option(1, "Help."), "__annotations__": {"x": "Unknown"}}, "unresolved_type"),
        ({"use": option(1, "Help.")}, "reserved_option"),
        ({"pairwise": lambda self: False}, "not_a_property"),
    ],
)
def test_invalid_declaration_is_rejected(members, code):
    with raises_code(f"plugin.{code}", cls="Mine"):
        mixsel.register(make_part_class(MergeCriterion, **{"call": return_zero, **members}))


def test_missing_method_is_shown_with_signature():
    signatures = ["`__call__(self, mixture, pairs, replacements)`"]
    with raises_code("plugin.missing_methods", signatures=signatures):
        mixsel.register(make_part_class(MergeCriterion))


def test_all_missing_family_methods_are_listed():
    assert list_missing_methods(make_part_class(Family)) == REQUIRED_FAMILY_METHODS


def test_moment_methods_are_optional_as_pair():
    assert not validate_part(make_family_class()).has_moments
    assert validate_part(make_family_class("moments", "from_moments")).has_moments
    assert list_missing_methods(make_family_class("moments")) == ["from_moments"]
    assert list_missing_methods(make_family_class("from_moments")) == ["moments"]


def test_non_option_field_requires_bind_schema_and_keyword_only():
    validate_part(make_family_class("bind_schema", levels=field(default=(), kw_only=True)))
    with raises_code("plugin.not_an_option", name="levels"):
        validate_part(make_family_class(levels=field(default=(), kw_only=True)))
    with raises_code("plugin.not_an_option", name="levels"):
        validate_part(make_family_class("bind_schema", levels=field(default=())))


def test_unannotated_option_has_type_of_default():
    cls = make_part_class(Criterion, return_zero, x=option(1.0, "Help."))
    assert resolve_procedure("em", {"criterion": {"use": cls, "x": 2}}).criterion.x == 2.0


def test_string_annotation_resolves_kind():
    members = {"x": option((), "Help."), "__annotations__": {"x": "list[Fitter]"}}
    cls = make_part_class(Criterion, return_zero, **members)
    criterion = resolve_procedure("em", {"criterion": {"use": cls, "x": ["em"]}}).criterion
    assert criterion.x[0].name == "em"
