"""The worker's metrics, and their export on /metrics.

The worker's thread updates them once per batch, without locks. A scrape runs on another thread, and
copies each container before iterating over it.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter, time

import numpy as np
from prometheus_client import ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from stream_tsc.core.batches import Float64Array, Predictions
from stream_tsc.models.model import Model
from stream_tsc.pipeline import PipelineOutputs
from stream_tsc.serialization.decoding import json_decoder, limits
from stream_tsc.serialization.labels import LABEL_REJECTION_REASON
from stream_tsc.serialization.messages import Rejection
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.observability.histogram import Histogram
from stream_tsc.service.observability.metric_families import NAMESPACE, MetricFamilyFactory
from stream_tsc.service.observability.monitoring_metrics import MonitoringMetrics
from stream_tsc.streaming.timing.rows import DROP_RULES, TIMING_RULES

STAGES = (
    "decode",
    "classify",
    "monitor",
    "encode",
    "send",
    "deliver",
    "commit",
    "snapshot",
    "restore",
    "replay",
)
DEAD_LETTER_REASONS = (
    *json_decoder.REJECTION_REASONS,
    *limits.REJECTION_REASONS,
    "too_many_devices",
    "unknown_schema",
    LABEL_REJECTION_REASON,
)
COLD_START_REASONS = (
    "offsets_reset",
    "retention",
    "truncated",
    "unusable_snapshot",
    "partitions_added",
    "topic_recreated",
)
STAGE_BOUNDS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)

# The description of each counter that has no labels, by metric name.
COUNTERS = {
    "messages": "Input messages consumed.",
    "samples": "Samples decoded.",
    "failed_commits": "Commits that failed or were aborted.",
    "interruptions": "Rollbacks to the last commit.",
    "snapshots": "Snapshots written.",
    "snapshot_bytes": "Total size of the snapshots created.",
    "model_swaps": "Model reloads.",
    "refused_models": "Model files rejected at a reload.",
    "evicted_devices": "Idle devices evicted.",
    "spread_devices": "Devices seen in two partitions.",
    "labels": "Labels processed.",
}


class Metrics(Collector):
    """The metrics of the pipeline `name`. Other modules update them only through methods."""

    def __init__(self, name: str, model: Model) -> None:
        self.name, self.model = name, model
        self.device_count = self._partition_count = 0
        self.lag: dict[int, int] = {}
        self.lag_seconds: dict[int, float] = {}
        self.monitoring = MonitoringMetrics(model)
        self._counters = dict.fromkeys(COUNTERS, 0)
        self._predictions = Counter[str]()
        self._timing = Counter(dict.fromkeys(TIMING_RULES, 0))
        self._dead_letters = Counter(dict.fromkeys(DEAD_LETTER_REASONS, 0))
        self._cold_starts = dict.fromkeys(COLD_START_REASONS, 0)
        self._latency = Histogram(LATENCY_BOUNDS)
        self._stages = {stage: Histogram(STAGE_BOUNDS) for stage in STAGES}
        self._process = ProcessCollector(namespace=NAMESPACE, registry=None)

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        """Record the duration of the block under `stage`, one of STAGES, unless it raises."""
        start_time = perf_counter()
        yield
        self._stages[stage].observe(perf_counter() - start_time)

    def set_model(self, model: Model) -> None:
        self.model = model

    def increment_counter(self, name: str, amount: int = 1) -> None:
        """Add `amount` to the counter `name`, one of COUNTERS."""
        self._counters[name] += amount

    def count_cold_start(self, reason: str) -> None:
        self._cold_starts[reason] += 1

    def count_rejected_labels(self, count: int) -> None:
        self._dead_letters[LABEL_REJECTION_REASON] += count

    def count_batch(
        self,
        message_count: int,
        sample_count: int,
        rejections: Sequence[Rejection],
        outputs: PipelineOutputs,
    ) -> None:
        self._counters["messages"] += message_count
        self._counters["samples"] += sample_count
        self._counters["evicted_devices"] += len(outputs.evicted_devices)
        self._timing.update(outputs.timing_counts)
        self._dead_letters.update(rejection.reason for rejection in rejections)

    def count_predictions(self, predictions: Predictions, latency_seconds: Float64Array) -> None:
        counts = np.bincount(predictions.class_index).tolist()
        self._predictions.update(dict(zip(predictions.classes, counts, strict=False)))
        self._latency.observe_all(latency_seconds)

    def update_partition_gauges(
        self, partitions: Collection[PartitionState], pending_count: int
    ) -> None:
        """Measure the active `partitions`. `pending_count` others are assigned but not restored."""
        now = time()
        self._partition_count = len(partitions) + pending_count
        self.device_count = sum(partition.pipeline.stream.device_count for partition in partitions)
        self.monitoring.update_open_alarms(partitions)
        self.lag = {partition.number: partition.lag for partition in partitions}
        self.lag_seconds = {
            p.number: max(now - (p.last_timestamp_seconds or now), 0) if p.lag else 0
            for p in partitions
        }

    def get_totals(self) -> dict[str, int]:
        """Return the throughput counters since the process started."""
        return {
            "messages": self._counters["messages"],
            "samples": self._counters["samples"],
            "predictions": self._predictions.total(),
            "dead_letters": self._dead_letters.total(),
        }

    def collect(self) -> Iterator[Metric]:
        factory = MetricFamilyFactory(self.name)
        counter, gauge = factory.counter, factory.gauge
        predictions = dict.fromkeys(self.model.classes, 0) | dict(self._predictions)
        repairs = dict(self._timing)
        drops = {rule: repairs.pop(rule) for rule in DROP_RULES}

        yield gauge("model_info", "The active model.", {self.model.id: 1}, "model")
        for name, description in COUNTERS.items():
            yield counter(name, description, self._counters[name])
        yield counter("predictions", "Predictions sent.", predictions, "class")
        yield counter("dropped_samples", "Samples excluded from windows.", drops, "reason")
        yield counter("timing_repairs", "Fills, gaps and restarts.", repairs, "rule")
        yield counter("dead_letters", "Messages rejected.", self._dead_letters, "reason")
        yield counter("cold_starts", "Partition starts without state.", self._cold_starts, "reason")
        yield gauge("active_devices", "Devices in memory.", self.device_count)
        yield gauge("assigned_partitions", "Input partitions assigned.", self._partition_count)
        yield gauge("consumer_lag_messages", "Unprocessed offsets.", self.lag, "partition")
        yield gauge("consumer_lag_seconds", "Consumer lag as time.", self.lag_seconds, "partition")
        yield factory.histogram("latency_seconds", "From input timestamp to send.", self._latency)
        yield factory.histogram("stage_seconds", "Duration per batch.", self._stages, "stage")
        yield from self.monitoring.collect(factory, self.model)
        yield from map(factory.add_pipeline_label, self._process.collect())
