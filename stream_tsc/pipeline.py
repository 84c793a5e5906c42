"""All processing between decoding and encoding: samples in; predictions, events and alarms out.

It has no I/O, threads or wall clock, so its outputs depend only on its input. A partition's new
owner can therefore rebuild the state by replaying the log.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array, Predictions, SampleBatch
from stream_tsc.core.events import DEVICE_KINDS, Alarm, EventBatch, PublishedState
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.models.model import Model
from stream_tsc.monitoring.alarms import AlarmTracker
from stream_tsc.monitoring.debouncer import Debouncer
from stream_tsc.monitoring.device.base import DetectorInput, DeviceDetector
from stream_tsc.monitoring.device.inactivity import InactivityDetector, get_default_timeout_seconds
from stream_tsc.monitoring.device.sample_rate import SampleRateDetector
from stream_tsc.monitoring.device.sensor_faults import SensorFaultDetector
from stream_tsc.streaming.device_registry import AdmittedBatch, DeviceRegistry
from stream_tsc.streaming.snapshot import encode_snapshot, load_snapshot
from stream_tsc.streaming.stream import Stream, make_warm_up_samples

PERIODS_PER_TIMEOUT = 4  # stream time advances in steps of the inactivity timeout divided by this


@dataclass(slots=True)
class PipelineOutputs:
    """The results of one batch. Row numbers refer to its samples."""

    predictions: Predictions
    events: EventBatch
    alarms: list[Alarm]
    block_scores: Float32Array  # (blocks, channels): drift, from 0 (as in training) to 1 (faulty)
    timing_counts: dict[str, int]  # how often each timing rule applied
    rejected_rows: Int64Array  # of new devices that would exceed `max_devices`
    added_devices: list[str]
    evicted_devices: list[str]


class Pipeline:
    """The state of one source: a file, or one partition of a topic.

    `model`, `hop` and `timing` are as for `Stream`. At most `max_devices` have state, and a device
    is evicted after `idle_seconds` of stream time without a sample.
    """

    def __init__(
        self,
        model: Model,
        hop: int | None = None,
        timing: TimingRules | None = None,
        max_devices: int = sys.maxsize,
        idle_seconds: float = 1e10,
        monitoring: MonitoringRules | None = None,
    ) -> None:
        self.stream = stream = Stream(model, hop, timing)
        state, spec, rules = stream.state, model.spec, monitoring or MonitoringRules()
        timeout = rules.silent_seconds or get_default_timeout_seconds(spec, stream.timing)
        timeout = min(timeout, idle_seconds / 2)
        self._registry = DeviceRegistry(
            state, max_devices, idle_seconds, timeout / PERIODS_PER_TIMEOUT
        )
        self._tracker = tracker = AlarmTracker(state, rules.mute)
        self._detectors: list[DeviceDetector] = [
            InactivityDetector(state, tracker, timeout),
            SampleRateDetector(state, tracker, spec, stream.timing, timeout),
            SensorFaultDetector(state, tracker, spec, stream.timing),
        ]
        self._debouncer = Debouncer(state, model, stream.hop, rules)

    def set_model(self, model: Model, hop: int | None = None) -> None:
        """Switch to a `model` with the same channels, window and rate."""
        self.stream.use(model, hop)
        self._debouncer.set_model(model, self.stream.hop)

    def process_batch(
        self, samples: SampleBatch, timestamps: Int64Array | None = None
    ) -> PipelineOutputs:
        """Classify and monitor `samples`.

        `timestamps` has each row's record timestamp, in milliseconds. If it is None, stream time
        does not advance, so no device times out or is evicted.
        """
        has_stream_time = timestamps is not None
        if timestamps is None:
            timestamps = np.zeros(len(samples), np.int64)
        previous_counts = self.stream.timing_counts
        predictions, events, alarms, added, evicted = [], [], [], [], []
        scores = [np.empty((0, len(self.stream.model.channels)), np.float32)]
        is_rejected = np.ones(len(samples), np.bool_)
        for batch in self._registry.admit_samples(samples, timestamps):
            alarms += self._check_timeouts(batch)
            new_predictions, new_alarms, new_scores = self._push_batch(batch, has_stream_time)
            predictions.append(new_predictions)
            events.append(self._debouncer.detect_events(new_predictions))
            alarms += new_alarms
            scores += new_scores
            is_rejected[batch.rows] = False
            added += batch.added_devices
            evicted += batch.evicted_devices
        return PipelineOutputs(
            Predictions.from_batches(predictions),
            EventBatch.concatenate(events),
            alarms,
            np.concatenate(scores),
            {rule: n - previous_counts[rule] for rule, n in self.stream.timing_counts.items()},
            np.flatnonzero(is_rejected),
            added,
            evicted,
        )

    def _check_timeouts(self, batch: AdmittedBatch) -> list[Alarm]:
        if batch.ended_period_ms is None:
            return []
        now_ms = self._registry.stream_time_ms
        alarms = self._tracker.clear_evicted_alarms(batch.evicted_devices, now_ms * 1000)
        for detector in self._detectors:
            alarms += detector.check_timeouts(batch.ended_period_ms, now_ms)
        return [alarm._replace(row=batch.first_row) for alarm in alarms]

    def _push_batch(
        self, batch: AdmittedBatch, has_stream_time: bool
    ) -> tuple[Predictions, list[Alarm], list[Float32Array]]:
        """Pass `batch` through the stream and the detectors, in chunks that bound memory use."""
        model, samples, now_ms = self.stream.model, batch.samples, self._registry.stream_time_ms
        block_length = int(model.reference.block_length[0]) if model.reference else model.window
        results, alarms, scores = [], [], list[Float32Array]()
        for chunk in self.stream.split_into_chunks(len(samples)):
            columns = batch.device_indices[chunk], samples.time[chunk], samples.values[chunk]
            result, blocks = self.stream.push_chunk(*columns, block_length)
            inputs = DetectorInput(*columns, blocks, model, now_ms, has_stream_time)
            rows = batch.rows[chunk]
            for detector in self._detectors:
                output = detector.detect_alarms(inputs)
                alarms += [alarm._replace(row=int(rows[alarm.row])) for alarm in output.alarms]
                scores += output.block_scores
            result.row = rows[result.row]
            results.append(result)
        alarms.sort(key=lambda alarm: alarm.row)
        predictions = Predictions.from_batches(results)
        predictions.input_alarm = self._tracker.compute_input_alarm_flags(predictions, alarms)
        return predictions, alarms, scores

    def warm_up(self) -> None:
        """Compile or load every kernel now, so that the first batch has no start-up latency."""
        stream = self.stream
        Pipeline(stream.model, stream.hop, stream.timing).process_batch(
            make_warm_up_samples(stream)
        )

    def set_max_devices(self, max_devices: int) -> None:
        """Limit the admission of new devices. Registered devices are unaffected."""
        self._registry.max_devices = max_devices

    def get_published_states(
        self, devices: Sequence[str] | None = None
    ) -> dict[str, PublishedState]:
        """Return the state of those `devices`, by default all, that have an event or an alarm."""
        state = self.stream.state
        indices = state.get_active_indices() if devices is None else state.find_indices(devices)
        indices = indices[indices >= 0]
        return {
            device: PublishedState(label, alarms)
            for device, label in zip(
                state.names[indices], self._debouncer.get_labels(indices), strict=True
            )
            if (alarms := self._tracker.get_open_alarms(device)) or label is not None
        }

    def set_published_states(self, states: Mapping[str, PublishedState]) -> None:
        """Replace every device's last event and open alarms. A device not in `states` has none.

        This has no effect on a device that is already in the given state.
        """
        self._registry.add_devices(list(states))
        indices = self.stream.state.get_active_indices()
        labels = [
            states[n].label if n in states else None for n in self.stream.state.names[indices]
        ]
        self._debouncer.set_labels(indices, labels)
        self._tracker.restore_alarms([alarm for state in states.values() for alarm in state.alarms])
        open_indices = self._tracker.find_indices_by_check()
        for detector in self._detectors:
            detector.sync_with_alarms(open_indices)

    def count_open_alarms(self) -> dict[str, int]:
        """Return the number of open alarms of each kind."""
        return {**dict.fromkeys(DEVICE_KINDS, 0), **self._tracker.counts_by_kind}

    def create_snapshot(self) -> bytes:
        """Serialize all durable state."""
        labels, alarms = self._debouncer.labels, self._tracker.list_open_alarms()
        return encode_snapshot(self.stream, self._registry.stream_time_ms, labels, alarms)

    def restore_snapshot(self, content: bytes | bytearray) -> None:
        """Load `content` into a new pipeline. After a ValueError, discard the pipeline."""
        snapshot = load_snapshot(self.stream, content)
        self._registry.stream_time_ms = snapshot.log_time
        self._debouncer.recode_labels(snapshot.labels)
        self._tracker.restore_alarms(snapshot.alarms)
