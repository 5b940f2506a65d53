"""Contract tests for parts and plugins.

def test_my_part():
    mixsel.testing.check_part(MyPart())
"""

from collections.abc import Mapping
from typing import Any

from mixsel.config.inventory import build_inventory
from mixsel.config.options import build_part
from mixsel.errors import MixselError, suggest_name
from mixsel.execution.threads import use_threads
from mixsel.plugin import attribute_part_errors
from mixsel.plugin.declaration import validate_part
from mixsel.plugin.registry import get_registry
from mixsel.testing.contract import run_checks
from mixsel.testing.fixture import Scene

__all__ = ["ContractError", "Scene", "check_part", "check_plugin", "find_faults"]

Options = Mapping[str, Any] | None


class ContractError(AssertionError):
    """A part or a plugin violates its contract. The message lists every fault."""


def find_faults(
    part: Any, rows: Any = None, options: Options = None, *, example: Any = None
) -> list[str]:
    """One sentence for each violation of the contract of `part`'s kind.

    Args:
        part: A part, with any options, or its class.
        rows: A few dozen rows (n, d) to test it on, if the built-in samples do not suit it.
        options: Keys of the procedure to test it in, such as `{"families": ["gamma"]}`.
        example: For a reader, a path or Python object that it must read.
    """
    try:
        with attribute_part_errors(), use_threads(1):
            part = validate_part(part)
            part = build_part(part.kind, part, part.name)
            return run_checks(part, Scene.of(part, rows, options, example))
    except MixselError as error:
        return [str(error)]


def check_part(
    part: Any, rows: Any = None, options: Options = None, *, example: Any = None
) -> None:
    """Raise ContractError if `find_faults` returns any fault."""
    name = getattr(part, "__name__", type(part).__name__)
    _raise_faults(name, find_faults(part, rows, options, example=example))


def check_plugin(package: str, rows: Any = None, options: Options = None) -> None:
    """Check that an installed package loads, that its procedures build, and each of its parts."""
    package = package.lower().replace("_", "-")
    inventory = build_inventory()
    records = [*inventory["parts"], *inventory["procedures"], *inventory["problems"]]
    packages = {record["package"] for record in records}
    faults = [record["cause"] for record in inventory["problems"] if record["package"] == package]
    if package not in packages:
        hint = suggest_name(package, packages)
        faults.append(f"No installed package of that name registers a part. {hint}")
    for record in inventory["parts"]:
        if record["package"] == package:
            part = get_registry().find(record["kind"], record["name"]).value
            faults += [f"{part.name}: {fault}" for fault in find_faults(part, rows, options)]
    _raise_faults(package, faults)


def _raise_faults(subject: str, faults: list[str]) -> None:
    __tracebackhide__ = True
    if faults:
        raise ContractError("\n- ".join([f"{subject} violates its contract:", *faults]))
