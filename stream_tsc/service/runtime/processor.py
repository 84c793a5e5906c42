"""Decodes a partition's messages, runs its pipeline and passes the outputs to the publisher."""

import logging
from collections.abc import Collection, Iterator
from time import thread_time, time

import numpy as np

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.core.batches import Int64Array
from stream_tsc.errors import InputError
from stream_tsc.models.model import Model
from stream_tsc.pipeline import Pipeline, PipelineOutputs
from stream_tsc.serialization.encoding.dead_letters import encode_dead_letters
from stream_tsc.serialization.messages import MessageBatch, Rejection
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.checkpointing.recovery import finish_replay
from stream_tsc.service.monitoring.fleet_reporter import FleetReporter
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.output.publisher import Publisher
from stream_tsc.service.runtime.batch_sizing import BatchSizer, BatchStep
from stream_tsc.service.runtime.memory_budget import MemoryBudget
from stream_tsc.streaming.timing.rows import DROP_RULES

log = logging.getLogger(__name__)

HOUR_SECONDS, DAY_SECONDS = 3_600, 86_400


class MessageProcessor:
    """Holds the decoder, model and fleet monitor, which persist when a Worker is replaced."""

    def __init__(self, settings: ServiceSettings, model: Model, metrics: Metrics) -> None:
        self._settings, self._metrics, self._model = settings, metrics, model
        self._decoder = settings.create_decoder(model.channels)
        if settings.input.splits_channels and not model.rate:
            raise InputError(
                "channel_name and partial need a model with a rate, "
                "because channels in separate messages are joined by timestamp"
            )
        Pipeline(
            model, settings.hop, settings.timing_rules
        )  # validates the settings for this model
        self._idle_seconds = settings.idle_seconds or (
            max(HOUR_SECONDS, 10 * model.window / model.rate) if model.rate else DAY_SECONDS
        )
        self.fleet_reporter = FleetReporter(settings, model, metrics)
        self._batch_sizer = BatchSizer()

    def start(self) -> None:
        """Call once, after the model's kernels are loaded."""
        self.fleet_reporter.start_monitor(self._model)
        self._memory_budget = MemoryBudget(self._settings)

    def create_pipeline(self) -> Pipeline:
        """Return an empty pipeline for the current model."""
        return Pipeline(
            self._model,
            self._settings.hop,
            self._settings.timing_rules,
            idle_seconds=self._idle_seconds,
            monitoring=self._settings.monitoring_rules,
        )

    def set_model(self, model: Model, partitions: Collection[PartitionState]) -> None:
        """Switch `partitions` and all future pipelines to `model`."""
        for partition in partitions:
            partition.pipeline.set_model(model, self._settings.hop)
        self.fleet_reporter.set_model(model)
        self._metrics.set_model(model)
        self._model, self._batch_sizer = model, BatchSizer()

    def process_batch(
        self,
        partition: PartitionState,
        messages: MessageBatch,
        active_partitions: Collection[PartitionState],
        publisher: Publisher,
    ) -> Iterator[None]:
        """Process `messages` in bounded steps. At each yield, the caller may commit or stop.

        `messages` must not span the replay end offset or a change of the device limit.
        """
        with self._metrics.time_stage("decode"):
            decoded = self._decoder.decode(messages)
        # One timestamp far in the future would freeze stream time, and with it all eviction.
        is_future = messages.timestamps > (time() + DAY_SECONDS) * 1000
        timestamps_ms = np.where(is_future, 0, messages.timestamps)
        pipeline, first_offset = partition.pipeline, int(messages.offsets[0])
        if not (partition.is_replaying or partition.sample_index):
            self._memory_budget.update_device_limit(
                partition, first_offset, decoded.samples.names, active_partitions
            )
        pipeline.set_max_devices(partition.checkpoint.get_device_limit(first_offset))
        for step in self._batch_sizer.split_batch(partition, messages, decoded):
            if not step.is_replay:
                finish_replay(partition, publisher)
            samples, message_index, _ = step.decoded
            start_time = thread_time()
            with self._metrics.time_stage("replay" if step.is_replay else "classify"):
                outputs = pipeline.process_batch(samples, timestamps_ms[message_index])
            self._batch_sizer.record_step(len(outputs.predictions), thread_time() - start_time)
            partition.position, partition.sample_index = step.next_position
            partition.unsaved_prediction_count += len(outputs.predictions)
            partition.last_timestamp_seconds = messages.timestamps[step.last_message_index] / 1000
            if not step.is_replay:
                self._publish_step(partition, messages, step, outputs, publisher)
                self.fleet_reporter.record_outputs(outputs)
                if not partition.first_timestamp_seconds:
                    partition.first_timestamp_seconds = messages.timestamps[0] / 1000
                _log_evictions_and_drops(partition.number, outputs, len(samples))
                self._detect_split_devices(partition, outputs.added_devices, active_partitions)
            yield

    def _publish_step(
        self,
        partition: PartitionState,
        messages: MessageBatch,
        step: BatchStep,
        outputs: PipelineOutputs,
        publisher: Publisher,
    ) -> None:
        samples, message_index, rejections = step.decoded
        input_timestamps_ms = messages.timestamps[message_index[outputs.predictions.row]]
        publisher.publish_outputs(partition, outputs, input_timestamps_ms)
        if len(outputs.rejected_rows):
            indices = np.unique(message_index[outputs.rejected_rows])
            rejections = sorted(rejections + self._reject_new_devices(partition, messages, indices))
        if rejections:
            values = encode_dead_letters(
                self._settings.topic, partition.number, messages, rejections
            )
            publisher.publish_dead_letters(partition, values)
            _, reason, detail = rejections[0]
            log.warning(
                "%d messages of partition %d are dead letters; the first is %s: %s",
                *(len(rejections), partition.number, reason, detail),
            )
        self._metrics.count_batch(step.message_count, len(samples), rejections, outputs)

    def _reject_new_devices(
        self, partition: PartitionState, messages: MessageBatch, indices: Int64Array
    ) -> list[Rejection]:
        """Return a rejection for each message at `indices` that has no dead letter yet."""
        offsets = messages.offsets[indices]
        limit = partition.checkpoint.get_device_limit(int(offsets[0]))
        detail = f"the partition already holds max_devices, which is {limit:,}"
        if not self._settings.max_devices:
            detail += f" with max_memory_mib={self._memory_budget.limit_mib}"
        new_indices = indices[offsets > partition.checkpoint.last_rejected_offset].tolist()
        partition.update_checkpoint(last_rejected_offset=int(offsets[-1]))
        return [Rejection(index, "too_many_devices", detail) for index in new_indices]

    def _detect_split_devices(
        self, partition: PartitionState, devices: list[str], partitions: Collection[PartitionState]
    ) -> None:
        """Report the new `devices` of `partition` that another of `partitions` also has."""
        for other in partitions if devices else ():
            if other is not partition:
                indices = np.flatnonzero(other.pipeline.stream.state.find_indices(devices) >= 0)
                if len(indices):
                    self._metrics.increment_counter("spread_devices", len(indices))
                    log.warning(
                        "the device %r is on partitions %d and %d, so its samples are split "
                        "between them: key messages by device, unless partitions were just added",
                        *(devices[indices[0]], other.number, partition.number),
                    )


def _log_evictions_and_drops(partition: int, outputs: PipelineOutputs, sample_count: int) -> None:
    if devices := outputs.evicted_devices:
        log.warning(
            "evicted %d idle devices from partition %d, such as %r",
            *(len(devices), partition, devices[0]),
        )
    drop_counts = {rule: count for rule in DROP_RULES if (count := outputs.timing_counts[rule])}
    if sum(drop_counts.values()) > max(sample_count / 4, 2):
        log.warning(
            "dropped %s of %d samples from partition %d; run `stream-tsc check` to find the cause",
            *(drop_counts, sample_count, partition),
        )
