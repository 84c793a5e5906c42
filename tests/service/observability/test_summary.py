import json
from types import SimpleNamespace

import numpy as np
import pytest

from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.observability.summary import IntervalSummary


def test_summary_reports_latency_quantiles_of_current_interval_only():
    metrics = Metrics("har", SimpleNamespace(id="0", channels=["x"]))
    summary = IntervalSummary(metrics)
    for latency_seconds in np.array([60.0]), np.arange(1, 101) / 1000:
        summary.start_interval()
        class_index = np.zeros(len(latency_seconds), np.int64)
        predictions = SimpleNamespace(class_index=class_index, classes=["walk"])
        metrics.count_predictions(predictions, latency_seconds)
        summary.record_latencies(latency_seconds)

    record = json.loads(summary.encode())
    assert record["predictions"] == 100
    assert record["latency_ms"].pop("max") == 100
    assert record["latency_ms"] == pytest.approx({"p50": 50, "p95": 95, "p99": 99}, rel=0.03)
