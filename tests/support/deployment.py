"""Parses the files under deploy/ with the tools that consume them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def skip_or_fail_in_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def run_program(program, *arguments):
    if not shutil.which(program):
        skip_or_fail_in_ci(f"{program} is not installed")
    result = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def load_compose_services():
    use_plugin = shutil.which("docker") and not shutil.which("docker-compose")
    program = ["docker", "compose"] if use_plugin else ["docker-compose"]
    if use_plugin and subprocess.run([*program, "version"], capture_output=True).returncode:
        skip_or_fail_in_ci("Docker Compose is not installed")
    arguments = ["--file", DEPLOY / "compose.yaml", "config", "--format", "json"]
    return json.loads(run_program(*program, *arguments))["services"]


def parse_dockerfile():
    """Return the Dockerfile's instructions as (keyword, arguments) pairs."""
    text = re.sub(r"(?m)^#.*\n", "", (DEPLOY / "Dockerfile").read_text()).replace("\\\n", " ")
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line]
