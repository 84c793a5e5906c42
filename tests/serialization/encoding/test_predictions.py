import json

import numpy as np

from stream_tsc.core.batches import Predictions
from stream_tsc.serialization.encoding.predictions import (
    encode_prediction_lines,
    encode_predictions,
)
from tests.support.json_messages import SPECIAL_NAMES, START_MS


def test_prediction_encoding_escapes_special_names():
    probabilities = np.random.default_rng(0).dirichlet([0.2] * 4, 100).astype(np.float32)
    probabilities[0] = 0, 1, 0, 0
    time = (START_MS * 1000 + np.arange(100)).astype("datetime64[us]")
    names, rows = np.array(SPECIAL_NAMES * 25, object), np.arange(100)
    predictions = Predictions(
        names, time, probabilities, SPECIAL_NAMES, rows, rows % 4, rows % 3 == 1
    )
    decoded = [
        json.loads(record) for record in encode_predictions(predictions, "3f9a", np.arange(100) / 4)
    ]
    assert decoded[0] == {
        "device": SPECIAL_NAMES[0],
        "time": "2027-01-02T10:00:00.000000Z",
        "label": SPECIAL_NAMES[1],
        "confidence": 1,
        "probabilities": dict(zip(SPECIAL_NAMES, [0, 1, 0, 0], strict=True)),
        "model": "3f9a",
        "input_alarm": False,
        "latency_ms": 0,
    }
    assert [record["input_alarm"] for record in decoded] == predictions.input_alarm.tolist()
    assert [record["label"] for record in decoded] == predictions.label.tolist()
    assert [record.pop("latency_ms") for record in decoded][-1] == 24.75
    written = [list(record["probabilities"].values()) for record in decoded]
    np.testing.assert_allclose(written, probabilities, atol=5.1e-7)
    assert (
        list(map(json.loads, encode_prediction_lines(predictions, "3f9a").splitlines())) == decoded
    )
