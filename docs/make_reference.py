"""Generate docs/reference.md from the code: python docs/make_reference.py"""

import ast
import inspect
import pkgutil
import re
from functools import cache, cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import mixsel
from mixsel import errors, model, plugin, testing, toolkit
from mixsel.config.inventory import build_inventory, describe_options
from mixsel.engine.clustering import Clustering
from mixsel.model import keys, schema
from mixsel.model.observations import Observations
from mixsel.model.transforms import Transform
from mixsel.numerics import merging, partitions
from mixsel.plugin import hooks
from mixsel.plugin.declaration import is_kind, is_required
from mixsel.report import document
from mixsel.report.plugins import group_variants
from mixsel.report.procedures import format_setting

INTRODUCTION = """\
# Reference

Every procedure, part, option, hook and plugin type. `python docs/make_reference.py` generates this
page from the code. [Procedures](procedures.md) shows how to combine parts, and
[Plugins](plugins.md) how to add one. `mixsel plugins` lists what is installed on your machine."""

KIND_HOOKS = {kind: hook for hook, kind in hooks.HOOKS.items() if kind != "procedure"}
CAPABILITIES = [
    ("Moments", "family", "`moments` and `from_moments`", "Merges, ellipses and imputation"),
    ("Column types", "family", "`column_types` and `bind_schema`", "Categorical columns"),
    ("Summaries", "family", "`summarise_components`", "Own tables and bootstrap intervals"),
    ("Outlier score", "family", "`compute_tail_probabilities`", "Outliers without moments"),
    ("Overlap", "family", "The methods of `Overlapping`", "Similarity and L2E"),
    ("Refinement", "search", "`refine`, of `Refining`", "A search on a sample of large data"),
    ("Missing values", "any", "`handles_missing = True`", "The use of incomplete rows"),
]
ALIASES = [
    ("Array", model, "A NumPy array."),
    ("ColumnType", model, f"One of {', '.join(model.ColumnType.__args__)}."),
    ("ColumnRole", schema, f"One of {', '.join(schema.ColumnRole.__args__)}."),
    ("Fitted", plugin, "A classifier's mapping of arrays, numbers, strings, Mixtures and lists."),
    (
        "Gradient",
        plugin,
        "Values, and gradients by each mean (k, d) and covariance (k, d, d).",
    ),
    ("Progress", plugin, "A callback that takes a task, the amount completed and the total."),
    ("Inline", document, "A string, `Span`, `Bar` or `LineBreak`, or a sequence of them."),
]
NUMERICS_FUNCTIONS = [
    partitions.centred_mixture,
    partitions.labelled_mixture,
    partitions.partition_step,
    partitions.unfitted,
    partitions.update_free_components,
    merging.all_pairs,
    merging.replacements,
    merging.merge,
]


def build_reference():
    """The page, as Markdown."""
    return "\n\n".join(filter(None, [INTRODUCTION, *iter_part_blocks(), *iter_api_blocks()])) + "\n"


def iter_part_blocks():
    """The built-in procedures and parts."""
    inventory = build_inventory()
    records = [*inventory["procedures"], *inventory["parts"]]
    for kind in ["procedure", *KIND_HOOKS]:
        selected = [row for row in records if (row["package"], row["kind"]) == ("mixsel", kind)]
        if kind == "procedure":
            yield "## Procedures"
            yield "`mixsel procedures NAME` shows all the keys of one."
            rows = [(f"`{record['name']}`", record["summary"]) for record in selected]
            yield format_table(["Name", "Description"], rows)
            yield "### Keys that every procedure has"
            yield format_options(describe_options(mixsel.Procedure()))
            continue
        yield f"## Parts: {kind}"
        for names, record in group_variants(selected):
            yield "### " + ", ".join(f"`{name}`" for name in names)
            yield record["summary"].replace("*", r"\*")
            yield format_options(record["options"])


def iter_api_blocks():
    """The hooks, types and functions that a plugin uses."""
    yield "## Hooks"
    yield f"Mark each with `@hookimpl`. These are the hooks of `MIXSEL_API = {hooks.API_VERSION}`."
    rows = [(f"`{hook}`", get_summary(getattr(hooks, hook))) for hook in hooks.HOOKS]
    yield format_table(["Hook", "Description"], rows)

    yield "## Protocols"
    yield "All are in `mixsel.plugin`. A part subclasses its kind, and defines the members in bold."
    protocols = [plugin.Part, *map(hooks.get_protocol, KIND_HOOKS.values())]
    yield from iter_class_blocks(protocols, mark_required=True)
    yield "## Optional capabilities"
    yield format_table(["Capability", "Kind", "Define", "Enables"], CAPABILITIES)
    capabilities = [plugin.Refining, plugin.Overlapping]
    yield from iter_class_blocks(capabilities, mark_required=True)
    yield "## Arguments and results of parts"
    yield "These are in `mixsel.plugin`."
    others = [cls for cls in list_members(plugin) if cls not in (*protocols, *capabilities)]
    yield from iter_class_blocks(others)

    yield "## Values"
    yield "These are in `mixsel.model`. All are frozen: copy with `attrs.evolve`."
    yield from iter_class_blocks([*list_members(model), Observations, Transform])
    yield "### Declared keys"
    yield "The keys of `Step.details` and `Selection.extras`, in `mixsel.model.keys`."
    declared = {name: key for name, key in vars(keys).items() if isinstance(key, keys.Key)}
    rows = [(f"`{name}`", f"`{key}`", key.description) for name, key in declared.items()]
    yield format_table(["Key", "Name", "Meaning"], rows)
    yield "### Type aliases"
    rows = [(f"`{name}`", f"`{module.__name__}`", text) for name, module, text in ALIASES]
    yield format_table(["Alias", "In", "Meaning"], rows)

    yield "## Errors"
    yield "These are in `mixsel.errors`."
    yield from iter_class_blocks([errors.MixselError, errors.FitError])
    yield "## Reports"
    yield (
        "A report section receives a `Clustering` (`mixsel.engine.clustering`), which extends "
        "`Selection`. It returns a `Document` of the blocks in `mixsel.report.document`."
    )
    yield from iter_class_blocks([Clustering, *list_members(document)])
    yield "## Testing"
    yield "These are in `mixsel.testing`."
    yield from iter_class_blocks(list_members(testing))

    names = sorted(module.name for module in pkgutil.iter_modules(toolkit.__path__))
    toolkit_modules = [import_module(f"{toolkit.__name__}.{name}") for name in names]
    yield "## Toolkit"
    for module in toolkit_modules:
        yield from iter_class_blocks(list_members(module), prefix=f"In `{module.__name__}`. ")
    yield "## Functions"
    functions = [(mixsel.register, "mixsel")]
    functions += [(function, function.__module__) for function in NUMERICS_FUNCTIONS]
    for module in [plugin, model, errors, testing, *toolkit_modules]:
        functions += [(member, module.__name__) for member in list_members(module, is_function)]
    rows = [
        (f"`{format_call(function)}`", f"`{module_name}`", get_summary(function))
        for function, module_name in functions
    ]
    yield format_table(["Function", "In", "Description"], rows)


def is_function(value):
    return inspect.isfunction(inspect.unwrap(value)) if callable(value) else False


def list_members(module, predicate=inspect.isclass):
    """The names in `module.__all__` or, without one, the public names that it defines."""
    if hasattr(module, "__all__"):
        members = [getattr(module, name) for name in module.__all__]
        return [member for member in members if predicate(member) and member is not model.Array]
    return [
        member
        for name, member in vars(module).items()
        if predicate(member) and member.__module__ == module.__name__ and name[0] != "_"
    ]


def iter_class_blocks(classes, mark_required=False, prefix=""):
    """The heading, summary and member table of each class."""
    for cls in classes:
        # mixsel.model has a Table and mixsel.report.document has another.
        is_ambiguous = cls is document.Table
        yield f"### {'document.' if is_ambiguous else ''}{cls.__name__}"
        yield prefix + get_summary(cls)
        rows = [*list_fields(cls), *iter_method_rows(cls, mark_required)]
        yield format_table(["Member", "Meaning"], rows)


def list_fields(cls):
    """Each annotated attribute, with its type and the docstring that follows it."""
    body = parse_classes(inspect.getsourcefile(cls))[cls.__name__].body
    return [
        (
            f"`{node.target.id}: {ast.unparse(node.annotation)}`",
            " ".join(following.value.value.split()) if isinstance(following, ast.Expr) else "",
        )
        for node, following in pairwise([*body, None])
        if isinstance(node, ast.AnnAssign) and not (is_kind(cls) and node.target.id == "kind")
    ]


@cache
def parse_classes(filename):
    nodes = ast.parse(Path(filename).read_bytes()).body
    return {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}


def iter_method_rows(cls, mark_required):
    """The public methods and properties that `cls` defines, in source order."""
    for name, member in vars(cls).items():
        if name[0] == "_" and name != "__call__":
            continue
        if isinstance(member, property | cached_property):
            function = member.fget if isinstance(member, property) else member.func
            label = f"`{name}`"
            text = get_summary(function) or get_summary(vars(plugin.Part).get(name))
            is_constant = not function.__code__.co_names and not is_required(function)
            if mark_required and is_constant:
                text += f" Default: `{function(None)!r}`."
        elif is_function(member) or isinstance(member, classmethod):
            function = inspect.unwrap(member)
            label = f"`{format_call(function)}`"
            text = get_summary(function)
        else:
            continue
        yield f"**{label}**" if mark_required and is_required(function) else label, text.strip()


def format_options(options):
    rows = [
        (f"`{key}`", f"`{format_setting(option['default'])}`", option["type"], option["help"])
        for key, option in options.items()
    ]
    return format_table(["Option", "Default", "Type", "Meaning"], rows)


def format_call(function):
    """The function's name and parameters, without annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    call = f"{function.__name__}{inspect.Signature(parameters)}"
    return re.sub(r"<function (\w+) at \w+>", r"\1", call)


def get_summary(value):
    """The docstring on one line, without its Args section."""
    return " ".join(((value and value.__doc__) or "").partition("Args:")[0].split())


def format_table(header, rows):
    """A Markdown table, or "" if there are no rows."""
    lines = [header, ["---"] * len(header), *rows] if rows else []
    escaped = [[cell.replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(build_reference(), encoding="utf-8")
