import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from stream_tsc import InputError
from stream_tsc.tools import file_classifier
from tests.support.cli import invoke_cli, parse_json_lines
from tests.support.models import make_random_model


@pytest.fixture(scope="module")
def model():
    return make_random_model(channels=2, window=32, hop=4)


@pytest.fixture
def paths(model, tmp_path):
    model.save(tmp_path / "model.stsc")
    return tmp_path / "model.stsc", tmp_path / "data.parquet"


def make_table(row_count):
    values = np.random.default_rng(0).normal(size=(row_count, 2)).astype(np.float32)
    return pl.DataFrame({"c1": values[:, 1], "c0": values[:, 0]})


def test_chunked_predictions_equal_batch_predictions(model, paths, monkeypatch):
    monkeypatch.setattr(file_classifier, "CHUNK_ROWS", 37)
    data = make_table(400).with_columns(device=pl.Series(["a", "b"] * 200))
    data.write_parquet(paths[1])
    result = invoke_cli("classify", *paths, "--hop", 5)
    records = parse_json_lines(result)
    for name in "ab":
        device_records = [record for record in records if record["device"] == name]
        values = data.filter(device=name).select("c0", "c1").to_numpy()
        windows = np.lib.stride_tricks.sliding_window_view(values, 32, axis=0)[::5]
        actual = [list(record["probabilities"].values()) for record in device_records]
        np.testing.assert_allclose(actual, model.predict_proba(windows), atol=1e-4)
        assert device_records[0]["time"] == "1970-01-01T00:00:00.620000Z"
    assert result.stderr == ""


def test_classify_reports_dropped_sample_count(paths):
    data = make_table(100).with_columns(time=1_798_884_000_000 + 20 * pl.int_range(100))
    pl.concat([data[:50], data[49:]]).write_parquet(paths[1])
    result = invoke_cli("classify", *paths)
    assert len(result.stdout.splitlines()) == 18
    assert "Dropped 1 of 101 samples" in result.stderr


def test_classify_rejects_file_shorter_than_window(paths):
    make_table(31).write_parquet(paths[1])
    with pytest.raises(InputError, match=r"window of 32 .* has 31"):
        invoke_cli("classify", *paths)


def test_classify_exits_without_error_output_on_broken_pipe(paths):
    make_table(20_000).write_parquet(paths[1])
    command = [sys.executable, "-c", "from stream_tsc.cli import main; main()", "classify", *paths]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert "label" in json.loads(process.stdout.readline())
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("emit", ["predictions", "events", "drift"])
def test_output_is_independent_of_chunk_size(paths, monkeypatch, emit):
    sample_index = pl.int_range(3000) // 3
    time = 1_798_884_000_000 + 20 * sample_index + 60_000 * (sample_index // 400)
    make_table(3000).with_columns(device=pl.Series(list("bca") * 1000), time=time).write_parquet(
        paths[1]
    )
    arguments = "classify", *paths, "--emit", emit, "--silent-seconds", 10, "--debounce", 0.1
    expected = parse_json_lines(invoke_cli(*arguments))
    monkeypatch.setattr(file_classifier, "CHUNK_ROWS", 37)
    assert len(expected) >= 3
    assert parse_json_lines(invoke_cli(*arguments)) == expected


def test_label_column_enables_accuracy_and_error_rate_alarm(model, paths):
    replace(model, training={"held_out_accuracy": 0.99}).save(paths[0])
    make_table(20_000).with_columns(label=pl.lit("class1")).write_parquet(paths[1])
    result = invoke_cli("classify", *paths)
    is_correct = [record["label"] == "class1" for record in parse_json_lines(result)]
    assert f"Accuracy {np.mean(is_correct):.1%} on {len(is_correct):,} " in result.stderr
    (alarm,) = parse_json_lines(invoke_cli("classify", *paths, "--emit", "drift"))
    assert (alarm["device"], alarm["kind"], alarm["state"]) == (None, "error_rate", "raised")
    assert invoke_cli("classify", *paths, "--emit", "drift", "--mute", "error_rate").stdout == ""


def test_emit_dead_reports_dropped_samples_and_unreadable_files(paths):
    data = make_table(100).with_columns(time=1_798_884_000_000 + 20 * pl.int_range(100))
    pl.concat([data[:50], data[49:]]).write_parquet(paths[1])
    (dead_letter,) = parse_json_lines(invoke_cli("classify", *paths, "--emit", "dead"))
    assert (dead_letter["reason"], dead_letter["samples"]) == ("repeated", 1)

    invalid_path = paths[1].with_suffix(".csv")
    invalid_path.write_text("c0,c1\n" + "1,2\n" * 50 + "1,oops\n")
    result = invoke_cli("classify", paths[0], invalid_path, "--emit", "dead", catch_exceptions=True)
    (dead_letter,) = parse_json_lines(result)
    assert result.exit_code != 0
    assert dead_letter["reason"] == "unreadable"
    assert "row 51" in dead_letter["detail"]
