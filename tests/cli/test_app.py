import subprocess
import sys

import typer

from stream_tsc.cli import app


def test_app_registers_documented_command_names():
    expected = "demo train compare evaluate explain classify inspect check run replay record import"
    assert " ".join(typer.main.get_command(app).commands) == expected


def test_help_does_not_import_numba_or_scikit_learn():
    program = (
        "import sys; from stream_tsc.cli import app; app(['run', '--help'], standalone_mode=False);"
        "assert not {'numba', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)
