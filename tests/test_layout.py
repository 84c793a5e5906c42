"""Conventions of the repository's layout that import-linter does not check."""

import re
import tomllib

from tests.support.documentation import ROOT


def test_no_module_imports_a_test_module():
    pattern = re.compile(r"^\s*(?:from|import) tests\b.*\b(?:test_\w+|conftest)\b", re.MULTILINE)
    paths = [*(ROOT / "tests").rglob("*.py"), *(ROOT / "benchmarks").rglob("*.py")]
    assert [path for path in paths if pattern.search(path.read_text())] == []


def test_pyproject_lists_every_package():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    expected = {
        ".".join([package, *path.parent.relative_to(ROOT / directory).parts])
        for package, directory in config["package-dir"].items()
        for path in (ROOT / directory).rglob("*.py")
    }
    assert set(config["packages"]) == expected
