import json

import numpy as np
import pytest

from stream_tsc.serialization.decoding.json_decoder import REJECTION_REASONS
from tests.support.json_messages import START_MS, decode_bodies, get_device_ids


def make_body(omit=None, **fields):
    fields = {"device": "a", "time": START_MS, "x": 1, "y": 2} | fields
    return json.dumps({key: value for key, value in fields.items() if key != omit}).encode()


def test_scalar_and_array_messages_decode_in_arrival_order():
    bodies = [
        make_body(time="2027-01-02T12:00:00.000001+02:00", extra={"x": [1]}),
        make_body(
            device=7, time=[START_MS + 20, "2027-01-02T10:00:00.040Z"], x=[3, None], y=[4, 5]
        ),
        make_body(omit="device", time=START_MS + 60.5, y=None),
        make_body(omit="time", x=1e39),
    ]
    samples, message_index, rejections = decode_bodies(
        bodies, keys=[b"ignored", None, "é".encode(), None]
    )
    assert (rejections, message_index.tolist()) == ([], [0, 1, 1, 2, 3])
    assert get_device_ids(samples) == ["a", "7", "7", "é", "a"]
    assert (samples.time - START_MS * 1000).tolist() == [1, 20_000, 40_000, 60_500, 1_003_000]
    expected = [[1, 2], [3, 4], [np.nan, 5], [1, np.nan], [np.inf, 2]]
    np.testing.assert_array_equal(samples.values, np.float32(expected))


INVALID_MESSAGES = [
    (None, "empty"),
    (b"", "empty"),
    (make_body(time=[], x=[], y=[]), "empty"),
    (b"{", "malformed"),
    (make_body() + make_body(), "malformed"),
    (make_body().replace(b'"a"', b'"\xff"'), "malformed"),
    (b'{"extra":' + b"[" * 200_000, "malformed"),
    (b"[1]", "wrong_type"),
    (make_body(x="one"), "wrong_type"),
    (make_body(x={}), "wrong_type"),
    (make_body(x=[1]), "wrong_type"),
    (make_body(time=[START_MS], x=[1]), "wrong_type"),
    (make_body(device=["a"]), "wrong_type"),
    (make_body(omit="y"), "missing_field"),
    (make_body(omit="time", x=[1], y=[2]), "missing_field"),
    (make_body(time=[START_MS] * 2, x=[1, 2], y=[1]), "unequal_lengths"),
    (make_body(time="yesterday"), "bad_time"),
    (make_body(time="2027-01-02T10:00:00"), "bad_time"),
    (make_body(time="0001-01-01T00:00:00+10:00"), "bad_time"),
    (make_body(time=START_MS // 10_000), "bad_time"),
    (make_body(time=START_MS * 100), "bad_time"),
    (make_body(time=10**30), "bad_time"),
    (make_body(time="nan"), "bad_time"),
    (b"[]", "empty"),
    (b"{}", "missing_field"),
    (make_body(time=[START_MS, -1e300], x=[1, 2], y=[1, 2]), "bad_time"),
    (make_body(omit="device"), "no_device"),
    (make_body(device=""), "no_device"),
]


@pytest.mark.parametrize(
    ("invalid_body", "reason"), INVALID_MESSAGES, ids=range(len(INVALID_MESSAGES))
)
def test_invalid_message_does_not_affect_batch(invalid_body, reason):
    samples, message_index, rejections = decode_bodies(
        [make_body(x=5), invalid_body, make_body(device="b", x=6), invalid_body]
    )
    assert [rejection[:2] for rejection in rejections] == [(1, reason), (3, reason)]
    assert (list(samples.names), message_index.tolist()) == (["a", "b"], [0, 2])
    assert samples.values.tolist() == [[5, 2], [6, 2]]
    assert decode_bodies([invalid_body]).samples.values.shape == (0, 2)


def test_mutated_messages_decode_identically_alone_and_batched():
    rng = np.random.default_rng(0)
    templates = [
        make_body(time="2027-01-02T10:00:00Z"),
        make_body(time=[START_MS] * 2, x=[1, 2], y=[3, 4]),
    ]
    bodies = []
    for index in range(1000):
        mutated = bytearray(templates[index % 2])
        mutated[rng.integers(len(mutated))] = rng.choice(list(b'019e-"[]{},: \xff'))
        bodies.append(bytes(mutated))
    batched, individual = decode_bodies(bodies), [decode_bodies([item]) for item in bodies]
    assert 100 < len(batched.rejections) < 1000
    assert {rejection.reason for rejection in batched.rejections} <= set(REJECTION_REASONS)
    assert [rejection.message_index for rejection in batched.rejections] == [
        index for index, result in enumerate(individual) if result[2]
    ]
    assert get_device_ids(batched.samples) == [
        name for result in individual for name in get_device_ids(result.samples)
    ]
    np.testing.assert_array_equal(
        batched.samples.values, np.concatenate([item.samples.values for item in individual])
    )
