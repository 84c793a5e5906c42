import json

from tests.support.cli import invoke_cli
from tests.support.models import make_random_model


def test_inspect_prints_model_spec(tmp_path):
    model, path = make_random_model(channels=2, window=32, hop=4), tmp_path / "model.stsc"
    model.save(path)
    record = json.loads(invoke_cli("inspect", path, "--json").stdout)
    assert (record["id"], record["channels"], record["window"]) == (model.id, ["c0", "c1"], 32)
    assert record["bytes_per_device"] >= 32 * 2 * 4
    text = invoke_cli("inspect", path).stdout
    assert all(expected in text for expected in (model.id, "c0, c1", "32 (0.64 s)", "50 Hz"))
