import json

import numpy as np
import polars as pl
import pytest

from stream_tsc import InputError
from tests.support.cli import invoke_cli
from tests.support.labeled_data import make_tone_fleet_table
from tests.support.models import make_random_model


@pytest.fixture
def input_paths(tmp_path):
    """Paths of a model and of an unlabeled recording with jitter and a gap."""
    model = make_random_model(channels=2)
    model.save(tmp_path / "model.stsc")
    table = make_tone_fleet_table(2).rename({"x": "c0", "y": "c1"}).drop("label")
    jitter = np.random.default_rng(0).integers(-2000, 2000, len(table)).astype("m8[us]")
    table = table.with_columns(pl.col("time") + pl.Series(jitter))
    pl.concat([table[:1203], table[1250:]]).write_parquet(tmp_path / "data.parquet")
    return tmp_path / "model.stsc", tmp_path / "data.parquet"


def run_explain(input_paths, *flags):
    return json.loads(invoke_cli("explain", *input_paths, "--json", *flags).stdout)


def run_classify(input_paths, *flags):
    return list(map(json.loads, invoke_cli("classify", *input_paths, *flags).stdout.splitlines()))


def assert_same_window(explanation, prediction):
    for key in "device", "time", "label", "model":
        assert explanation[key] == prediction[key]
    assert explanation["probabilities"] == pytest.approx(prediction["probabilities"], abs=2e-6)


@pytest.mark.parametrize("hop", [4, 7])
def test_device_and_time_flags_select_predicted_window(input_paths, hop):
    for prediction in run_classify(input_paths, "--hop", hop)[::-101]:
        explanation = run_explain(
            input_paths, "--device", prediction["device"], "--time", prediction["time"]
        )
        assert_same_window(explanation, prediction)


def test_nth_flag_selects_among_windows_with_equal_timestamps(input_paths):
    table = pl.read_parquet(input_paths[1]).filter(device="d0")
    table.with_columns(pl.col("time").dt.truncate("1s")).write_parquet(input_paths[1])
    predictions = run_classify(input_paths, "--order", "arrival")
    second = [item for item in predictions if item["time"] == predictions[40]["time"]][1]
    explanation = run_explain(
        input_paths, "--order", "arrival", "--time", second["time"], "--nth", 2
    )
    assert_same_window(explanation, second)
    assert explanation["chosen"].startswith("number 2 of")


def test_unknown_device_or_time_raises_input_error(input_paths):
    first = run_classify(input_paths)[0]
    for flags, message in [
        (["--device", "d00"], "closest are 'd0'"),
        (["--device", "d0", "--time", "2001-01-01"], f"nearest ends at {first['time']}"),
        (["--time", "noon"], "ISO 8601"),
    ]:
        with pytest.raises(InputError, match=message):
            run_explain(input_paths, *flags)


def test_selection_without_time_reports_reason(input_paths):
    predictions = run_classify(input_paths)
    explanation = run_explain(input_paths)
    assert_same_window(explanation, max(predictions, key=lambda item: item["confidence"]))
    assert "most confident prediction" in explanation["chosen"]

    explanation = run_explain(input_paths, "--class", "class2")
    assert_same_window(
        explanation, max(predictions, key=lambda item: item["probabilities"]["class2"])
    )
    assert explanation["class"] == "class2"

    true_label = max(predictions, key=lambda item: item["confidence"])["label"]
    pl.read_parquet(input_paths[1]).with_columns(label=pl.lit(true_label)).write_parquet(
        input_paths[1]
    )
    explanation = run_explain(input_paths)
    assert explanation["label"] != explanation["true_label"] == true_label
    assert "most confident mistake" in explanation["chosen"]
