from dataclasses import replace

import numpy as np
import pytest

from stream_tsc.core.batches import Predictions
from stream_tsc.core.events import LabelInterval
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.monitoring.fleet import label_join
from stream_tsc.monitoring.fleet.alarm_transitions import update_fleet_alarms
from stream_tsc.monitoring.fleet.monitor import OTHER_CLASS, FleetMonitor
from tests.support.models import make_random_model

WINDOW, PERIOD_US = 32, 20_000
CENTER_LAG_US = 15 * PERIOD_US  # from the center of a window to its end
IMPORTED_MODEL = make_random_model(channels=2, window=WINDOW)
VALIDATED_MODEL = replace(
    IMPORTED_MODEL, training={"held_out_confidence": 0.9, "held_out_accuracy": 0.93}
)
CLASSES = VALIDATED_MODEL.classes


class SimulatedFleet:
    """Devices that change class about every 500 windows, with errors in bursts of 8 windows."""

    def __init__(self, devices, hop=WINDOW, model=VALIDATED_MODEL, mute=()):
        self.rng = np.random.default_rng(0)
        self.names = np.array([f"d{n}" for n in range(devices)], object)
        self.y_true = self.rng.integers(3, size=devices)
        self.hop, self.model, self.time_us, self.open_alarms = hop, model, 0, {}
        self.restart_monitor(mute)

    def restart_monitor(self, mute=()):
        self.monitor = FleetMonitor(self.model, self.hop, MonitoringRules(mute=mute), 300_000)

    def simulate_windows(self, windows, confidence=0.87, error=0.08, score=0.04, fixed_class=None):
        alarms, count, steps = [], len(self.names), 8 * WINDOW // self.hop
        for _ in range(windows // 8):
            changes_class = self.rng.random(count) < 8 / 500
            self.y_true[changes_class] = self.rng.integers(3, size=changes_class.sum())
            y_true = self.y_true if fixed_class is None else np.full(count, fixed_class)
            y_pred = (y_true + (self.rng.random(count) < error)) % 3
            confidences = np.clip(self.rng.normal(confidence, 0.1, count), 0.4, 1)[:, None]
            rows = np.where(np.arange(3) == y_pred[:, None], confidences, (1 - confidences) / 2)
            time = self.time_us + np.arange(steps) * self.hop * PERIOD_US
            scores = np.full((8 * count, 2), [0.04, score], np.float32)
            predictions = make_predictions(
                np.tile(self.names, steps), time.repeat(count), np.tile(rows, (steps, 1))
            )
            self.monitor.add_predictions(predictions, scores)
            interval = self.time_us - CENTER_LAG_US, time[-1] - CENTER_LAG_US
            pairs = zip(self.names, y_true, strict=True)
            self.monitor.add_labels(
                [LabelInterval(name, *interval, CLASSES[label]) for name, label in pairs]
            )
            self.time_us += 8 * WINDOW * PERIOD_US
            alarms += update_fleet_alarms(
                self.open_alarms, self.monitor.get_drift_statuses(), self.model.channels
            )
        return [(alarm.kind, alarm.state) for alarm in alarms]


def make_predictions(device, time, probabilities):
    zero = np.zeros(len(time), np.int64)
    columns = np.array(device, object), np.array(time, "M8[us]"), np.float32(probabilities)
    return Predictions(*columns, CLASSES, zero, zero, zero > 0)


@pytest.mark.parametrize("model", [VALIDATED_MODEL, IMPORTED_MODEL], ids=["validated", "imported"])
@pytest.mark.parametrize("hop", [1, 16, WINDOW])
@pytest.mark.parametrize(("devices", "windows"), [(1, 4000), (30, 1000), (1000, 64)])
def test_stationary_fleet_raises_no_alarm(devices, windows, hop, model):
    fleet = SimulatedFleet(devices, hop, model)
    assert fleet.simulate_windows(windows) == []
    assert fleet.monitor.labeled_counts.total() == devices * windows * WINDOW // hop
    assert fleet.monitor.accuracy == pytest.approx(0.92, abs=0.06)


FAULTS = {
    "confidence": {"confidence": 0.6},
    "error_rate": {"error": 0.6},
    "channel_drift": {"score": 0.9},
}


@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("healthy_windows", [0, 200])
def test_alarm_is_raised_once_and_cleared_once_across_restart(kind, healthy_windows):
    fleet = SimulatedFleet(30)
    assert fleet.simulate_windows(healthy_windows) == []
    assert fleet.simulate_windows(200, **FAULTS[kind]) == [(kind, "raised")]
    fleet.restart_monitor()
    assert fleet.simulate_windows(200, **FAULTS[kind]) == []
    assert fleet.simulate_windows(200) == [(kind, "cleared")]


def test_confidence_drop_is_detected_without_held_out_metrics():
    fleet = SimulatedFleet(30, model=IMPORTED_MODEL)
    assert fleet.simulate_windows(200) == []
    assert fleet.simulate_windows(200, confidence=0.6) == [("confidence", "raised")]
    assert fleet.simulate_windows(200) == [("confidence", "cleared")]


@pytest.mark.parametrize("restart", [False, True])
def test_persistent_class_mix_shift_becomes_baseline(restart):
    fleet = SimulatedFleet(200)
    assert fleet.simulate_windows(200) == []
    assert fleet.simulate_windows(100, fixed_class=1) == [("class_mix", "raised")]
    if restart:
        fleet.restart_monitor()
    assert fleet.simulate_windows(300, fixed_class=1) == []
    assert fleet.simulate_windows(400, fixed_class=1) == [("class_mix", "cleared")]


def test_class_change_of_single_device_raises_no_alarm():
    fleet = SimulatedFleet(1)
    assert (
        fleet.simulate_windows(2000, fixed_class=0) + fleet.simulate_windows(2000, fixed_class=1)
        == []
    )


def test_nan_inputs_do_not_disable_detectors():
    fleet = SimulatedFleet(30)
    fleet.simulate_windows(16, confidence=np.nan, score=np.nan)
    raised = fleet.simulate_windows(200, confidence=0.6, score=0.9)
    assert sorted(raised) == [("channel_drift", "raised"), ("confidence", "raised")]
    assert np.isfinite(fleet.monitor.score_sums).all()


def test_muting_clears_open_alarm_and_suppresses_new_alarms():
    fleet = SimulatedFleet(30)
    fleet.simulate_windows(200, score=0.9)
    fleet.restart_monitor(mute=("channel_drift",))
    assert fleet.simulate_windows(200, score=0.9) == [("channel_drift", "cleared")]


def test_label_join_handles_early_duplicate_unmatched_and_unknown_labels(monkeypatch):
    monkeypatch.setattr(label_join, "MAX_PENDING_LABELS", 8)
    monitor = FleetMonitor(VALIDATED_MODEL, 4, MonitoringRules(), 1000)
    monitor.add_labels([LabelInterval("a", 0, 49, "class0")])
    predictions = make_predictions(["a"] * 100, CENTER_LAG_US + np.arange(100), [[1, 0, 0]] * 100)
    monitor.add_predictions(predictions, np.empty((0, 2), np.float32))
    assert monitor.labeled_counts == {"class0": 50}
    monitor.add_labels([LabelInterval("a", 0, 49, "class0"), LabelInterval("a", 40, 59, "class1")])
    monitor.add_labels([LabelInterval("a", CENTER_LAG_US + 70, CENTER_LAG_US + 70, "flying")])
    assert monitor.labeled_counts == {"class0": 50, "class1": 10, OTHER_CLASS: 1}
    assert monitor.recall == {"class0": 1, "class1": 0, OTHER_CLASS: 0}
    assert monitor.unmatched_label_count == 1
    monitor.add_labels([LabelInterval(f"other_worker{n}", 0, 9, "class0") for n in range(100)])
    assert monitor.unmatched_label_count >= 1 + 100 - 8
