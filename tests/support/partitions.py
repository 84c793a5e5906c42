"""Builds the service's per-partition state without a broker."""

from stream_tsc.kafka.protocols import CommittedOffset
from stream_tsc.service.checkpointing.checkpoint import Checkpoint
from stream_tsc.service.checkpointing.partition_state import PartitionState


def make_partition(number=0, pipeline=None, offset=0, partition_count=4, **fields):
    """Return a partition that is positioned and committed at `offset`."""
    checkpoint = Checkpoint(
        offset=offset, partition_count=partition_count, first_partition_count=partition_count
    )
    last_commit = CommittedOffset(offset, checkpoint.encode())
    return PartitionState(number, pipeline, checkpoint, offset, offset, last_commit, **fields)
