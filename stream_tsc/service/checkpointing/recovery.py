"""Restores a newly assigned partition from its checkpoint, or falls back to a cold start."""

import logging
from collections.abc import Callable
from time import time

import msgspec

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.core.batches import MICROSECONDS_PER_SECOND
from stream_tsc.core.events import Alarm, PublishedState
from stream_tsc.kafka.protocols import CommittedOffset, Consumer
from stream_tsc.pipeline import Pipeline
from stream_tsc.service.checkpointing.changelog import Changelog
from stream_tsc.service.checkpointing.checkpoint import Checkpoint
from stream_tsc.service.checkpointing.partition_state import PartitionState, Reconciliation
from stream_tsc.service.checkpointing.snapshot_store import SnapshotStore
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.output.publisher import Publisher
from stream_tsc.service.runtime.memory_budget import MAX_PARTITION_DEVICE_COUNT

log = logging.getLogger(__name__)

# Short, because the fetch blocks the worker while a crashed worker's transaction is still open.
OFFSET_FETCH_TIMEOUT_SECONDS = 0.1
RECREATED_DETAIL = "the input topic was deleted and created again"


class _ColdStartError(Exception):
    """The arguments are the metric's reason label, a description and the start offset."""


class PartitionRecovery:
    """Builds the PartitionState of an assigned partition from the group's offsets and `store`."""

    def __init__(
        self,
        consumer: Consumer,
        store: SnapshotStore,
        settings: ServiceSettings,
        create_pipeline: Callable[[], Pipeline],
        metrics: Metrics,
    ) -> None:
        self._consumer, self._store, self._settings = consumer, store, settings
        self._create_pipeline, self._metrics = create_pipeline, metrics

    def try_restore(self, number: int, partition_count: int) -> PartitionState | None:
        """Return partition `number`, or None while its previous owner has a transaction open."""
        committed = self._consumer.get_committed_offset(number, OFFSET_FETCH_TIMEOUT_SECONDS)
        if committed is None or not self._store.is_readable(number, committed):
            return None
        saved = Checkpoint.decode(committed.metadata)
        first_count = saved.first_partition_count if saved else partition_count
        if committed.offset < 0 and number > 0:
            zero_commit = self._consumer.get_committed_offset(0, OFFSET_FETCH_TIMEOUT_SECONDS)
            if zero_commit is None:
                return None
            if zero_checkpoint := Checkpoint.decode(zero_commit.metadata):
                first_count = zero_checkpoint.first_partition_count
        start, end = self._consumer.get_watermark_offsets(number)

        reason, detail = None, ""
        if committed.offset < 0:
            # Starting an added partition at its end would skip messages sent before its assignment.
            offset = end if self._settings.start == "latest" and number < first_count else start
        else:
            try:
                valid_checkpoint = self._validate_checkpoint(saved, committed.offset, start, end)
                return self._restore_partition(number, valid_checkpoint, committed, end)
            except _ColdStartError as error:
                reason, detail, offset = error.args

        changelog = self._read_changelog(number)
        # Deleting a topic also deletes the group's offsets, and the checkpoint with them.
        previous = saved or changelog.partition
        if committed.offset < 0 and previous and self._has_different_topic_id(previous.topic_id):
            reason, detail, offset = "topic_recreated", RECREATED_DETAIL, start
        self._report_cold_start(number, offset, reason, detail)
        checkpoint = Checkpoint(
            offset=offset,
            partition_count=partition_count,
            first_partition_count=first_count,
            open_alarms=previous.open_alarms if previous else (),
            last_rejected_labels=saved.last_rejected_labels if saved else {},
            topic_id=self._store.input_topic_id,
        )
        partition = PartitionState(
            number, self._create_pipeline(), checkpoint, offset, offset, committed, end_offset=end
        )
        is_resumed = offset == committed.offset and reason in ("retention", "unusable_snapshot")
        if is_resumed and saved and (index := saved.committed_sample_index):
            # The outputs of the first `index` samples of this message are already committed.
            partition.sample_index = index
            partition.update_checkpoint(sample_index=index, device_limits=saved.device_limits)
        # A new group, or one whose offsets were reset, emits an initial event for every device.
        keep_labels = reason not in (None, "offsets_reset")
        partition.reconciliation = _plan_cold_start(changelog, keep_labels)
        return partition

    def update_partition_count(self, partition: PartitionState, count: int) -> None:
        """Record that the input topic has `count` partitions. An increase moves device keys."""
        if count > (previous_count := partition.checkpoint.partition_count):
            partition.update_checkpoint(partition_count=count)
            self._metrics.count_cold_start("partitions_added")
            log.warning(
                "the input topic grew from %d partitions to %d: "
                "cold start of the devices whose keys moved from partition %d",
                *(previous_count, count, partition.number),
                extra={"reason": "partitions_added"},
            )

    def _has_different_topic_id(self, topic_id: str) -> bool:
        current_id = self._store.input_topic_id
        return bool(topic_id and current_id) and topic_id != current_id

    def _validate_checkpoint(
        self, saved: Checkpoint | None, offset: int, start: int, end: int
    ) -> Checkpoint:
        """Check `saved` and the committed `offset` against the log's `start` and `end` offsets."""
        if saved and self._has_different_topic_id(saved.topic_id):
            raise _ColdStartError("topic_recreated", RECREATED_DETAIL, start)
        if offset < start:
            detail = f"retention deleted {start - offset:,} unread offsets"
            raise _ColdStartError("retention", detail, start)
        if offset > end:
            raise _ColdStartError("truncated", f"offset {offset} is past the log end {end}", end)
        if saved is None or saved.offset > offset:
            raise _ColdStartError("offsets_reset", "the group's offsets were reset", offset)
        if saved.offset < start:
            raise _ColdStartError("retention", "retention deleted the input to replay", offset)
        return saved

    def _restore_partition(
        self, number: int, saved: Checkpoint, committed: CommittedOffset, end_offset: int
    ) -> PartitionState:
        pipeline, changelog = self._create_pipeline(), Changelog()
        try:
            content = self._store.read_snapshot(number, saved.snapshot, changelog.add_record)
            if saved.snapshot:
                pipeline.restore_snapshot(content)
        except ValueError as error:
            detail = f"cannot restore the snapshot: {error}"
            raise _ColdStartError("unusable_snapshot", detail, committed.offset) from error
        log.info(
            "partition %d: %d devices restored, %d offsets to replay",
            *(number, pipeline.stream.device_count, committed.offset - saved.offset),
        )
        if saved.has_changelog:
            reconciliation = _plan_warm_start(changelog, pipeline, committed.offset)
        else:
            # Release 0.1.0 stored neither the published state nor the device limit in effect.
            reconciliation = Reconciliation(None, list(changelog.devices))
            limit = self._settings.max_devices or MAX_PARTITION_DEVICE_COUNT
            saved = msgspec.structs.replace(saved, device_limits=((saved.offset, limit),))
        return PartitionState(
            number,
            pipeline,
            msgspec.structs.replace(saved, topic_id=self._store.input_topic_id),
            saved.offset,
            committed.offset,
            committed,
            sample_index=saved.sample_index,
            replay_end_sample_index=saved.committed_sample_index,
            reconciliation=reconciliation,
            end_offset=end_offset,
        )

    def _read_changelog(self, number: int) -> Changelog:
        changelog = Changelog()
        try:
            self._store.read_snapshot(number, None, changelog.add_record)
        except ValueError as error:
            log.warning("partition %d has a damaged changelog record: %s", number, error)
        return changelog

    def _report_cold_start(self, number: int, offset: int, reason: str | None, detail: str) -> None:
        if reason is None:
            log.info("partition %d has no committed offset: cold start at %d", number, offset)
            return
        self._metrics.count_cold_start(reason)
        log.warning(
            "cold start of partition %d at offset %d, with empty device windows: %s",
            *(number, offset, detail),
            extra={"reason": reason},
        )


def finish_replay(partition: PartitionState, publisher: Publisher) -> None:
    """Apply any pending reconciliation, so that published state overrides the replay's result."""
    if partition.reconciliation is None:
        return
    states, stale_devices, cleared_alarms = partition.reconciliation
    partition.reconciliation = None
    if states is None:
        stale_devices = [*stale_devices, *partition.pipeline.get_published_states()]
    else:
        partition.pipeline.set_published_states(states)
    publisher.publish_device_changes(partition, cleared_alarms, stale_devices)
    if not partition.checkpoint.has_changelog:
        partition.update_checkpoint(has_changelog=True)
        publisher.publish_partition_record(partition)


def _plan_warm_start(
    changelog: Changelog, pipeline: Pipeline, committed_offset: int
) -> Reconciliation:
    """Apply `changelog` to the published state that `pipeline` restored from the snapshot."""
    states, stale_devices = pipeline.get_published_states(), []
    for device, record in changelog.devices.items():
        if record is None:
            states.pop(device, None)
        elif record.input_offset <= committed_offset:
            states[device] = record.state
        else:  # with at-least-once, outputs past the committed offset are sent again
            stale_devices.append(device)
    return Reconciliation(states, stale_devices)


def _plan_cold_start(changelog: Changelog, keep_labels: bool) -> Reconciliation:
    """Clear every open alarm, since the detector that could clear it has lost its state."""
    now_us = int(time() * MICROSECONDS_PER_SECOND)
    states = {device: record.state for device, record in changelog.devices.items() if record}
    cleared_alarms = [
        Alarm(device, max(now_us, since), kind, channel, "cleared", since, {"cold_start": True})
        for state in states.values()
        for device, _, kind, channel, since in state.alarms
    ]
    labels = {
        device: PublishedState(state.label, ())
        for device, state in states.items()
        if keep_labels and state.label is not None
    }
    return Reconciliation(labels, list(states), cleared_alarms)
