"""Extraction of the channel values of a batch of documents into one array."""

from collections.abc import Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Float64Array, Int64Array
from stream_tsc.errors import InputError
from stream_tsc.serialization.bulk_operations import (
    MessageErrors,
    concatenate_lists,
    get_list_lengths,
    pack_numbers,
    parse_batch,
)
from stream_tsc.serialization.decoding.document_reader import (
    ABSENT,
    ChannelValue,
    DocumentBatch,
    DocumentReader,
)
from stream_tsc.serialization.mapping import FieldMapping, format_field_path

_parse_cell = msgspec.json.Decoder(ChannelValue, strict=False).decode


class DocumentSizes(NamedTuple):
    """The number of samples in each document."""

    counts: Int64Array
    is_array: BoolArray  # whether the document's channels are arrays


class ChannelReader:
    def __init__(
        self, mapping: FieldMapping, channels: Sequence[str], reader: DocumentReader
    ) -> None:
        self._reader, self._channel_count = reader, len(channels)
        self._is_partial = mapping.splits_channels
        self._get_cells = reader.create_getter(*(leaf.path for leaf in reader.value_fields))
        self._columns = (
            None if mapping.channel_name is None else _build_column_indices(mapping, channels)
        )
        self._scale = np.array([mapping.get_channel(name).scale for name in channels])
        self._offset = np.array([mapping.get_channel(name).offset for name in channels])
        self._needs_scaling = (self._scale != 1).any() or self._offset.any()

    def read_values(
        self, documents: DocumentBatch, errors: MessageErrors
    ) -> tuple[DocumentBatch, Float32Array, DocumentSizes | None]:
        """Return the documents that have a channel, their values and their sample counts.

        The counts are None if every document has one sample.
        """
        if self._columns is None:
            # The documents have one field per channel.
            rows = map(self._get_cells, documents.items)
            cells = concatenate_lists(rows) if self._channel_count > 1 else list(rows)
            values, is_present, sizes = _convert_cells(
                cells, self._channel_count, documents.message_index, errors
            )
        else:
            documents, values, is_present, sizes = self._read_long_format(
                documents, self._columns, errors
            )
        if not is_present.all():
            values[values == ABSENT] = np.nan
            has_channels = np.logical_or.reduce(is_present, axis=1)
            for column, leaf in enumerate(() if self._is_partial else self._reader.value_fields):
                incomplete = documents.message_index[has_channels & ~is_present[:, column]]
                errors.add(
                    incomplete, "missing_field", f"missing field {format_field_path(leaf.path)!r}"
                )
            documents = documents[has_channels]
            values = values[has_channels.repeat(sizes.counts) if sizes else has_channels]
            sizes = sizes and DocumentSizes(
                sizes.counts[has_channels], sizes.is_array[has_channels]
            )
        with np.errstate(over="ignore"):  # float32 overflow gives inf, which counts as missing
            if self._needs_scaling:
                values = values * self._scale + self._offset
            return documents, values.astype(np.float32), sizes

    def _read_long_format(
        self, documents: DocumentBatch, columns: dict[str, int], errors: MessageErrors
    ) -> tuple[DocumentBatch, Float64Array, BoolArray, DocumentSizes | None]:
        """Read documents that each have one channel name and its value."""
        names = map(str, self._reader.get_field("channel_name", documents))
        column = np.fromiter(map(columns.get, names, repeat(-1)), np.int64, len(documents))
        documents, column = documents[column >= 0], column[column >= 0]
        cells, valid_indices, parse_errors = parse_batch(
            _parse_cell, list(map(self._get_cells, documents.items))
        )
        if parse_errors:
            for index, error in parse_errors.items():
                errors.setdefault(
                    int(documents.message_index[index]), self._reader.describe_error(error)
                )
            documents = documents[np.isin(np.arange(len(documents)), valid_indices)]
            column = column[valid_indices]
        cell_values, is_present, sizes = _convert_cells(cells, 1, documents.message_index, errors)
        if sizes:
            column = column.repeat(sizes.counts)
        path = format_field_path(self._reader.value_fields[0].path)
        errors.add(
            documents.message_index[~is_present[:, 0]], "missing_field", f"missing field {path!r}"
        )
        values = np.full((len(cell_values), self._channel_count), np.nan)
        values[np.arange(len(cell_values)), column] = cell_values[:, 0]
        return documents, values, is_present, sizes


def _build_column_indices(mapping: FieldMapping, channels: Sequence[str]) -> dict[str, int]:
    """Map each valid value of the `channel_name` field to its channel index."""
    columns: dict[str, int] = {}
    for column, channel in enumerate(channels):
        name = mapping.get_channel(channel).field or channel
        if not isinstance(name, str) or columns.setdefault(name, column) != column:
            raise InputError(
                f"with channel_name, the field of {channel!r} must be a unique string, got {name!r}"
            )
    return columns


def _convert_cells(
    cells: list[Any], channel_count: int, message_index: Int64Array, errors: MessageErrors
) -> tuple[Float64Array, BoolArray, DocumentSizes | None]:
    """Expand scalar or array `cells` to samples. Also return a mask of the present channels."""
    try:
        values = pack_numbers(cells, np.float64).reshape(-1, channel_count)
        return values, values != ABSENT, None
    except ValueError:
        pass  # some cells are arrays
    lengths = get_list_lengths(cells).reshape(-1, channel_count)
    is_array, max_lengths = lengths >= 0, lengths.max(axis=1)
    scalars = np.full(lengths.shape, np.nan)
    scalars[~is_array] = np.fromiter(compress(cells, (~is_array).ravel().tolist()), np.float64)
    is_present, has_arrays = scalars != ABSENT, max_lengths >= 0

    mixed = has_arrays & (is_present & ~is_array).any(axis=1)
    unequal = (is_array & (lengths != max_lengths[:, None])).any(axis=1)
    errors.add(message_index[mixed], "wrong_type", "some channels are arrays and some are not")
    errors.add(message_index[unequal], "unequal_lengths", "the channels' arrays differ in length")
    errors.add(message_index[max_lengths == 0], "empty", "the arrays have no samples")
    is_valid = ~(mixed | unequal)
    counts = np.abs(max_lengths) * is_valid

    values = scalars.repeat(counts, axis=0)
    for column in range(channel_count):
        selected = is_array[:, column] & is_valid
        rows = slice(None) if selected.all() else selected.repeat(counts)
        arrays = compress(cells[column::channel_count], selected.tolist())
        values[rows, column] = pack_numbers(concatenate_lists(arrays), np.float64)
    return values, is_present, DocumentSizes(counts, has_arrays)
