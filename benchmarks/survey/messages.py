"""Encodes a case's samples as a backlog of Kafka messages."""

import polars as pl
from msgspec.json import encode

from benchmarks.survey.cases import Case
from benchmarks.survey.signals import MAX_DISTINCT_SIGNALS, make_table, make_workload
from benchmarks.traffic import Backlog, EncodedBatch
from stream_tsc.core.batches import SampleBatch
from stream_tsc.serialization.encoding.samples import encode_samples
from stream_tsc.serialization.mapping import FieldMapping

MAX_MESSAGE_VALUES = 50_000  # stays below the broker's 1 MB message limit


def get_field_mapping(case: Case) -> FieldMapping:
    return (
        case.message_format.mapping
        if case.message_format
        else FieldMapping(rate=case.rate if case.single_timestamp else None)
    )


def make_case_backlog(case: Case, hop_count: int) -> Backlog:
    first, steady_state, prediction_count = make_workload(case, hop_count)
    if case.message_format or case.single_timestamp:
        encoder = _encode_in_format if case.message_format else _encode_with_single_timestamp
        return Backlog(
            case.devices, encoder(case, first), encoder(case, steady_state), prediction_count
        )
    keys, bodies, _ = encode_samples(steady_state, case.channel_names, case.samples_per_message)
    return Backlog(
        case.devices, _encode_large_blocks(case, first), (keys, bodies), prediction_count
    )


def _encode_large_blocks(case: Case, samples: SampleBatch) -> EncodedBatch:
    """Encode the untimed input. Each signal is encoded once, and the key holds the device id."""
    samples_per_message = min(case.window, MAX_MESSAGE_VALUES // case.channels)
    distinct = samples[samples.device < MAX_DISTINCT_SIGNALS]
    names, blocks, _ = encode_samples(distinct, case.channel_names, samples_per_message)
    keys, bodies = [], []
    for name, block in zip(names, blocks, strict=True):
        device_ids = samples.names[int(name.removeprefix("device-")) :: MAX_DISTINCT_SIGNALS]
        keys += device_ids
        bodies += [block.replace(b'"device":%b,' % encode(name), b"")] * len(device_ids)
    return keys, bodies


def _encode_in_format(case: Case, samples: SampleBatch) -> EncodedBatch:
    table = _make_rounded_table(case, samples).with_columns(pl.col("time").dt.epoch("ms"))
    keys, bodies = [], []
    for hop in table.iter_slices(case.hop * case.devices):
        hop_bodies = case.message_format.encoder(hop.to_dicts())
        messages_per_sample = max(1, len(hop_bodies) // len(hop))
        keys += [
            samples.names[n // messages_per_sample % case.devices] for n in range(len(hop_bodies))
        ]
        bodies += hop_bodies
    return keys, bodies


def _encode_with_single_timestamp(case: Case, samples: SampleBatch) -> EncodedBatch:
    block = (pl.int_range(pl.len()) // (case.samples_per_message * case.devices)).alias("block")
    blocks = (
        _make_rounded_table(case, samples)
        .group_by(block, "device", maintain_order=True)
        .agg(pl.col("time").first().dt.epoch("us"), *case.channel_names)
        .drop("block")
    )
    return blocks["device"].to_list(), list(map(encode, blocks.to_dicts()))


def _make_rounded_table(case: Case, samples: SampleBatch) -> pl.DataFrame:
    """Round the values, since the cast to float64 adds spurious digits."""
    return make_table(samples, case).with_columns(pl.col(pl.Float32).cast(pl.Float64).round(3))
