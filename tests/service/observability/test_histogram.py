import numpy as np
import prometheus_client
import pytest

from stream_tsc.service.observability.histogram import Histogram


def test_vectorized_observation_matches_prometheus_client():
    bounds = [0.1, 0.5, 1.0]
    values = np.random.default_rng(0).exponential(0.5, 1_000).round(1)  # many equal a bucket bound
    histogram = Histogram(bounds)
    histogram.observe_all(values[1:])
    histogram.observe(values[0])
    reference = prometheus_client.Histogram("h", "", buckets=bounds, registry=None)
    for value in values:
        reference.observe(value)

    (family,) = reference.collect()
    expected = [(s.labels["le"], s.value) for s in family.samples if s.name == "h_bucket"]
    assert histogram.get_cumulative_buckets() == expected
    assert histogram.sum == pytest.approx(values.sum())
    assert histogram.get_quantile(0.5) == 0.5
