import math
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from stream_tsc import Stream
from stream_tsc.core.timestamps import MAX_TIMESTAMP_US
from stream_tsc.errors import InputError
from stream_tsc.recordings.recording import Recording
from stream_tsc.streaming.timing.rows import DROP_RULES
from stream_tsc.tools import replayer
from tests.support.models import make_random_model
from tests.support.simulated_devices import CHANNELS, interleave_devices, simulate_device


@pytest.fixture
def recording():
    rng = np.random.default_rng(0)
    samples = interleave_devices([simulate_device(rng, 401) for _ in range(2)])
    return Recording(samples, CHANNELS, ("rest",), np.zeros(len(samples), np.int64), 50)


def test_repetitions_give_identical_predictions_without_dropped_samples(recording):
    stream = Stream(make_random_model(len(CHANNELS), window=64, hop=16, features=84))
    predictions = []
    for repetition in islice(replayer.repeat_recording(recording, math.inf), 3):
        samples = repetition.samples
        devices = np.array(samples.names)[samples.device]
        predictions.append(stream.push(devices, samples.time.astype("M8[us]"), samples.values))
    assert len(predictions[0]) == 44
    for actual in predictions[1:]:
        np.testing.assert_allclose(actual.probabilities, predictions[0].probabilities, atol=1e-4)
    assert not any(stream.timing_counts.get(rule) for rule in DROP_RULES)


def test_repeat_recording_sleeps_until_repetition_is_due(recording, monkeypatch):
    sleep_seconds = []
    monkeypatch.setattr(replayer, "monotonic", lambda: 0)
    monkeypatch.setattr(replayer, "sleep", sleep_seconds.append)
    list(islice(replayer.repeat_recording(recording, speed=2), 3))
    assert sleep_seconds == [0, 5, 10]


def test_repeat_recording_stops_before_maximum_timestamp(recording):
    recording.samples.time += MAX_TIMESTAMP_US - 20_000_000
    repetitions = replayer.repeat_recording(recording, math.inf)
    assert (
        max(repetition.samples.time.max() for repetition in islice(repetitions, 2))
        < MAX_TIMESTAMP_US
    )
    with pytest.raises(InputError, match="maximum timestamp"):
        next(repetitions)


@pytest.mark.parametrize(("speed", "expected"), [("1", [0, 2, 2, 8]), ("4", [0, 0.5, 0.5, 2])])
def test_send_times_equal_recorded_times_divided_by_speed(monkeypatch, speed, expected):
    sleep_seconds, send_times = [], []
    monkeypatch.setattr(replayer, "monotonic", lambda: sum(sleep_seconds))
    monkeypatch.setattr(replayer, "sleep", sleep_seconds.append)
    producer = SimpleNamespace(
        send=lambda topic, keys, values: send_times.extend([sum(sleep_seconds)] * len(values)),
        flush=lambda: None,
    )
    batch = replayer.TopicMessages("t", "abcd", [b""] * 4, np.array([10, 12, 12, 18]) * 1_000_000)
    sent_counts = replayer.send_paced_messages(producer, [batch], replayer.parse_speed(speed))
    assert list(sent_counts) == [1, 3, 4]
    assert send_times == expected


@pytest.mark.parametrize("speed", ["0", "-1", "nan", "fast"])
def test_parse_speed_rejects_invalid_value(speed):
    with pytest.raises(InputError, match="--speed"):
        replayer.parse_speed(speed)
