"""The interface of per-device detectors.

A detector subclasses `DeviceDetector`, registers its own state tables, raises and clears alarms
through the `AlarmTracker`, and is listed in `Pipeline.__init__`. Its alarms must not depend on how
the samples are batched.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.core.events import Alarm
from stream_tsc.models.model import Model
from stream_tsc.streaming.windower import BlockBatch


class DetectorInput(NamedTuple):
    """Samples as they arrived, before the timing rules, and the blocks that they completed."""

    device_index: Int64Array
    time: Int64Array
    values: Float32Array
    blocks: BlockBatch | None
    model: Model
    stream_time_ms: int
    has_stream_time: bool  # False for a file, where `stream_time_ms` does not advance


class DetectorOutput(NamedTuple):
    """Alarm transitions, with row numbers of the `DetectorInput`, and any drift scores."""

    alarms: Sequence[Alarm] = ()
    block_scores: Sequence[Float32Array] = ()  # each of shape (blocks, channels)


class DeviceDetector(Protocol):
    """Raises and clears alarms for individual devices."""

    def detect_alarms(self, inputs: DetectorInput) -> DetectorOutput:
        """Update the state of the devices in `inputs`, and return the resulting transitions."""

    def sync_with_alarms(self, open_indices: Mapping[str, Int64Array]) -> None:
        """Enter the raised state for exactly the devices that `open_indices` has for each check."""

    def check_timeouts(self, ended_period_ms: int, now_ms: int) -> list[Alarm]:
        """Return the transitions when stream time advances from `ended_period_ms` to `now_ms`."""
        return []
