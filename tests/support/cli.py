"""Runs the command line in the test process."""

import json

from typer.testing import CliRunner

from stream_tsc.cli import app


def invoke_cli(*arguments, catch_exceptions=False):
    """Run `stream-tsc` with `arguments`, and return the result. Exceptions propagate by default."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=catch_exceptions)


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]
