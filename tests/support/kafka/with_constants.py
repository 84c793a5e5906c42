"""Runs `stream-tsc` with the constants patched that the first argument lists as a JSON object."""

import json
import sys
from importlib.metadata import entry_points
from unittest.mock import patch

if __name__ == "__main__":
    for constant, value in json.loads(sys.argv.pop(1)).items():
        patch(constant, value).start()
    sys.exit(entry_points(group="console_scripts")["stream-tsc"].load()())
