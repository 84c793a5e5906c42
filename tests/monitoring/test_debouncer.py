from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_tsc.core.batches import Predictions
from stream_tsc.core.events import EventBatch
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.monitoring.debouncer import Debouncer
from stream_tsc.streaming.state_store import DeviceStateStore
from tests.support.models import make_random_model

WINDOW, HOP, PERIOD_US = 32, 4, 20_000
BASE_MODEL = make_random_model(window=WINDOW, hop=HOP)
START_US = 1_700_000_000_000_000


def make_model(classes, rate=50.0):
    spec = msgspec.structs.replace(BASE_MODEL.spec, classes=tuple(classes), rate=rate)
    return replace(BASE_MODEL, spec=spec)


class DebouncerHarness:
    """Passes synthetic predictions to a `Debouncer`."""

    def __init__(self, classes="abc", hop=HOP, rate=50.0, **rules):
        self.state, self.classes = DeviceStateStore(), list(classes)
        self.hop, self.now_us = hop, START_US
        model = make_model(classes, rate)
        self.debouncer = Debouncer(self.state, model, hop, MonitoringRules(**rules))

    def set_classes(self, classes):
        self.classes = list(classes)
        self.debouncer.set_model(make_model(classes), self.hop)

    def push_predictions(self, device, time, probabilities):
        indices, rows = self.state.register_devices(list(device)), np.arange(len(time))
        columns = self.state.names[indices], time.view("M8[us]"), np.float32(probabilities)
        predictions = Predictions(*columns, self.classes, rows, indices, rows < 0)
        return self.debouncer.detect_events(predictions)

    def push_votes(self, votes, confidence=1.0):
        """Push one prediction of device "d" for each label in `votes`, a hop apart."""
        remainder = (1 - confidence) / (len(self.classes) - 1)
        is_voted = np.array(list(votes))[:, None] == np.array(self.classes)
        time = self.now_us + np.arange(len(votes)) * self.hop * PERIOD_US
        self.now_us += len(votes) * self.hop * PERIOD_US
        probabilities = np.where(is_voted, confidence, remainder)
        return self.push_predictions(["d"] * len(votes), time, probabilities)

    def advance_time(self, seconds):
        self.now_us += seconds * 1_000_000


def list_transitions(events):
    return list(zip(events.previous, events.label, strict=True))


def to_sorted_rows(events):
    columns = events.device, events.time, events.start, events.label, events.previous
    return sorted(zip(*columns, events.confidence, strict=True), key=lambda row: row[:2])


def make_noisy_predictions(count=3000, device_count=5):
    rng = np.random.default_rng(0)
    device = rng.integers(device_count, size=count).astype(str).tolist()
    time = START_US + np.cumsum(np.where(rng.random(count) < 0.003, 10**8, PERIOD_US))
    bias = np.eye(6)[np.repeat(rng.integers(6, size=count // 100), 100)]
    weights = rng.dirichlet(np.full(6, 0.2), count) + bias * 1.5
    return np.array(device), time, weights / weights.sum(axis=1, keepdims=True)


def test_sustained_change_emits_one_event_starting_at_first_vote():
    harness = DebouncerHarness()
    assert list_transitions(harness.push_votes("a" * 20)) == [(None, "a")]
    start = np.datetime64(harness.now_us, "us")
    events = harness.push_votes("b" * 20, confidence=0.9)
    assert list_transitions(events) == [("a", "b")]
    assert events.start[0] == start
    assert events.time[0] == start + events.row[0] * HOP * PERIOD_US > start
    assert events.confidence[0] == pytest.approx(0.9)


def test_transient_votes_emit_no_event():
    assert list_transitions(DebouncerHarness().push_votes("a" * 20 + "bbaaacaa" * 50)) == [
        (None, "a")
    ]


@pytest.mark.parametrize(("candidates", "confidence"), [("bc", 1), ("bc", 0.3), ("bcdefg", 1)])
def test_debouncer_emits_event_when_candidate_classes_alternate(candidates, confidence):
    harness = DebouncerHarness("abcdefg")
    harness.push_votes("a" * 20)
    assert harness.push_votes(candidates * 40, confidence).previous[0] == "a"


def test_alternation_between_two_new_classes_emits_one_event():
    assert list_transitions(DebouncerHarness().push_votes("a" * 20 + "bc" * 200)) == [
        (None, "a"),
        ("a", "b"),
    ]


def test_zero_debounce_emits_event_for_every_label_change():
    events = DebouncerHarness(debounce=0).push_votes("aabacc", confidence=0.4)
    assert list(events.label) == list("abac")
    assert (events.start == events.time).all()


@pytest.mark.parametrize("debounce", [1, 4])
@pytest.mark.parametrize("hop", [4, 16, WINDOW, 5 * WINDOW])
def test_event_delay_varies_by_less_than_one_hop(hop, debounce):
    def measure_delay(hop):
        events = DebouncerHarness(hop=hop, debounce=debounce).push_votes("a" * 200 + "b" * 200)
        return (events.time[1] - events.start[1]).astype(int) / PERIOD_US

    assert measure_delay(1) - hop < measure_delay(hop) <= measure_delay(1)


def test_confidence_below_floor_emits_unknown():
    harness = DebouncerHarness(confidence_floor=0.7)
    batches = [harness.push_votes("a" * 30, confidence) for confidence in (0.9, 0.5, 0.8)]
    events = EventBatch.concatenate(batches)
    assert list_transitions(events) == [(None, "a"), ("a", "unknown"), ("unknown", "a")]
    assert events.confidence == pytest.approx([0.9, 0.5, 0.8])


def test_class_named_unknown_shares_label_with_confidence_floor():
    harness = DebouncerHarness(["unknown", "a", "b"], confidence_floor=0.7)
    assert list_transitions(harness.push_votes(["unknown"] * 30)) == [(None, "unknown")]
    assert not len(harness.push_votes("a" * 30, confidence=0.5))
    assert list_transitions(harness.push_votes("a" * 30)) == [("unknown", "a")]


@pytest.mark.parametrize("seconds", [3600, -3600])
def test_evidence_is_reset_by_long_gap_or_clock_reset(seconds):
    harness = DebouncerHarness()
    harness.push_votes("a" * 20 + "b" * 4)
    harness.advance_time(seconds)
    resumed = np.datetime64(harness.now_us, "us")
    assert not len(harness.push_votes("b" * 4))
    assert list(harness.push_votes("b" * 20).start) == [resumed]


def test_evidence_is_kept_across_gap_when_model_has_no_rate():
    harness = DebouncerHarness(rate=None)
    harness.push_votes("a" * 20 + "b" * 4)
    harness.advance_time(3600)
    assert list_transitions(harness.push_votes("b" * 4)) == [("a", "b")]


def test_evidence_accumulates_across_single_window_bursts():
    harness, batches = DebouncerHarness(), []
    for vote in "aaaabbbb":
        batches.append(harness.push_votes(vote, confidence=0.7))
        harness.advance_time(600)
    assert list_transitions(EventBatch.concatenate(batches)) == [(None, "a"), ("a", "b")]


def test_set_model_preserves_stable_class_and_evidence_by_class_name():
    harness = DebouncerHarness()
    harness.push_votes("a" * 20)
    harness.set_classes("dcba")
    assert not len(harness.push_votes("a" * 20 + "b" * 4))
    harness.set_classes("ba")
    assert list_transitions(harness.push_votes("b" * 4)) == [("a", "b")]


def test_set_model_retains_removed_class_only_while_it_is_stable():
    harness = DebouncerHarness()
    harness.push_votes("a" * 20 + "b" * 4)
    harness.set_classes("xy")
    harness.set_classes("yz")
    assert list_transitions(harness.push_votes("y" * 20)) == [("a", "y")]
    harness.set_classes("yz")
    assert harness.debouncer.labels == ("y", "z", "unknown")


def test_events_are_independent_of_batching_interleaving_and_restore():
    device, time, probabilities = make_noisy_predictions()
    options = {"classes": "abcdef", "confidence_floor": 0.5}
    order = np.argsort(device, kind="stable")
    expected = DebouncerHarness(**options).push_predictions(
        device[order].tolist(), time[order], probabilities[order]
    )

    harness, batches = DebouncerHarness(**options), []
    split_indices = np.sort(np.random.default_rng(1).integers(len(time), size=300))
    for rows in np.split(np.arange(len(time)), split_indices):
        batches.append(
            harness.push_predictions(device[rows].tolist(), time[rows], probabilities[rows])
        )
        previous, harness = harness, DebouncerHarness(**options)
        names, tables = previous.state.export_tables()
        harness.state.register_devices(names[::-1])  # so that the device indices change
        harness.state.import_tables(names, tables)
        harness.debouncer.recode_labels(previous.debouncer.labels)

    assert len(expected) > 50
    assert to_sorted_rows(EventBatch.concatenate(batches)) == to_sorted_rows(expected)


def test_recode_labels_rejects_code_out_of_range():
    harness = DebouncerHarness()
    harness.state.register_devices(["d"])
    harness.debouncer.recode_labels(())
    harness.push_votes("c" * 20)
    with pytest.raises(ValueError, match="out of range"):
        harness.debouncer.recode_labels(["a", "b"])
