"""The generated reference page documents every plugin type and every released name."""

import inspect
import re
import runpy
import sys
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from mixsel import plugin
from support import EXAMPLES


@pytest.fixture(scope="module")
def page():
    return runpy.run_path(str(EXAMPLES.parent / "docs/make_reference.py"))["build_reference"]()


def iter_classes(annotation):
    """The mixsel classes within a type annotation."""
    if inspect.isclass(annotation) and annotation.__module__.startswith("mixsel."):
        yield annotation
    for argument in annotation if isinstance(annotation, list) else get_args(annotation):
        yield from iter_classes(argument)


def iter_signature_classes(cls):
    """The mixsel classes in the public fields and signatures of `cls`."""
    members = [cls]
    for name, member in vars(cls).items():
        function = getattr(member, "fget", getattr(member, "__func__", member))
        if inspect.isfunction(function) and (name == "__call__" or not name.startswith("_")):
            members.append(function)
    for member in members:
        for annotation in get_type_hints(member, vars(sys.modules[cls.__module__])).values():
            yield from iter_classes(annotation)


def list_page_names(page):
    """(heading, name) for each name in a heading or in the first column of a table."""
    pairs = []
    for section in re.split("^#+ ", page, flags=re.MULTILINE)[1:]:
        heading = section.partition("\n")[0].replace("`", "")
        names = re.findall(r"^\| \**`([\w.+-]+)", section, flags=re.MULTILINE)
        pairs += [(title, name) for title in heading.split(", ") for name in ["", *names]]
    return pairs


def test_page_documents_every_type_reachable_from_protocols(page):
    pending = [value for value in vars(plugin).values() if inspect.isclass(value)]
    reachable = set()
    while pending:
        cls = pending.pop()
        if cls not in reachable and cls.__module__.startswith("mixsel."):
            reachable.add(cls)
            pending += iter_signature_classes(cls)
    names = {cls.__name__ for cls in reachable}
    assert {"PointMass", "Store", "Transform"} <= names
    assert names - {heading for heading, _ in list_page_names(page)} == set()


def test_page_keeps_released_names(page):
    lines = Path(__file__).with_name("released_names.txt").read_text(encoding="utf-8").splitlines()
    expected = set()
    for line in lines:
        heading, _, names = line.partition(" =")
        expected |= {(heading, name) for name in ["", *names.split()]}
    assert expected - set(list_page_names(page)) == set()
