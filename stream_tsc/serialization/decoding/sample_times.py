"""Computation of each sample's timestamp in a batch of documents."""

from itertools import compress, count
from types import NoneType
from typing import Any

import numpy as np

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, BoolArray, Float64Array, Int64Array
from stream_tsc.core.timestamps import MAX_TIMESTAMP_US, NANOSECONDS_PER_UNIT
from stream_tsc.serialization.bulk_operations import (
    MessageErrors,
    concatenate_lists,
    get_indices_within_runs,
    get_list_lengths,
    mask_identical,
)
from stream_tsc.serialization.decoding.channel_values import DocumentSizes
from stream_tsc.serialization.decoding.document_reader import DocumentBatch, DocumentReader
from stream_tsc.serialization.decoding.timestamps import (
    convert_to_microseconds,
    describe_expected_timestamp,
)
from stream_tsc.serialization.mapping import FieldMapping


class TimeReader:
    def __init__(self, mapping: FieldMapping, reader: DocumentReader) -> None:
        self._mapping, self._reader = mapping, reader
        self._has_period = mapping.rate is not None or mapping.period is not None

    def read_timestamps(
        self,
        documents: DocumentBatch,
        sizes: DocumentSizes | None,
        device_ids: list[str],
        record_times_ms: Int64Array,
        errors: MessageErrors,
    ) -> Int64Array:
        """Return each sample's timestamp in microseconds. Add invalid messages to `errors`."""
        message_index, unit = documents.message_index, self._mapping.time_unit
        raw_times = self._reader.get_own_field("time", documents)
        times_us = convert_to_microseconds(raw_times, unit)
        if sizes is None and times_us.min(initial=0) >= 0:
            return self._validate_range(times_us, message_index, errors)
        types, is_inherited = set(map(type, raw_times)), np.zeros(len(raw_times), bool)
        if NoneType in types:
            is_inherited = mask_identical(raw_times, None)
            raw_times = self._reader.inherit_field("time", documents, raw_times)
            types, times_us = set(map(type, raw_times)), convert_to_microseconds(raw_times, unit)
        if NoneType in types:
            is_missing = mask_identical(raw_times, None)
            if self._mapping.time_from == "field":
                detail = f"missing time field {self._mapping.time!r}"
                errors.add(message_index[is_missing], "missing_field", detail)
            times_us[is_missing] = (
                record_times_ms[message_index[is_missing]].clip(-1, MAX_TIMESTAMP_US // 1000) * 1000
            )

        sizes = sizes or DocumentSizes(
            np.ones(len(times_us), np.int64), np.zeros(len(times_us), bool)
        )
        array_lengths = get_list_lengths(raw_times) if list in types else np.full(len(times_us), -1)
        series_index = self._get_series_indices(documents, sizes, is_inherited, device_ids, errors)
        times_us = self._expand_timestamps(
            times_us, documents, sizes, series_index, array_lengths < 0, errors
        )
        if list in types:
            self._write_array_timestamps(
                times_us, raw_times, array_lengths, sizes, message_index, errors
            )
        return self._validate_range(times_us, message_index.repeat(sizes.counts), errors)

    def _validate_range(
        self, times_us: Int64Array, message_index: Int64Array, errors: MessageErrors
    ) -> Int64Array:
        out_of_range = (times_us < 0) | (times_us >= MAX_TIMESTAMP_US)
        errors.add(
            message_index[out_of_range],
            "bad_time",
            describe_expected_timestamp(self._mapping.time_unit),
        )
        return times_us

    def _get_series_indices(
        self,
        documents: DocumentBatch,
        sizes: DocumentSizes,
        is_inherited: BoolArray,
        device_ids: list[str],
        errors: MessageErrors,
    ) -> Int64Array:
        """Index the documents that inherit one timestamp, separately for each device."""
        series_index = np.zeros(len(documents), np.int64)
        is_long_format = self._mapping.channel_name is not None
        group = documents.group_index[is_inherited]
        if is_long_format or np.diff(group).all():
            return series_index
        inheriting_ids = list(compress(device_ids, is_inherited.tolist()))
        device_indices = dict(zip(inheriting_ids, count()))
        series = group * len(inheriting_ids) + np.fromiter(
            map(device_indices.get, inheriting_ids), np.int64
        )
        order = np.argsort(series, kind="stable")
        series_index[np.flatnonzero(is_inherited)[order]] = get_indices_within_runs(
            np.unique(series, return_counts=True)[1]
        )
        is_ambiguous = (series_index > 0) & (sizes.is_array | (not self._has_period))
        series_index[is_ambiguous] = 0
        if not self._mapping.partial:
            detail = "a device's samples share a timestamp; add a time field or a rate in [input]"
            errors.add(documents.message_index[is_ambiguous], "missing_field", detail)
        return series_index

    def _expand_timestamps(
        self,
        start_us: Int64Array,
        documents: DocumentBatch,
        sizes: DocumentSizes,
        series_index: Int64Array,
        is_scalar: BoolArray,
        errors: MessageErrors,
    ) -> Int64Array:
        """Space each document's samples one period apart, starting at `start_us`."""
        times_us = start_us.repeat(sizes.counts)
        needs_period = is_scalar & (sizes.is_array | (series_index > 0))
        if not needs_period.any():
            return times_us
        period_us = self._get_periods_us(documents)
        is_valid = (period_us > 0) & (period_us < MAX_TIMESTAMP_US)
        detail = "channel arrays require a time array, or a positive rate or period in [input]"
        errors.add(documents.message_index[needs_period & ~is_valid], "missing_field", detail)
        period_us = np.where(needs_period & is_valid & (start_us >= 0), period_us, 0).repeat(
            sizes.counts
        )
        elapsed = (
            series_index.repeat(sizes.counts) + get_indices_within_runs(sizes.counts)
        ) * period_us
        return times_us + np.rint(elapsed.clip(max=MAX_TIMESTAMP_US)).astype(np.int64)

    def _get_periods_us(self, documents: DocumentBatch) -> Float64Array:
        """Return each document's sampling period, or NaN if it is unknown."""
        role = "period" if self._mapping.rate is None else "rate"
        if role in self._reader.context_fields:
            values = np.fromiter(
                self._reader.get_field(role, documents), np.float64, len(documents)
            )
        else:
            values = np.full(len(documents), getattr(self._mapping, role) or np.nan, np.float64)
        with np.errstate(divide="ignore", over="ignore"):
            if role == "rate":
                return MICROSECONDS_PER_SECOND / values
            return values * (NANOSECONDS_PER_UNIT[self._mapping.period_unit] / 1000)

    def _write_array_timestamps(
        self,
        times_us: Int64Array,
        raw_times: list[Any],
        array_lengths: Int64Array,
        sizes: DocumentSizes,
        message_index: Int64Array,
        errors: MessageErrors,
    ) -> None:
        """Overwrite `times_us` for the documents whose time field is an array."""
        detail = "the time field is an array, but the channels are not"
        errors.add(message_index[(array_lengths >= 0) & ~sizes.is_array], "wrong_type", detail)
        matching = array_lengths == sizes.counts
        detail = "the time array and the channel arrays differ in length"
        errors.add(message_index[(array_lengths >= 0) & ~matching], "unequal_lengths", detail)
        flattened = concatenate_lists(compress(raw_times, matching.tolist()))
        times_us[matching.repeat(sizes.counts)] = convert_to_microseconds(
            flattened, self._mapping.time_unit
        )
