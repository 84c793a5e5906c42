import io
import re

from rich.console import Console

from stream_tsc.demo import runner


def test_demo_reports_same_accuracy_in_plain_and_live_views(monkeypatch, capsys):
    model = runner._train_demo_model(Console())
    monkeypatch.setattr(runner, "_train_demo_model", lambda console: model)
    runner.run_demo()
    plain_output = capsys.readouterr().out
    accuracy = re.search(r"Accuracy ([\d.]+)%", plain_output)[1]
    assert float(accuracy) > 70
    assert re.search(r"Speed [\d,]+ samples", plain_output)

    terminal = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, width=80)
    monkeypatch.setattr(runner, "Console", lambda **_: terminal)
    monkeypatch.setattr(runner, "PLAYBACK_SPEED", 1e6)
    monkeypatch.setattr(runner, "MESSAGES_PER_FRAME", 5000)
    runner.run_demo()
    assert f"{accuracy}% correct" in terminal.file.getvalue()
