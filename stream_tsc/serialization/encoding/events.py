"""JSON encoding of events and alarms."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from stream_tsc.core.events import Alarm, EventBatch
from stream_tsc.core.timestamps import format_rfc3339


class _EventRecord(msgspec.Struct, gc=False):
    device: str
    time: str
    start: str
    label: str
    previous: str | None
    confidence: float
    model: str


def _convert_numpy_value(value: Any) -> Any:
    if isinstance(value, np.float32):
        return float(str(value))  # the shortest float32 representation, not the float64 one
    return value.tolist()


_encode_json = msgspec.json.Encoder(enc_hook=_convert_numpy_value).encode


def encode_events(events: EventBatch, model_id: str) -> list[bytes]:
    records = map(
        _EventRecord,
        events.device.tolist(),
        format_rfc3339(events.time),
        format_rfc3339(events.start),
        events.label.tolist(),
        events.previous.tolist(),
        events.confidence.astype(np.float64).round(6).tolist(),
        repeat(model_id),
    )
    return list(map(_encode_json, records))


def encode_alarms(alarms: Sequence[Alarm], model_id: str, **extra_fields: Any) -> list[bytes]:
    """Encode one JSON object per alarm, each including `extra_fields`."""
    times = format_rfc3339([alarm.time for alarm in alarms])
    start_times = format_rfc3339([alarm.since for alarm in alarms])
    return [
        _encode_json(
            {
                "device": alarm.device,
                "time": time,
                "kind": alarm.kind,
                "channel": alarm.channel,
                "state": alarm.state,
                "since": since,
                "evidence": alarm.evidence,
                "model": model_id,
                **extra_fields,
            }
        )
        for alarm, time, since in zip(alarms, times, start_times, strict=True)
    ]
