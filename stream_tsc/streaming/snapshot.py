"""Serialization of a pipeline's durable state.

Snapshots persist in the state topic, so every later release must read them. FORMAT versions only
the `Snapshot` envelope; each state table has its own version and default (see `state_store`).
Format 1 has no `labels` or `alarms`.
"""

from collections.abc import Sequence

import msgspec

from stream_tsc.core.events import OpenAlarm
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.streaming.stream import Stream

FORMAT = 2


class _SnapshotHeader(msgspec.Struct):
    format: int


class Snapshot(_SnapshotHeader):
    """The attribute names are stored keys."""

    channels: tuple[str, ...]
    window: int
    rate: float | None
    timing: TimingRules
    devices: list[str]
    tables: dict[str, memoryview]  # each has one row per device
    log_time: int  # the stream time, in milliseconds
    labels: Sequence[str] = ()  # the debouncer's tables store indices into these
    alarms: Sequence[OpenAlarm] = ()


def encode_snapshot(
    stream: Stream, stream_time_ms: int, labels: Sequence[str], alarms: Sequence[OpenAlarm]
) -> bytes:
    """Serialize the durable tables of `stream`, and the other arguments, as MessagePack."""
    spec, tables = stream.model.spec, stream.state.export_tables()
    return msgspec.msgpack.encode(
        Snapshot(
            FORMAT,
            spec.channels,
            spec.window,
            spec.rate,
            stream.timing,
            *tables,
            stream_time_ms,
            labels,
            alarms,
        )
    )


def load_snapshot(stream: Stream, content: bytes | bytearray) -> Snapshot:
    """Load the tables of `content` into the empty `stream`. Discard it after a ValueError."""
    if not 1 <= (version := msgspec.msgpack.decode(content, type=_SnapshotHeader).format) <= FORMAT:
        raise ValueError(f"snapshot format {version} is unsupported; expected 1 to {FORMAT}")
    saved, spec = msgspec.msgpack.decode(content, type=Snapshot), stream.model.spec
    spec.validate_compatible_with(
        msgspec.structs.replace(spec, channels=saved.channels, window=saved.window, rate=saved.rate)
    )
    if saved.timing != stream.timing:
        raise ValueError(f"snapshot timing is {saved.timing}, expected {stream.timing}")
    stream.state.import_tables(saved.devices, saved.tables)
    return saved
