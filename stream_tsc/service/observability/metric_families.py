"""Converts numbers, mappings and histograms to Prometheus metric families."""

from functools import partial
from typing import Any

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from stream_tsc.service.observability.histogram import Histogram

NAMESPACE = "stream_tsc"


class MetricFamilyFactory:
    """Creates metric families that have the label `pipeline`.

    `counter`, `gauge` and `histogram` take a name, a description, and either one value or a mapping
    of values followed by the label name for its keys.
    """

    def __init__(self, pipeline: str) -> None:
        self._pipeline = pipeline
        self.counter = partial(self._create_family, CounterMetricFamily)
        self.gauge = partial(self._create_family, GaugeMetricFamily)
        self.histogram = partial(self._create_family, HistogramMetricFamily)

    def add_pipeline_label(self, family: Metric) -> Metric:
        """Add the `pipeline` label to each sample of another collector's `family`."""
        family.samples = [
            sample._replace(labels=sample.labels | {"pipeline": self._pipeline})
            for sample in family.samples
        ]
        return family

    def _create_family(
        self, family_type: Any, name: str, description: str, values: Any, label: str | None = None
    ) -> Metric:
        labels = ["pipeline", label] if label else ["pipeline"]
        family = family_type(f"{NAMESPACE}_{name}", description, labels=labels)
        for key, value in dict(values).items() if label else [(None, values)]:
            label_values = [self._pipeline, str(key)] if label else [self._pipeline]
            if isinstance(value, Histogram):
                family.add_metric(label_values, value.get_cumulative_buckets(), value.sum)
            else:
                family.add_metric(label_values, value)
        return family
