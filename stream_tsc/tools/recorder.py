"""Writes the samples of a topic to a Parquet recording."""

import shutil
import tempfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import polars as pl

from stream_tsc.config.settings import SourceSettings
from stream_tsc.core.batches import SampleBatch
from stream_tsc.errors import InputError
from stream_tsc.recordings.name_matching import format_names
from stream_tsc.serialization.decoding.retries import decode_with_retries
from stream_tsc.serialization.mapping import FieldMapping, parse_field_path
from stream_tsc.tools.topic_reader import PartitionBatches, RejectionSummary, parse_json_object

RESERVED_COLUMNS = ("device", "time", "label")
MAX_PART_BYTES, MAX_PART_BATCHES = 16 << 20, 2_000  # limits of the in-memory buffer
CHANNEL_INFERENCE_MESSAGES = 100


class Recorder:
    """Writes part files to a temporary directory next to `output`, and merges them on `close`.

    Every sample gets `label`, if it is set. Without `overwrite`, `output` is created exclusively.
    """

    def __init__(self, output: Path, label: str | None, overwrite: bool) -> None:
        self._output, self._label, self._created_output = output, label, not overwrite
        if self._created_output:
            try:
                output.touch(exist_ok=False)
            except FileExistsError:
                raise InputError(f"{output} exists; change --output or pass --overwrite") from None
        self._directory = Path(tempfile.mkdtemp(prefix=f"{output.name}.parts-", dir=output.parent))
        self._parts: list[Path] = []
        self._buffer: list[pl.DataFrame] = []
        self._buffered_bytes = 0
        self.device_partitions: dict[str, int] = {}
        self.multi_partition_devices: set[str] = set()
        self.sample_count, self.rejections, self.is_saved = 0, RejectionSummary(), False

    def record_messages(
        self,
        batches: PartitionBatches,
        settings: SourceSettings,
        channels: Sequence[str],
        max_samples: int | None,
    ) -> None:
        """Decode `channels` from `batches` until they end or `max_samples` is reached."""
        if reserved := [name for name in channels if name in RESERVED_COLUMNS]:
            raise InputError(f"a channel cannot have a reserved name: {format_names(reserved)}")
        if len(set(channels)) < len(channels) or not all(channels):
            raise InputError(f"channel names must be unique and nonempty: {format_names(channels)}")
        decoder = settings.create_decoder(channels)
        for partition, messages in batches:
            samples, _, rejections = decode_with_retries(decoder, messages)
            self.rejections.add_batch(partition, messages, rejections)
            if max_samples is not None:
                samples = samples[: max_samples - self.sample_count]
            if len(samples):
                self._buffer_samples(partition, samples, channels)
            if self.sample_count == max_samples:
                return

    def close(self) -> None:
        """Merge the part files, which remain if that fails. Without samples, no file is written."""
        self._write_part()
        if self._parts:
            merged = self._directory / "joined"
            pl.scan_parquet(self._parts, glob=False, hive_partitioning=False).sink_parquet(merged)
            merged.replace(self._output)
            self.is_saved = True
        elif self._created_output:
            self._output.unlink()
        shutil.rmtree(self._directory)

    def _buffer_samples(
        self, partition: int, samples: SampleBatch, channels: Sequence[str]
    ) -> None:
        for name in set(samples.names):
            if self.device_partitions.setdefault(name, partition) != partition:
                self.multi_partition_devices.add(name)
        columns = {
            "device": pl.Series(samples.names, dtype=pl.String).gather(samples.device),
            "time": pl.Series(samples.time).cast(pl.Datetime("us", "UTC")),
            **dict(zip(channels, samples.values.T, strict=True)),
        }
        if self._label is not None:
            columns["label"] = pl.repeat(self._label, len(samples), eager=True)
        self._buffer.append(pl.DataFrame(columns))
        self._buffered_bytes += int(self._buffer[-1].estimated_size())
        self.sample_count += len(samples)
        if self._buffered_bytes >= MAX_PART_BYTES or len(self._buffer) >= MAX_PART_BATCHES:
            self._write_part()

    def _write_part(self) -> None:
        if self._buffer:
            path = self._directory / f"{len(self._parts):08}.parquet"
            pl.concat(self._buffer, rechunk=True).write_parquet(path)
            self._parts.append(path)
            self._buffer, self._buffered_bytes = [], 0


def infer_channels(
    batches: PartitionBatches, mapping: FieldMapping
) -> tuple[list[str], PartitionBatches]:
    """Return the channels of `mapping` plus the other numeric fields of the first messages.

    The second result replaces `batches`, and includes the batch that was inspected.
    """
    nested_paths = mapping.root, mapping.samples, mapping.channels_in, mapping.channel_name
    if mapping.format != "json" or any(path is not None for path in nested_paths):
        raise InputError("channels can be inferred only from flat JSON: pass --channels or --model")
    first_batch = next(batches, None)
    if first_batch is None:
        return [], batches
    mapped = [mapping.get_channel(name).field for name in mapping.channels]
    paths = [*mapped, mapping.device, mapping.time, mapping.rate, mapping.period, *mapping.only]
    used = {parse_field_path(path)[0] for path in paths if path and isinstance(path, str | tuple)}
    numeric_fields = (
        name
        for fields in map(parse_json_object, first_batch[1].values[:CHANNEL_INFERENCE_MESSAGES])
        for name, value in fields.items()
        if name not in used
        and name not in RESERVED_COLUMNS
        and type(value[0] if isinstance(value, list) and value else value) in (int, float)
    )
    if not (channels := list(dict.fromkeys([*mapping.channels, *numeric_fields]))):
        raise InputError("the first messages have no top-level numeric JSON field: pass --channels")
    return channels, chain([first_batch], batches)
