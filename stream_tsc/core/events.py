"""Record types for alarms, class-change events and ground-truth labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import Float32Array, Int64Array

UNKNOWN = "unknown"

DEVICE_KINDS = (
    *("stuck", "clipped", "silent", "wrong_rate"),  # sensor health
    *("scale", "offset", "flipped", "swapped", "noise"),  # input drift
)
FLEET_KINDS = ("confidence", "class_mix", "channel_drift", "error_rate")


class Alarm(NamedTuple):
    """An alarm transition. Its raised and cleared records share device, kind, channel and since."""

    device: str | None  # None for a fleet alarm, which covers all of a worker's devices
    time: int  # in microseconds, as is `since`
    kind: str
    channel: str | None
    state: Literal["raised", "cleared"]
    since: int  # when the alarm was raised
    evidence: dict[str, Any]
    row: int = -1  # the input row that triggered the transition


class OpenAlarm(NamedTuple):
    """A device alarm that is raised and not yet cleared. Snapshots store its fields in order."""

    device: str
    check: str  # the stored id of the detector test that raised it and can clear it
    kind: str
    channel: str | None
    since: int


class PublishedState(NamedTuple):
    """One device's state according to the events and alarms that have been published."""

    label: str | None  # of its last event
    alarms: tuple[OpenAlarm, ...]


@dataclass(slots=True)
class EventBatch:
    """Debounced class changes, in order of time within each device."""

    device: NDArray[np.object_]
    time: NDArray[np.datetime64]  # of the prediction that confirmed the change
    start: NDArray[np.datetime64]  # of the first prediction that voted for the new class
    label: NDArray[np.object_]
    previous: NDArray[np.object_]  # None in a device's first event
    confidence: Float32Array
    row: Int64Array  # the input row that confirmed the change

    @classmethod
    def concatenate(cls, batches: Sequence[EventBatch]) -> EventBatch:
        if len(batches) == 1:
            return batches[0]
        return cls(*(np.concatenate([getattr(b, name) for b in batches]) for name in cls.__slots__))

    def __len__(self) -> int:
        return len(self.time)


class LabelInterval(NamedTuple):
    """A device's true class from `start` to `end`, inclusive, in microseconds."""

    device: str
    start: int
    end: int
    label: str
