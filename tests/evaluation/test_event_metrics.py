from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_tsc import load
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.evaluation.event_metrics import compute_event_metrics
from stream_tsc.recordings.labeled_windows import cut_recording
from tests.support.labeled_data import convert_table_to_recording, make_tone_table


def simulate_event_metrics(trained_model, directory, y_true, predicted, rate=50.0, debounce=1):
    """Compute event metrics for one-hot predictions of each window's last label in `predicted`."""
    model = load(trained_model[0])
    model = replace(model, spec=msgspec.structs.replace(model.spec, rate=rate))
    recording, cut = cut_recording(
        convert_table_to_recording(make_tone_table(y_true), directory), 32, 4, rate
    )
    labels = make_tone_table(predicted)["label"].to_numpy()[cut.source_row[cut.windows.start + 31]]
    probabilities = np.float32(labels[:, None] == np.array(model.classes))
    return compute_event_metrics(
        model, recording, cut, probabilities, MonitoringRules(debounce=debounce)
    )


def test_delays_are_measured_from_label_change_and_first_correct_prediction(
    trained_model, tmp_path
):
    y_true = {"a": [("slow", 200), ("fast", 200), ("slow", 100)], "b": [("fast", 100)]}
    predicted = {"a": [("slow", 220), ("fast", 280)], "b": [("fast", 100)]}
    metrics = simulate_event_metrics(trained_model, tmp_path, y_true, predicted)
    assert (metrics.label_changes, metrics.event_changes, metrics.false_events) == (1, 1, 0)
    assert (metrics.lasting_changes, metrics.lasting_changes_found) == (2, 1)
    # The first correct window ends at row 223, and six more confirm the event.
    assert (metrics.detection_delay_seconds, metrics.added_delay_seconds) == (47 / 50, 24 / 50)
    assert metrics.newest_label_accuracy == pytest.approx(1 - (5 + 25) / 136)
    assert metrics.event_accuracy == pytest.approx(1 - (5 + 25 + 3 * 6) / 136)


@pytest.mark.parametrize(("middle", "false_count"), [("slow", 1), (None, 0), ("fast", 0)])
def test_false_event_is_counted_only_when_labels_contradict_it(
    middle, false_count, trained_model, tmp_path
):
    y_true = {"a": [("slow", 200), (middle, 60), ("slow", 172)]}
    predicted = {"a": [("slow", 200), ("fast", 60), ("slow", 172)]}
    metrics = simulate_event_metrics(trained_model, tmp_path, y_true, predicted)
    assert (metrics.event_changes, metrics.false_events) == (2, false_count)
    assert metrics.false_events_per_device_hour == pytest.approx(
        false_count * 3600 / (101 * 4 / 50)
    )
    assert metrics.lasting_changes == (middle == "fast")


def test_event_before_label_start_is_detected_without_delay(trained_model, tmp_path):
    y_true = {"a": [("slow", 200), (None, 100), ("fast", 100)]}
    metrics = simulate_event_metrics(
        trained_model, tmp_path, y_true, {"a": [("slow", 200), ("fast", 200)]}
    )
    assert (metrics.lasting_changes_found, metrics.detection_delay_seconds) == (1, None)


def test_time_metrics_are_none_without_rate_or_events(trained_model, tmp_path):
    runs = {"a": [("slow", 200), ("fast", 200)]}
    metrics = simulate_event_metrics(trained_model, tmp_path, runs, runs, rate=None)
    assert metrics.lasting_changes_found == 1
    assert metrics.detection_delay_seconds is metrics.false_events_per_device_hour is None
    metrics = simulate_event_metrics(trained_model, tmp_path, runs, runs, debounce=1000)
    assert (metrics.event_changes, metrics.event_accuracy, metrics.added_delay_seconds) == (
        0,
        0,
        None,
    )
