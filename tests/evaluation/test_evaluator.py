import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_tsc import InputError, Stream, load
from stream_tsc.evaluation import evaluator
from tests.support.cli import invoke_cli
from tests.support.labeled_data import (
    convert_table_to_recording,
    make_tone_fleet_table,
    make_tone_table,
)


def run_evaluate(trained_model, table, directory, *flags):
    table.write_parquet(directory / "test.parquet")
    return invoke_cli("evaluate", trained_model[0], directory / "test.parquet", *flags).stdout


def test_train_prints_configuration_progress_and_metrics(trained_model, markup_label):
    _, result = trained_model
    assert "Channels 'x', 'y'\n" in result.stdout
    assert "Window 32 samples (0.64 s), hop 4 samples (0.08 s)" in result.stdout
    assert "Computing features" in result.stderr
    assert "Held-out accuracy" in result.stdout
    assert repr(markup_label) in result.stdout


@pytest.mark.parametrize("output", ["missing/model.stsc", ".", "absent.csv"])
def test_train_validates_output_path_before_reading_input(output, tmp_path):
    with pytest.raises(InputError, match="cannot write"):
        invoke_cli("train", tmp_path / "absent.csv", "-o", tmp_path / output)


def test_evaluate_matches_stream_predictions_with_reordered_channels(trained_model, tmp_path):
    table = make_tone_table({"a": [("slow", 500)], "b": [("fast", 300)]}, seed=1, noise=0.8)
    out = Stream(load(trained_model[0])).push(
        table["device"].to_list(), table["time"].to_numpy(), table["x", "y"].to_numpy()
    )
    reordered = table.with_columns(spare=1.0).select("spare", "y", "label", "x", "time", "device")

    result = json.loads(run_evaluate(trained_model, reordered, tmp_path, "--json"))

    assert result["windows"] == len(out)
    assert result["accuracy"] == np.mean(out.label == np.where(out.device == "a", "slow", "fast"))


def test_unknown_labels_count_as_errors_and_are_reported(trained_model, tmp_path):
    table = make_tone_table({"a": [("slow", 200)], "b": [("odd", 200)]})
    result = json.loads(run_evaluate(trained_model, table, tmp_path, "--json"))
    assert (result["accuracy"], result["unknown_labels"]) == (0.5, ["odd"])
    assert "no such class: 'odd'" in run_evaluate(trained_model, table, tmp_path)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_tone_fleet_table(1).drop("y"), "y"),
        (make_tone_fleet_table(1).drop("label"), "no labels"),
        (make_tone_fleet_table(1).head(20), "longer than the data"),
    ],
)
def test_evaluate_rejects_invalid_recording(table, message, trained_model, tmp_path):
    with pytest.raises(InputError, match=rf"\b{message}\b"):
        run_evaluate(trained_model, table, tmp_path)


def test_debounce_and_confidence_flags_change_event_metrics(trained_model, tmp_path):
    table = make_tone_fleet_table(2, seed=1, noise=0.8)
    default, raw, abstaining = (
        json.loads(run_evaluate(trained_model, table, tmp_path, "--json", *flags))["operator"]
        for flags in ([], ["--debounce", 0], ["--confidence-floor", 1])
    )
    assert default["event_changes"] < raw["event_changes"] == raw["label_changes"]
    assert raw["event_accuracy"] == raw["newest_label_accuracy"]
    assert default["unknown_share"] == abstaining["false_events"] == 0 < abstaining["unknown_share"]
    assert "per device-hour" in run_evaluate(trained_model, table, tmp_path)
    with pytest.raises(InputError, match="debounce"):
        run_evaluate(trained_model, table, tmp_path, "--debounce", -1)


def test_event_metrics_are_omitted_for_archive_cases(trained_model, tmp_path):
    cases = replace(
        convert_table_to_recording(make_tone_table({"a": [("slow", 32)]}), tmp_path), has_cases=True
    )
    assert "operator" not in msgspec.to_builtins(
        evaluator.evaluate_model(load(trained_model[0]), cases)
    )
