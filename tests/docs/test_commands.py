"""The CLI parses every command in the documentation."""

import re
import shlex
import tomllib

import pytest
import typer

from stream_tsc.cli import app
from tests.support.cli import invoke_cli
from tests.support.documentation import DOCS, ROOT, parse_markdown


def extract_shell_commands(page):
    blocks = (token.content for token in parse_markdown(page) if token.info == "sh")
    text = "".join(blocks).replace("\\\n", "")
    for words in re.findall(r"(?m)(?:^|\| )stream-tsc (\w[^#>|\n]*)", text):
        yield pytest.param(shlex.split(words), id=f"{page.name}: {words.strip()}")


PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


@pytest.mark.parametrize("words", [case for page in PAGES for case in extract_shell_commands(page)])
def test_documented_command_parses(words):
    name, *rest = words
    context = typer.main.get_command(app).commands[name].make_context(name, rest)
    assert context.args == []


def test_version_flag_prints_package_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    result = invoke_cli("--version")
    assert (result.exit_code, result.output) == (0, f"stream-tsc {version}\n")
