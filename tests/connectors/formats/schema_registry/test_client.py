import ssl
from types import SimpleNamespace

import pytest
import trustme
from stream_tsc_connectors.formats.schema_registry import client, missing_schemas, wire_format

from stream_tsc import InputError
from stream_tsc.kafka import http_client
from stream_tsc.records.messages import Unavailable
from stream_tsc.serialization.decoder_factory import load_decoder
from stream_tsc.serialization.mapping import FieldMapping
from tests.support.schema_registry import (
    RECORD_TIMESTAMP_MS,
    MockRegistry,
    decode_to_rows,
    encode_avro,
    make_avro_record,
)

SCHEMA = make_avro_record(x="float")
VALUE = encode_avro(SCHEMA, {"x": 1.5})
ROW = "key", RECORD_TIMESTAMP_MS * 1000, 1.5


@pytest.fixture
def registry():
    with MockRegistry() as server:
        yield server


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(client, "monotonic", lambda: clock.now)
    return clock


def make_decoder(url, **settings):
    return load_decoder(FieldMapping(format="avro", registry_url=url, **settings), ["x"])


@pytest.mark.parametrize(
    "fault",
    [
        *((status, {"error_code": status}) for status in (401, 403, 404, 429, 500, 503)),
        (500, {"error_code": 40403}),
        (404, b"<h1>Not Found</h1>"),
        (200, b"<h1>Sign in</h1>"),
        (200, {"id": 1}),
        "drop",
        "hang",
    ],
    ids=str,
)
def test_registry_outage_defers_batch_without_rejections(registry, clock, monkeypatch, fault):
    decoder, cached_body = make_decoder(registry.url), registry.register(SCHEMA) + VALUE
    uncached_body = registry.register(SCHEMA) + VALUE
    decode_to_rows(decoder, [cached_body])
    registry.fault = fault
    with monkeypatch.context() as patch:
        patch.setattr(http_client, "CONNECT_TIMEOUT_SECONDS", 0.3 if fault == "hang" else 60)
        for _ in range(3):
            with pytest.raises(Unavailable, match="schema registry"):
                decode_to_rows(decoder, [cached_body, uncached_body])
    assert len(registry.requests) <= 2
    assert decode_to_rows(decoder, [cached_body]) == ([ROW], {})
    registry.fault = None
    clock.now += client.BACKOFF_SECONDS
    assert decode_to_rows(decoder, [cached_body, uncached_body]) == ([ROW, ROW], {})


def encode_message(schema_id):
    return b"\0" + schema_id.to_bytes(4, signed=True) + VALUE


def decode_with_retries(decoder, bodies, clock):
    """Retry as a worker does, advancing the simulated `clock` between attempts."""
    for _ in range(1_000):
        try:
            return decode_to_rows(decoder, bodies)
        except Unavailable:
            clock.now += 0.25
    pytest.fail("the decoder was still unavailable after 1,000 attempts")


def assert_stale_response_is_retried(registry, decoder, clock):
    body = registry.register(SCHEMA) + VALUE
    registry.fault = 404, {"error_code": 40403}
    for _ in range(int(missing_schemas.GRACE_PERIOD_SECONDS)):
        with pytest.raises(Unavailable, match="40403"):
            decode_to_rows(decoder, [body])
        clock.now += 1
    registry.fault = None
    assert decode_to_rows(decoder, [body]) == ([ROW], {})


def test_stale_not_found_response_rejects_nothing(registry, clock):
    decoder = make_decoder(registry.url)
    for _ in range(3):
        assert_stale_response_is_retried(registry, decoder, clock)


def test_missing_reference_is_retried_until_it_is_found(registry, clock):
    decoder = make_decoder(registry.url, channels={"x": "x.value"})
    body = registry.register(make_avro_record(x="Other"), ["other"]) + VALUE
    for _ in range(3):
        with pytest.raises(Unavailable, match="version 1 of 'other'"):
            decode_to_rows(decoder, [body])
        clock.now += missing_schemas.GRACE_PERIOD_SECONDS
    assert registry.requests[-1] == "/subjects/other/versions/1?deleted=true"
    registry.register(make_avro_record("Other", value="float"), subject="other")
    assert decode_to_rows(decoder, [body]) == ([ROW], {})


def test_unknown_id_is_rejected_after_one_grace_period_until_it_is_registered(registry, clock):
    decoder, start_time = make_decoder(registry.url), clock.now
    bodies = [encode_message(1)] * 99 + [encode_message(-1)]
    expected = [], dict.fromkeys(range(100), "unknown_schema")
    assert decode_with_retries(decoder, bodies, clock) == expected
    assert clock.now - start_time == missing_schemas.GRACE_PERIOD_SECONDS
    assert len(registry.requests) == 11
    clock.now += 10 * missing_schemas.COOLDOWN_SECONDS
    assert decode_to_rows(decoder, bodies) == expected
    registry.register(SCHEMA)
    clock.now += client.UNKNOWN_ID_TTL_SECONDS + 1
    assert decode_to_rows(decoder, bodies[:1]) == ([ROW], {})


@pytest.mark.parametrize("first_id", [100, 1 << 30])
def test_distinct_unknown_ids_share_one_grace_period(registry, clock, first_id):
    decoder = make_decoder(registry.url)
    decode_with_retries(decoder, [encode_message(first_id)], clock)
    for schema_id in range(first_id + 1, first_id + 30):
        clock.now += missing_schemas.COOLDOWN_SECONDS / 2
        assert decode_to_rows(decoder, [encode_message(schema_id)]) == ([], {0: "unknown_schema"})
    clock.now += missing_schemas.COOLDOWN_SECONDS
    assert_stale_response_is_retried(registry, decoder, clock)


def test_random_ids_do_not_cancel_the_grace_period_of_a_new_schema(registry, clock):
    decoder = make_decoder(registry.url)
    decode_with_retries(decoder, [encode_message(1 << 30)], clock)
    assert_stale_response_is_retried(registry, decoder, clock)


def test_grace_period_does_not_block_lookups_of_other_ids(registry):
    decoder = make_decoder(registry.url)
    with pytest.raises(Unavailable):
        decode_to_rows(decoder, [encode_message(99)])
    assert decode_to_rows(decoder, [registry.register(SCHEMA) + VALUE]) == ([ROW], {})


def test_unknown_id_lookups_are_rate_limited_and_cached(registry, clock, monkeypatch):
    monkeypatch.setattr(client, "UNKNOWN_ID_BURST_SIZE", 5)
    monkeypatch.setattr(missing_schemas, "GRACE_PERIOD_SECONDS", 0)
    bodies = [b"\0" + schema_id.to_bytes(4) + VALUE for schema_id in range(100, 200)]
    bodies.append(registry.register(SCHEMA) + VALUE)
    decoder = make_decoder(registry.url)
    for second in range(1, 21):
        for _ in range(2):
            with pytest.raises(Unavailable):
                decode_to_rows(decoder, bodies)
        assert len(registry.requests) == 5 * second
        clock.now += client.BACKOFF_SECONDS
    assert decode_to_rows(decoder, bodies) == ([ROW], dict.fromkeys(range(100), "unknown_schema"))
    assert len(registry.requests) == 101


def test_schema_cache_evicts_least_recently_used(registry, monkeypatch):
    monkeypatch.setattr(wire_format, "MAX_CACHED_SCHEMAS", 2)
    a, b, c = (registry.register(SCHEMA) + VALUE for _ in range(3))
    assert decode_to_rows(make_decoder(registry.url), [a, b, a, c, a, b]) == ([ROW] * 6, {})
    assert [path[-1] for path in registry.requests] == list("1232")


def test_redirect_is_not_followed(registry):
    with MockRegistry() as other:
        body = other.register(SCHEMA) + VALUE
        registry.fault = 307, b"", ("Location", f"{other.url}/schemas/ids/1")
        with pytest.raises(Unavailable, match="307"):
            decode_to_rows(make_decoder(registry.url), [body])
        assert not other.requests


def test_tls_is_verified_and_password_file_is_reloaded(tmp_path, clock):
    ca, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(tls)
    ca.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    (password := tmp_path / "password").write_text("stale\n")
    login = {"registry_username": "me", "registry_password_file": str(password)}
    with MockRegistry(tls, "me:sécret") as registry:
        body = registry.register(SCHEMA) + VALUE
        mismatched_url = registry.url.replace("127.0.0.1", "localhost")
        for decoder in (
            make_decoder(registry.url, **login),
            make_decoder(mismatched_url, registry_ca_file=ca_file, **login),
        ):
            with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
                decode_to_rows(decoder, [body])
        assert not registry.requests

        decoder = make_decoder(registry.url, registry_ca_file=ca_file, **login)
        with pytest.raises(Unavailable, match=r"401.*registry_username") as raised:
            decode_to_rows(decoder, [body])
        assert "stale" not in str(raised.value)
        password.write_bytes("sécret\r\n".encode())
        clock.now += client.BACKOFF_SECONDS
        assert decode_to_rows(decoder, [body]) == ([ROW], {})


LOGIN = {"registry_username": "me", "registry_password_file": "absent"}


@pytest.mark.parametrize(
    ("url", "settings", "expected_message"),
    [
        (None, {}, "needs a registry_url"),
        ("http://127.0.0.1:port", {}, "needs a registry_url"),
        ("http://127.0.0.1", {"registry_username": "me"}, "must be set together"),
        ("http://127.0.0.1", LOGIN, "cannot read registry_password_file"),
        ("http://127.0.0.2", LOGIN, "must be https"),
        ("https://127.0.0.1", {"registry_ca_file": "absent"}, "cannot load registry_ca_file"),
    ],
)
def test_invalid_registry_settings_raise_at_construction(url, settings, expected_message):
    with pytest.raises(InputError, match=expected_message):
        make_decoder(url, **settings)
