"""Run the code blocks of a Markdown page.

In order: a block that starts with `# file: NAME` is written to that file, a python block is
executed, and so is every `$ mixsel` line of a console block.
"""

import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

from click.testing import CliRunner

from mixsel.cli import main
from mixsel.plugin.registry import get_registry
from support import EXAMPLES

CODE_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def run_page(page, directory, monkeypatch):
    """Run `page` in `directory`, beside a copy of examples/."""
    shutil.copytree(EXAMPLES, directory / "examples")
    monkeypatch.chdir(directory)
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    text = page.read_text(encoding="utf-8")
    for match in CODE_BLOCK.finditer(text):
        language = match[2]
        block = textwrap.dedent(match[3])
        if header := re.match(r"# file: (\S+)\n", block):
            path = directory / header[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block[header.end() :], encoding="utf-8")
        elif language == "python":
            padding = "\n" * text.count("\n", 0, match.start(3))  # tracebacks give the page's line
            exec(compile(padding + block, page, "exec"), vars(module))
        elif language == "console":
            run_commands(block)


def run_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("$ mixsel"):
            words = shlex.split(line, comments=True)[2:]
            end = min((words.index(word) for word in (">", "|") if word in words), default=None)
            with patch.dict(get_registry().entries):  # what --plugin loads ends with the command
                result = CliRunner().invoke(main, words[:end], catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"
            if end and words[end] == ">":
                Path(words[end + 1]).write_text(result.stdout, encoding="utf-8")
