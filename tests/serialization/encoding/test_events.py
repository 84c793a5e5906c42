import json

import numpy as np

from stream_tsc.core.events import Alarm, EventBatch
from stream_tsc.serialization.encoding.events import encode_alarms, encode_events
from tests.support.json_messages import SPECIAL_NAMES, START_MS


def test_event_encoding_uses_rfc3339_timestamps():
    time = np.array([START_MS, START_MS + 20], "datetime64[ms]")
    names, previous = np.array(SPECIAL_NAMES[:2], object), np.array([None, "b"], object)
    confidence = np.float32([0.9, 1])
    since = time - np.timedelta64(1, "s")
    events = EventBatch(names, time, since, names, previous, confidence, np.arange(2))
    first, second = map(json.loads, encode_events(events, "3f9a"))
    assert first == {
        "device": SPECIAL_NAMES[0],
        "time": "2027-01-02T10:00:00.000000Z",
        "start": "2027-01-02T09:59:59.000000Z",
        "label": SPECIAL_NAMES[0],
        "previous": None,
        "confidence": 0.9,
        "model": "3f9a",
    }
    assert (second["time"], second["previous"]) == ("2027-01-02T10:00:00.020000Z", "b")


def test_alarm_encoding_converts_numpy_evidence():
    evidence = {"ratio": np.float32(0.1), "seen": np.arange(2), "mean": np.float64("nan")}
    alarm = Alarm(None, START_MS * 1000 + 1, "class_mix", None, "raised", START_MS * 1000, evidence)
    (record,) = encode_alarms([alarm], "3f9a")
    assert json.loads(record) == {
        "device": None,
        "time": "2027-01-02T10:00:00.000001Z",
        "kind": "class_mix",
        "channel": None,
        "state": "raised",
        "since": "2027-01-02T10:00:00.000000Z",
        "evidence": {"ratio": 0.1, "seen": [0, 1], "mean": None},
        "model": "3f9a",
    }
