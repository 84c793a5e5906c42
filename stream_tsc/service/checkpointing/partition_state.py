"""The in-memory state of one input partition that a worker owns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple

import msgspec

from stream_tsc.core.events import Alarm, PublishedState
from stream_tsc.kafka.protocols import CommittedOffset
from stream_tsc.pipeline import Pipeline
from stream_tsc.service.checkpointing.checkpoint import Checkpoint


class Reconciliation(NamedTuple):
    """The corrections that a new owner applies after its replay and before its first output."""

    states: Mapping[str, PublishedState] | None  # None without a changelog: use replayed state
    stale_devices: Sequence[str]  # whose changelog records must be rewritten
    cleared_alarms: Sequence[Alarm] = ()


@dataclass(eq=False, slots=True, weakref_slot=True)
class PartitionState:
    """A partition's pipeline, offsets and checkpoint.

    Fencing depends on `last_commit` and `has_uncommitted_writes`. Only Publisher and
    TransactionalWriter modify them.
    """

    number: int
    pipeline: Pipeline
    checkpoint: Checkpoint
    position: int  # the next offset to process
    replay_end_offset: int  # earlier offsets are replayed with their output suppressed
    last_commit: CommittedOffset  # equals the group's, unless another worker has committed since
    has_uncommitted_writes: bool = False  # whether any record was sent since `last_commit`
    sample_index: int = 0  # the processed sample count of the message at `position`
    replay_end_sample_index: int = 0  # the committed sample count at `replay_end_offset`
    reconciliation: Reconciliation | None = None  # None once applied
    end_offset: int = 0  # the last stable offset
    first_timestamp_seconds: float | None = None  # of the first record processed after the replay
    last_timestamp_seconds: float | None = None  # of the last record processed
    unsaved_cpu_seconds: float = 0.0  # spent since the last snapshot, which a replay would repeat
    unsaved_prediction_count: int = 0
    last_snapshot_time: float = field(default_factory=monotonic)

    @property
    def sample_position(self) -> tuple[int, int]:
        return self.position, self.sample_index

    @property
    def replay_end(self) -> tuple[int, int]:
        return self.replay_end_offset, self.replay_end_sample_index

    @property
    def is_replaying(self) -> bool:
        return self.sample_position < self.replay_end

    @property
    def lag(self) -> int:
        return max(self.end_offset - self.position, 0)

    def update_checkpoint(self, **changes: Any) -> None:
        """Replace fields of the checkpoint that the next commit includes."""
        self.checkpoint = msgspec.structs.replace(self.checkpoint, **changes)

    def build_commit(self) -> CommittedOffset:
        """Return the offset and checkpoint to commit. A replay never lowers the offset."""
        offset, sample_index = max(self.sample_position, self.replay_end)
        checkpoint = msgspec.structs.replace(self.checkpoint, committed_sample_index=sample_index)
        return CommittedOffset(offset, checkpoint.encode())
