"""Every Note in the source has a template with the same fields, and every template is used."""

import ast
import pickle
import string

import pytest

from mixsel import messages
from mixsel.errors import MixselError, Note
from mixsel.plugin.registry import get_registry
from support import EXAMPLES

SOURCE_PATHS = [
    path for name in ("mixsel", "plugins") for path in (EXAMPLES.parent / name).rglob("*.py")
]


@pytest.fixture(scope="module")
def source_nodes():
    return [node for path in SOURCE_PATHS for node in ast.walk(ast.parse(path.read_bytes()))]


@pytest.fixture(scope="module")
def templates():
    get_registry()  # each bundle registers its catalogue on import
    core_areas = [path.stem for path in messages.CORE_DIRECTORY.glob("*.toml")]
    return {
        f"{area}.{name}": template
        for area in [*core_areas, *messages._registered_paths]
        for name, (_, template) in messages.load_catalogue(area).items()
    }


def test_note_calls_supply_template_fields(source_nodes, templates):
    calls = [
        node
        for node in source_nodes
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Note"
    ]
    assert calls
    for call in calls:
        supplied = {keyword.arg for keyword in call.keywords}
        if isinstance(call.args[0], ast.Constant) and None not in supplied:
            parsed = string.Formatter().parse(templates[call.args[0].value])
            assert {name for _, name, _, _ in parsed if name} <= supplied, ast.unparse(call)


def test_catalogues_have_no_unused_template(source_nodes, templates):
    constants = {node.value for node in source_nodes if isinstance(node, ast.Constant)}
    assert sorted(templates.keys() - constants) == []


def test_error_keeps_code_and_fields_through_pickle():
    error = pickle.loads(pickle.dumps(MixselError(Note("hint.all_names", names=["a", "b"]))))
    assert (error.code, error.fields) == ("hint.all_names", {"names": ["a", "b"]})
    assert str(error) == "Choose from a, b."


def test_plain_text_error_is_uncoded():
    error = MixselError("From a {plugin}.")
    assert (error.code, error.note.severity, error.note) == ("uncoded", "error", str(error))


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("{x:count:row}", 1, "1 row"),
        ("{x:count:row}", 1200, "1,200 rows"),
        ("{x:count:class:classes}", 2, "2 classes"),
        ("{x:list}", ["a"], "a"),
        ("{x:list}", "abc", "a, b and c"),
        ("{x:list:3}", "abcde", "a, b and 3 more"),
        ("{x:join:; }", [1, 2], "1; 2"),
        ("{x}", "{braces}", "{braces}"),
    ],
)
def test_format_specifications(template, value, expected):
    assert messages._FORMATTER.format(template, x=value) == expected
