import json

import numpy as np
import pytest

from stream_tsc.core.events import LabelInterval
from stream_tsc.serialization.labels import decode_labels, encode_labels
from stream_tsc.serialization.messages import MessageBatch
from tests.support.json_messages import START_MS


def decode_label_bodies(bodies, key=None):
    index = np.arange(len(bodies))
    return decode_labels(MessageBatch([key] * len(bodies), bodies, index, index), "auto", 20)


def make_label_body(**fields):
    defaults = {"device": "a", "start": START_MS, "end": START_MS + 20, "label": "walk"}
    return json.dumps(defaults | fields).encode()


def test_labels_accept_sample_timestamp_and_id_formats():
    bodies = [
        make_label_body(),
        make_label_body(
            device=7, label=0, start="2027-01-02T12:00:00+02:00", end=START_MS / 1000 + 0.02
        ),
        make_label_body(device=None, start=str(START_MS)),
    ]
    interval = START_MS * 1000, START_MS * 1000 + 20_000
    expected = [
        LabelInterval("a", *interval, "walk"),
        LabelInterval("7", *interval, "0"),
        LabelInterval("é", *interval, "walk"),
    ]
    assert decode_label_bodies(bodies, "é".encode()).labels == expected
    assert decode_label_bodies(encode_labels(expected)).labels == expected


INVALID_LABELS = [
    *(None, b"", b"{", b"[]", b"{}", b'{"extra":' + b"[" * 60_000),
    *(make_label_body(device=value) for value in (None, "", [1], "x" * 21)),
    *(make_label_body(label=value) for value in (None, "", 1.5, "x" * 21)),
    *(make_label_body(start=value) for value in (None, 5, "noon", "nan", 10**30, START_MS + 21)),
    make_label_body(note="x" * 70_000),
    make_label_body().replace(b'"a"', b'"\xff"'),
]


@pytest.mark.parametrize("invalid_body", INVALID_LABELS, ids=range(len(INVALID_LABELS)))
def test_invalid_label_does_not_affect_batch(invalid_body):
    labels, message_index, rejections = decode_label_bodies(
        [make_label_body(), invalid_body, make_label_body(device="b")], b"\xff"
    )
    assert ([label.device for label in labels], message_index.tolist()) == (["a", "b"], [0, 2])
    assert [rejection[:2] for rejection in rejections] == [(1, "bad_label")]
    assert decode_label_bodies([invalid_body]).labels == []
