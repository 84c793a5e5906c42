import json
import random

import pytest
from stream_tsc_connectors.formats.influx import parse_lines
from stream_tsc_connectors.formats.influx_jit import transcode_to_json

from stream_tsc.serialization.decoder_factory import load_decoder
from stream_tsc.serialization.mapping import FieldMapping
from tests.support.mutation import mutate_bytes
from tests.support.schema_registry import (
    RECORD_TIMESTAMP_MS,
    assert_corrupt_messages_are_isolated,
    decode_to_rows,
)

TIMESTAMP_US = 1_700_000_000_123_456
TIMESTAMP_NS = b"%d000" % TIMESTAMP_US


def make_decoder(**settings):
    return load_decoder(FieldMapping(format="influx", **settings), ["x", "y"])


def test_parser_handles_escapes_and_all_value_types():
    line = rb'a\ b\,c,t\=g=p\ q\,r f\ 1=-1.5e3,i=-7i,u=7u,yes=T,no=false,s="a \"b\", c=\\" -5'
    fields = {"f 1": -1500.0, "i": -7, "u": 7, "yes": True, "no": False, "s": 'a "b", c=\\'}
    assert parse_lines(line) == {
        "measurement": "a b,c",
        "tags": {"t=g": "p q,r"},
        "fields": fields,
        "time": -5,
    }


def test_device_and_time_default_to_record_key_and_timestamp():
    bodies = [b"imu,device=pump x=1,y=2i,other=t " + TIMESTAMP_NS + b"\n", b"imu x=3u,y=4"]
    assert decode_to_rows(make_decoder(), bodies) == (
        [("pump", TIMESTAMP_US, 1, 2), ("key", RECORD_TIMESTAMP_MS * 1000, 3, 4)],
        {},
    )


@pytest.mark.parametrize("note", [b"1", b'"two\nimu x=9,y=9\n#lines \\" \\\\"'])
@pytest.mark.parametrize("tag", [b"a", b'"a'])
def test_multiline_message_yields_one_sample_per_line(note, tag):
    first = b"imu,device=%s x=1,note=%s,y=2 %s" % (tag, note, TIMESTAMP_NS)
    body = (
        b"# it's a comment\n" + first + b"\r\n\n  \nimu,device=b x=3,y=4 " + TIMESTAMP_NS + b"\n\n"
    )
    assert decode_to_rows(make_decoder(), [body]) == (
        [(tag.decode(), TIMESTAMP_US, 1, 2), ("b", TIMESTAMP_US, 3, 4)],
        {},
    )


def test_mapping_selects_tag_time_unit_and_measurement():
    decoder = make_decoder(
        device="tags.host", time_unit="ms", only={"measurement": "imu"}, channels={"y": "gyro"}
    )
    body = b"cpu,host=a idle=1 1700000000000\nimu,host=a x=1,gyro=2 1700000000000"
    assert decode_to_rows(decoder, [body]) == ([("a", 1_700_000_000_000_000, 1, 2)], {})


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"# nothing\n", "empty"),
        (None, "empty"),
        (b"imu x=1", "missing_field"),
        (b"imu", "malformed"),
        (b"imu x=1,y=", "malformed"),
        (b"imu x=1,y=1.2.3", "malformed"),
        (b'imu x=1,y=2,s="open\nimu x=1,y=2', "malformed"),
        (b"imu x=1,y=2 1 2", "malformed"),
        (b"imu,device=\xff x=1,y=2", "malformed"),
        (b"imu x=1,y=2\0", "malformed"),
        (b"imu x=1,y=2\nimu x=", "malformed"),
        (b'\n"' + b'a =\\"' * 200_000, "malformed"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_message_is_rejected(body, reason):
    rows, reasons = decode_to_rows(make_decoder(), [body, b"imu x=1,y=2"])
    assert (len(rows), reasons) == (1, {0: reason})


def test_corrupt_message_does_not_affect_batch():
    valid_body = b'imu,device=a x=1,y=2i,s="t" %s\nimu,device=a x=3,y=4 %s' % (
        TIMESTAMP_NS,
        TIMESTAMP_NS,
    )
    assert_corrupt_messages_are_isolated(make_decoder(), valid_body)


def test_fast_path_matches_full_parser():
    supported_bodies = [
        b'imu,device=a,site=b x=-1.25,y=2i,z=3u,w=0,s="t, u=v",a=true,b=false ' + TIMESTAMP_NS,
        b"m x=1\nm,t=u y=0.5 -3\n",
        b"m a=1\n" * 9,
    ]
    rng, bodies = (
        random.Random(0),
        [None, b"", b"\n", b"m time=1", b"m,time=1 a=1", *supported_bodies],
    )
    for _ in range(10_000):
        body = bytearray(rng.choice(supported_bodies))
        offset = rng.randrange(len(body))
        body[offset : offset + rng.randrange(2)] = [rng.choice(b' ,="\\\n\r\t#-+.09eiuxya')]
        bodies += bytes(body), mutate_bytes(rng, rng.choice(supported_bodies))
    texts = dict(zip(bodies, transcode_to_json(bodies), strict=True))
    assert all(texts[body] for body in supported_bodies)
    for body, text in texts.items():
        if text:
            assert json.dumps(json.loads(text), sort_keys=True) == json.dumps(
                parse_lines(body), sort_keys=True
            ), body
