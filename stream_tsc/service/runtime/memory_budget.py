"""Limits the number of devices to what fits in a worker's memory."""

import resource
import sys
from collections.abc import Collection, Sequence

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.runtime.memory_limit import MEBIBYTE, get_memory_limit_mib

MAX_PARTITION_DEVICE_COUNT = 1_000_000
WORKING_BYTES = 192 * MEBIBYTE  # the clients' buffers, one batch and its outputs
MIN_DEVICE_STATE_BYTES = 32 * MEBIBYTE
DEVICE_OVERHEAD_BYTES = 1_024  # Python objects for a device's name and open alarms
KEPT_PREDICTION_BYTES = 32
MAX_LIMIT_CHANGE_COUNT = 6  # between two snapshots, since a checkpoint is at most 4,096 bytes


class MemoryBudget:
    """Computes device limits. Create it after the kernels are loaded: it subtracts the peak RSS."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._max_devices = settings.max_devices
        self.limit_mib = settings.max_memory_mib or get_memory_limit_mib()
        peak_resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        reserved_bytes = WORKING_BYTES + peak_resident * (1 if sys.platform == "darwin" else 1_024)
        if settings.labels_topic:
            reserved_bytes += KEPT_PREDICTION_BYTES * settings.keep_predictions
        self._state_bytes = max(self.limit_mib * MEBIBYTE - reserved_bytes, MIN_DEVICE_STATE_BYTES)

    def update_device_limit(
        self,
        partition: PartitionState,
        offset: int,
        devices: Sequence[str],
        partitions: Collection[PartitionState],
    ) -> None:
        """Set the device limit from `offset` on, if a batch with `devices` could reach it.

        The limit depends on the worker and on its other partitions. It is therefore stored in the
        checkpoint, so that a replay on any worker rejects the same devices.
        """
        state, changes = partition.pipeline.stream.state, partition.checkpoint.device_limits
        current = partition.checkpoint.get_device_limit(offset)
        target = self._max_devices or self._compute_device_limit(partition, partitions)
        free_count = min(current, target) - len(state)
        if current == target or len(devices) <= free_count:
            return
        # The last entry is reserved for a decrease, so a full list cannot exceed the budget.
        if len(changes) + (target > current) >= MAX_LIMIT_CHANGE_COUNT:
            return
        if (state.find_indices(devices) < 0).sum() > max(free_count, 0):
            partition.update_checkpoint(device_limits=(*changes, (offset, target)))

    def _compute_device_limit(
        self, partition: PartitionState, partitions: Collection[PartitionState]
    ) -> int:
        stream = partition.pipeline.stream
        resident_bytes = stream.bytes_per_device + DEVICE_OVERHEAD_BYTES
        # One partition at a time is copied, for a snapshot or to grow its tables.
        transient_bytes = max(2 * stream.state.bytes_per_device, stream.bytes_per_device)
        others = [p.pipeline.stream.state.allocated_count for p in partitions if p is not partition]
        free_bytes = self._state_bytes - sum(others) * resident_bytes
        limit = min(
            free_bytes // (resident_bytes + transient_bytes),
            (free_bytes - max(others, default=0) * transient_bytes) // resident_bytes,
            MAX_PARTITION_DEVICE_COUNT,
        )
        return max(limit, stream.state.allocated_count)
