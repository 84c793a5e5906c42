from types import SimpleNamespace

import pytest

from stream_tsc.service.observability.health import READINESS_TIMEOUT_SECONDS, Health


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("stream_tsc.service.observability.health.monotonic", lambda: clock.now)
    return clock


def test_missing_heartbeat_fails_readiness_then_liveness(clock):
    health = Health(stuck_seconds=180)
    assert (health.is_alive(), health.is_ready()) == (True, False)
    health.record_heartbeat(serving=True)
    assert (health.is_alive(), health.is_ready()) == (True, True)
    clock.now = READINESS_TIMEOUT_SECONDS
    assert (health.is_alive(), health.is_ready()) == (True, False)
    clock.now = 180
    assert (health.is_alive(), health.is_ready()) == (False, False)


def test_liveness_fails_when_lagging_partition_does_not_advance(clock):
    health = Health(stuck_seconds=180)
    steps = [(0, {0: 5, 1: 5}, True), (100, {0: 2, 1: 6}, True), (180, {0: 5, 1: 7}, False)]
    for clock.now, positions, is_alive in [*steps, (200, {1: 7}, True), (999, {}, True)]:
        health.record_heartbeat(serving=True)
        health.update_lagging_partitions(positions)
        assert health.is_alive() == is_alive
