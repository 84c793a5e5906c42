"""The summaries of throughput, latency and accuracy on NAME.metrics."""

import os
import socket
from datetime import UTC, datetime
from time import monotonic

import msgspec
import numpy as np

from stream_tsc.core.batches import Float64Array
from stream_tsc.service.observability.histogram import Histogram
from stream_tsc.service.observability.metrics import Metrics

# From 0.1 ms to three years in steps of 2%, which gives accurate quantiles in constant memory.
LATENCY_BOUNDS = np.geomspace(1e-4, 1e8, 1400)
QUANTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1.0}


class IntervalSummary:
    """Summarizes the change in `metrics` since the last call of `start_interval`."""

    def __init__(self, metrics: Metrics) -> None:
        self.worker_id, self._metrics = f"{socket.gethostname()}-{os.getpid()}", metrics
        self.start_interval()

    def start_interval(self) -> None:
        self.start_time, self._start_totals = monotonic(), self._metrics.get_totals()
        self._latency, self._max_latency_seconds = Histogram(LATENCY_BOUNDS), 0.0

    def record_latencies(self, latency_seconds: Float64Array) -> None:
        self._latency.observe_all(latency_seconds)
        self._max_latency_seconds = float(latency_seconds.max(initial=self._max_latency_seconds))

    def encode(self) -> bytes:
        """Return the JSON record of the interval up to now."""
        seconds = monotonic() - self.start_time
        counts = {
            name: total - self._start_totals[name]
            for name, total in self._metrics.get_totals().items()
        }
        return msgspec.json.encode(
            {
                "time": datetime.now(UTC),
                "worker": self.worker_id,
                "model": self._metrics.model.id,
                "seconds": round(seconds, 3),
                **counts,
                "samples_per_second": round(counts["samples"] / seconds, 1),
                "predictions_per_second": round(counts["predictions"] / seconds, 1),
                "latency_ms": self._get_latency_quantiles_ms() if counts["predictions"] else None,
                "devices": self._metrics.device_count,
                "lag": sum(self._metrics.lag.values()),
                "accuracy": self._metrics.monitoring.accuracy,
                "recall": self._metrics.monitoring.recall,
                "open_alarms": self._metrics.monitoring.open_alarms,
            }
        )

    def _get_latency_quantiles_ms(self) -> dict[str, float]:
        # A bucket's upper bound can exceed the maximum that was observed.
        return {
            name: round(min(self._latency.get_quantile(q), self._max_latency_seconds) * 1000, 1)
            for name, q in QUANTILES.items()
        }
