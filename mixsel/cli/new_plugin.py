"""`mixsel new-plugin`."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path
from string import Template

import click

from mixsel.errors import MixselError, Note, suggest_name

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
KINDS = (
    "merge-criterion", "initialiser", "fitter", "distance", "criterion", "family", "search",
    "grouping", "classifier", "reader", "preprocessor", "analysis", "report-section",
)  # fmt: skip
_KIND_SYNONYMS = {
    "merge": "merge-criterion",
    "initializer": "initialiser",
    "section": "report-section",
}
_EXAMPLE_COMMANDS = {
    "classifier": "mixsel classify data.csv --class COLUMN --method {name}",
    "reader": "mixsel fit data.kv",
    "report-section": "mixsel fit data.csv",
}
"""For the kinds that no procedure refers to. Their templates have a test and no procedure."""


@click.command("new-plugin")
@click.argument("directory", metavar="NAME", type=click.Path(path_type=Path))
@click.option(
    "--kind",
    metavar="KIND",
    default=KINDS[0],
    show_default=True,
    help=f"One of {', '.join(KINDS)}.",
)
def new_plugin(directory: Path, kind: str) -> None:
    """Create a package in the new directory NAME, with a working part and its tests."""
    normalised = re.sub("[ _]", "-", kind.lower())
    normalised = _KIND_SYNONYMS.get(normalised, normalised)
    if normalised not in KINDS:
        hint = suggest_name(kind, KINDS)
        raise MixselError(Note("plugin.unknown_template", kind=kind, hint=hint))
    variables = _build_variables(directory.resolve().name, normalised)
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise MixselError(Note("plugin.directory_exists", path=directory))
    source_directory = directory / "src" / variables["module"]
    test_path = directory / "tests" / f"test_{variables['module']}.py"
    templates = {
        directory / "pyproject.toml": "pyproject.toml",
        directory / "README.md": "README.md",
        source_directory / "__init__.py": "init.py",
        source_directory / "part.py": f"{normalised}.py",
        test_path: f"{normalised}.test.py",
    }
    if normalised not in _EXAMPLE_COMMANDS:
        templates[test_path] = "test.py"
        procedure_path = source_directory / "procedures" / f"{variables['name']}.toml"
        templates[procedure_path] = f"{normalised}.toml"
    try:
        for path, name in templates.items():
            template = Template((TEMPLATE_DIRECTORY / f"{name}.tmpl").read_text(encoding="utf-8"))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(template.substitute(variables), encoding="utf-8")
        (source_directory / "py.typed").touch()
    except OSError as error:
        raise MixselError(Note("plugin.cannot_create", path=path, cause=error.strerror)) from error
    click.echo(
        f"Created the package {variables['package']}. "
        f"Your code goes in {source_directory / 'part.py'}.\n\n"
        f"  cd {shlex.quote(str(directory))}\n"
        '  pip install -e ".[test]"\n'
        "  pytest\n"
        f"  {variables['command']}"
    )


def _build_variables(directory_name: str, template_kind: str) -> dict[str, str]:
    """The template variables. The prefix `mixsel_` keeps the module from shadowing another."""
    from mixsel.plugin.hooks import API_VERSION, HOOKS, get_protocol
    from mixsel.plugin.registry import get_registry

    name = re.sub("^mixsel[-_]", "", directory_name.lower())
    if not re.fullmatch("[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise MixselError(Note("plugin.invalid_package_name", name=directory_name))
    kind = template_kind.replace("-", " ")
    words = re.split("[-_]", name)
    module = "_".join(["mixsel", *words])
    registry = get_registry()
    is_registered = registry.list_named(kind, name) or registry.list_named("procedure", name)
    if is_registered or find_spec(module):
        raise MixselError(Note("plugin.package_name_taken", name=name))
    hook = next(hook for hook, hook_kind in HOOKS.items() if hook_kind == kind)
    base = get_protocol(hook).__name__
    command = _EXAMPLE_COMMANDS.get(template_kind, "mixsel fit data.csv -p {name}")
    return {
        "name": name,
        "kind": kind,
        "package": module.replace("_", "-"),
        "module": module,
        "cls": "".join(map(str.capitalize, words)) + base,
        "base": base,
        "hook": hook,
        "api": str(API_VERSION),
        "command": command.format(name=name),
    }
