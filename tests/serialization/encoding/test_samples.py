import json

import numpy as np
import pytest

from stream_tsc.core.batches import SampleBatch
from stream_tsc.serialization.encoding.samples import encode_samples
from tests.support.json_messages import SPECIAL_NAMES, START_MS, decode_bodies, get_device_ids


@pytest.mark.parametrize("samples_per_message", [1, 7])
@pytest.mark.parametrize("resolution_us", [1, 1000])
@pytest.mark.parametrize("channels", [["x"], ["x", "°C"], SPECIAL_NAMES])
def test_samples_round_trip_exactly(samples_per_message, resolution_us, channels):
    rng = np.random.default_rng(samples_per_message)
    values = rng.integers(2**32, size=(3000, len(channels)), dtype=np.uint32).view(np.float32)
    values[~np.isfinite(values)] = np.nan
    # Double rounding changes these two values.
    values[:2, 0] = np.uint32([0x15AE43FD, 0x15AE43FE]).view(np.float32)
    time = START_MS * 1000 + np.cumsum(rng.integers(-5, 20, 3000)) * resolution_us
    sent = SampleBatch(SPECIAL_NAMES, rng.integers(4, size=3000), time, values)

    names, bodies, last = encode_samples(sent, channels, samples_per_message)
    received, message_index, rejections = decode_bodies(bodies, channels)
    assert rejections == []
    assert names == [json.loads(body)["device"] for body in bodies]
    assert np.bincount(message_index).max() == samples_per_message
    np.testing.assert_array_equal(last, received.time[np.cumsum(np.bincount(message_index)) - 1])
    for index, name in enumerate(SPECIAL_NAMES):
        rows = np.array(get_device_ids(received)) == name
        np.testing.assert_array_equal(received.time[rows], time[sent.device == index])
        np.testing.assert_array_equal(received.values[rows], values[sent.device == index])


def test_encoded_messages_are_sorted_by_timestamp():
    samples = SampleBatch(["a", "b"], np.arange(6) // 3, np.arange(6) % 3, np.zeros((6, 1), "f4"))
    names, _, last = encode_samples(samples, ["x"], samples_per_message=2)
    assert (names, last.tolist()) == (["a", "b", "a", "b"], [1, 1, 2, 2])
