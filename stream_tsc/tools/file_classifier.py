"""Classifies recordings with the same pipeline and fleet monitor as a service worker."""

from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

import numpy as np
import polars as pl

from stream_tsc.config.settings import DEFAULT_KEEP_PREDICTIONS
from stream_tsc.core.batches import SampleBatch
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.core.tables import ensure_row_capacity
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.errors import InputError
from stream_tsc.models.model import Model
from stream_tsc.monitoring.fleet.alarm_transitions import FleetAlarmKey, update_fleet_alarms
from stream_tsc.monitoring.fleet.monitor import FleetMonitor
from stream_tsc.pipeline import Pipeline, PipelineOutputs
from stream_tsc.recordings.label_segments import extract_label_intervals
from stream_tsc.recordings.loader import read_recording_chunks
from stream_tsc.recordings.read_options import ReadOptions
from stream_tsc.recordings.readers.case_resampling import resample_cases
from stream_tsc.streaming.timing.rows import DROP_RULES

CHUNK_ROWS = 32_768


def read_chunks(
    paths: list[Path], options: ReadOptions, model: Model
) -> Iterator[tuple[SampleBatch, pl.Series]]:
    """Yield the samples and labels of the recordings at `paths`, at most `CHUNK_ROWS` at a time."""
    for chunk in read_recording_chunks(paths, options, model.channels, default_rate=model.rate):
        samples, labels = chunk.samples, chunk.label
        if chunk.has_cases:
            samples, source_rows = resample_cases(samples, model.window)
            labels = labels.gather(source_rows)
        for start in range(0, len(samples), CHUNK_ROWS):
            yield samples[start : start + CHUNK_ROWS], labels[start : start + CHUNK_ROWS]


class FileClassifier:
    """Processes chunks as one worker would, with the label column as its labels topic.

    `fleet_monitor` is None unless `detect_drift` is set or a chunk has had a label.
    """

    def __init__(
        self,
        model: Model,
        hop: int | None,
        timing: TimingRules,
        rules: MonitoringRules,
        detect_drift: bool,
    ) -> None:
        self._model, self._hop, self._rules, self._detect_drift = model, hop, rules, detect_drift
        self._pipeline = Pipeline(model, hop, timing, monitoring=rules)
        self._open_alarms: dict[FleetAlarmKey, int] = {}
        self._lengths = np.zeros(0, np.int64)  # samples per device, until the first prediction
        self.sample_count = self._prediction_count = 0
        self.fleet_monitor: FleetMonitor | None = None

    def classify_chunk(self, samples: SampleBatch, labels: pl.Series) -> PipelineOutputs:
        """Return the outputs for `samples`, including fleet alarms. `labels` may contain nulls."""
        outputs, stream = self._pipeline.process_batch(samples), self._pipeline.stream
        self.sample_count += len(samples)
        self._prediction_count += len(outputs.predictions)
        if not self._prediction_count:
            self._lengths = ensure_row_capacity(self._lengths, stream.device_count)
            np.add.at(self._lengths, stream.state.find_indices(samples.names)[samples.device], 1)
        # Sort by input row, so that the output order does not depend on chunk boundaries.
        outputs.predictions = outputs.predictions[outputs.predictions.row.argsort(kind="stable")]
        outputs.alarms.sort(key=attrgetter("row"))
        if self.fleet_monitor is None and (self._detect_drift or labels.count()):
            self.fleet_monitor = FleetMonitor(
                self._model, self._hop, self._rules, DEFAULT_KEEP_PREDICTIONS, self._detect_drift
            )
        if monitor := self.fleet_monitor:
            monitor.add_predictions(outputs.predictions, outputs.block_scores)
            intervals = extract_label_intervals(samples, labels) if labels.count() else []
            monitor.add_labels(intervals, retry_pending=True)
            statuses = monitor.get_drift_statuses()
            outputs.alarms += update_fleet_alarms(self._open_alarms, statuses, self._model.channels)
        return outputs

    def get_dropped_counts(self) -> dict[str, int]:
        """Return the nonzero counts of dropped samples, by timing rule."""
        counts = self._pipeline.stream.timing_counts
        return {rule: counts[rule] for rule in DROP_RULES if counts[rule]}

    def require_predictions(self) -> None:
        """Raise `InputError` with the cause if no device has completed a window."""
        if self._prediction_count:
            return
        model, max_length = self._model, int(self._lengths.max())
        cause = "no device has that many consecutive samples without a gap"
        if max_length < model.window:
            cause = f"the longest device series has {max_length:,}"
        elif model.rate:
            cause += f" at the model's {model.rate:g} Hz"
        raise InputError(f"the window of {model.window:,} samples is longer than the data: {cause}")
