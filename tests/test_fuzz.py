import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize("target", ["models", "snapshots", "decoders"])
def test_short_fuzz_run_exits_without_errors(target):
    """`make fuzz` runs more cases."""
    command = [sys.executable, "-m", "tests.support.fuzz", target, "--cases", "500"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "rejected" in result.stdout
    assert "accepted" in result.stdout
