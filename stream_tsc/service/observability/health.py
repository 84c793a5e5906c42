"""The liveness and readiness state behind /healthz and /readyz."""

from collections.abc import Iterator, Mapping
from time import monotonic

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from stream_tsc.service.observability.metric_families import MetricFamilyFactory

READINESS_TIMEOUT_SECONDS = 10


class Health:
    """Liveness fails if the loop or a lagging partition makes no progress for `stuck_seconds`."""

    def __init__(self, stuck_seconds: float) -> None:
        self._stuck_seconds = stuck_seconds
        # For each lagging partition, its maximum sample position and the time that it was reached.
        self._progress: dict[int, tuple[tuple[int, int], float]] = {}
        self.record_heartbeat(serving=False)

    def record_heartbeat(self, serving: bool) -> None:
        """Record one iteration of the worker's loop, and whether it is `serving` all partitions."""
        self._is_serving, self._last_heartbeat_time = serving, monotonic()

    def update_lagging_partitions(self, positions: Mapping[int, tuple[int, int]]) -> None:
        """Record when each lagging partition last advanced.

        `positions` maps each partition with consumer lag to its sample position. Reprocessing
        positions at or below the recorded maximum does not reset the liveness timeout.
        """
        now, previous = monotonic(), self._progress
        self._progress = {
            n: previous[n] if n in previous and position <= previous[n][0] else (position, now)
            for n, position in positions.items()
        }

    def reset_progress_timeouts(self) -> None:
        """Reset every partition's liveness timeout, during a stall that a restart would worsen."""
        self._progress = {}

    def is_alive(self) -> bool:
        times = [self._last_heartbeat_time, *(since for _, since in self._progress.values())]
        return monotonic() - min(times) < self._stuck_seconds

    def is_ready(self) -> bool:
        return (
            self._is_serving and monotonic() - self._last_heartbeat_time < READINESS_TIMEOUT_SECONDS
        )


class HealthGauges(Collector):
    """Evaluates the probes at each scrape, so the gauges stay accurate if the worker hangs."""

    def __init__(self, name: str, health: Health) -> None:
        self._gauge, self._health = MetricFamilyFactory(name).gauge, health

    def collect(self) -> Iterator[Metric]:
        yield self._gauge("healthy", "1 if /healthz returns 200.", int(self._health.is_alive()))
        yield self._gauge("ready", "1 if /readyz returns 200.", int(self._health.is_ready()))
