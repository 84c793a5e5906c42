import numpy as np
import polars as pl
import pytest

from stream_tsc import InputError, load
from stream_tsc.evaluation.evaluator import evaluate_model
from stream_tsc.recordings.loader import read_recording
from stream_tsc.training.rocket import logistic, ridge
from stream_tsc.training.trainer import resolve_spec, train_model
from tests.support.labeled_data import (
    DEFAULT_LABEL_RUNS,
    convert_table_to_recording,
    make_tone_fleet_table,
    make_tone_table,
)

SMALL_MODEL_OPTIONS = {"window": 32, "features": 840}


@pytest.mark.parametrize("head", ["ridge", "logistic regression"])
@pytest.mark.parametrize("devices", [1, 5])
def test_saved_model_classifies_unseen_devices(head, devices, tmp_path, monkeypatch):
    if head != "ridge":
        monkeypatch.setattr(ridge, "MAX_WINDOWS", 10)
        monkeypatch.setattr(logistic, "MIN_STEPS", 60)
    stages = {}

    def record_progress(stage, done, total):
        stages[stage] = done / total

    trained = train_model(
        convert_table_to_recording(make_tone_fleet_table(devices), tmp_path),
        progress=record_progress,
        **SMALL_MODEL_OPTIONS,
    )
    trained.save(tmp_path / "model.stsc")
    model = load(tmp_path / "model.stsc")

    assert model.training["head"] == head
    assert model.training["held_out_accuracy"] > 0.85
    assert set(stages.values()) == {1}
    assert (
        evaluate_model(
            model, convert_table_to_recording(make_tone_fleet_table(seed=1), tmp_path)
        ).single_label_accuracy
        > 0.97
    )


def test_held_out_accuracy_and_calibration_generalize_to_test_data(tmp_path):
    model = train_model(
        convert_table_to_recording(make_tone_fleet_table(12, noise=1.8), tmp_path),
        **SMALL_MODEL_OPTIONS,
    )
    result = evaluate_model(
        model, convert_table_to_recording(make_tone_fleet_table(30, noise=1.8, seed=1), tmp_path)
    )
    assert 0.45 < result.accuracy < 0.85
    assert model.training["held_out_accuracy"] == pytest.approx(result.accuracy, abs=0.06)
    assert result.calibration_error < 0.05


def test_uninformative_labels_give_chance_held_out_accuracy(tmp_path):
    table = make_tone_table({f"d{index}": [("slow", 400)] for index in range(24)})
    table = table.with_columns(label=(pl.int_range(pl.len()) // 400 % 2).cast(pl.String))
    assert (
        train_model(convert_table_to_recording(table, tmp_path), **SMALL_MODEL_OPTIONS).training[
            "held_out_accuracy"
        ]
        < 0.6
    )


def test_training_learns_class_present_on_one_device(tmp_path):
    table = pl.concat([make_tone_fleet_table(), make_tone_table({"rare": [("odd", 400)]})])
    model = train_model(convert_table_to_recording(table, tmp_path), **SMALL_MODEL_OPTIONS)
    assert model.training["held_out_recall"]["odd"] > 0.9
    assert (
        evaluate_model(
            model, convert_table_to_recording(make_tone_table({"new": [("odd", 400)]}, 1), tmp_path)
        ).accuracy
        > 0.9
    )


def test_metadata_lists_classes_and_devices_without_windows(tmp_path):
    table = make_tone_table(
        {"a": [*DEFAULT_LABEL_RUNS, ("odd", 3), ("slow", 99)], "brief": [("slow", 20)]}
    )
    model = train_model(convert_table_to_recording(table, tmp_path), **SMALL_MODEL_OPTIONS)
    assert model.classes == ["brisk", "fast", "slow"]
    assert (model.training["classes_left_out"], model.training["devices_left_out"]) == (["odd"], 1)


def test_seed_determines_model_id(tmp_path):
    recording = convert_table_to_recording(make_tone_fleet_table(), tmp_path)
    first, repeated, other = (
        train_model(recording, seed=seed, **SMALL_MODEL_OPTIONS).id for seed in (1, 1, 2)
    )
    assert first == repeated != other


def test_evaluation_resamples_recording_with_gaps_to_model_rate(tmp_path):
    model = train_model(
        convert_table_to_recording(make_tone_fleet_table(), tmp_path), **SMALL_MODEL_OPTIONS
    )
    table = make_tone_fleet_table(2, seed=1)
    doubled = pl.concat([table, table.with_columns(pl.col("time") + pl.duration(milliseconds=10))])
    with_gaps = doubled.sort("device", "time").filter(pl.int_range(pl.len()) % 97 != 50)
    original, resampled = (
        evaluate_model(model, convert_table_to_recording(source, tmp_path))
        for source in (table, with_gaps)
    )
    assert resampled.windows == pytest.approx(original.windows, rel=0.02)
    assert resampled.single_label_accuracy > 0.95


@pytest.mark.parametrize(
    ("rate", "run", "window", "hop", "expected"),
    [
        (50, 300, None, None, (128, 16)),
        (50, 100, None, None, (64, 8)),
        (50, 3, None, None, (16, 2)),
        (1 / 60, 300, None, None, (32, 4)),
        (50, 300, "2.56s", "100ms", (128, 5)),
        (50, 300, "100", None, (100, 8)),
        (1 / 60, 300, "1h", "5min", (60, 5)),
    ],
)
def test_resolve_spec_converts_and_defaults_window_and_hop(
    rate, run, window, hop, expected, tmp_path
):
    table = make_tone_table({"a": [("slow", 2000), ("fast", run)] * 8}, rate=rate)
    spec = resolve_spec(convert_table_to_recording(table, tmp_path), window, hop)
    assert (spec.window, spec.hop) == expected


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([("slow", 300)], {}, "only one class"),
        ([(None, 300)], {}, "no labels"),
        ([("slow", 300), ("fast", 5)], {}, "shorter --window"),
        ([("slow", 5), (None, 300), ("fast", 5)], {}, "mostly unlabeled"),
        (DEFAULT_LABEL_RUNS, {"window": 5000}, "longer than the data"),
        (DEFAULT_LABEL_RUNS, {"window": 8}, "9"),
        (DEFAULT_LABEL_RUNS, {"window": "soon"}, "number of samples"),
        (DEFAULT_LABEL_RUNS, {"hop": 0}, "hop must be"),
        (DEFAULT_LABEL_RUNS, {"hop": "1ms"}, "less than one sample"),
        (DEFAULT_LABEL_RUNS, {"kind": "oracle"}, "choose minirocket"),
        (DEFAULT_LABEL_RUNS, {"seed": -1}, "seed"),
        (DEFAULT_LABEL_RUNS, {"features": 0}, "features"),
    ],
)
def test_train_model_rejects_invalid_data_and_options(runs, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train_model(convert_table_to_recording(make_tone_table({"a": runs}), tmp_path), **options)


def test_ucr_case_is_used_as_one_window(tmp_path):
    rng = np.random.default_rng(0)
    lines = [
        ",".join(map(str, rng.normal(0, deviation, 30))) + f":{label}\n"
        for label, deviation in [("a", 1), ("b", 5)] * 6
    ]
    (tmp_path / "cases.ts").write_text("@classLabel true a b\n@data\n" + "".join(lines))
    cases = read_recording([tmp_path / "cases.ts"])
    model = train_model(cases, features=840)
    assert (model.window, model.rate) == (30, None)
    assert evaluate_model(model, cases).windows == 12
