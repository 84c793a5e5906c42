"""Each message format's cost on one core, in microseconds per sample, as a Markdown table.

1,000 devices send 6 channels. The model is a MiniRocket on 128 samples, at a hop of 16.
"""

import statistics
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import fastavro
import numpy as np
from google.protobuf import timestamp_pb2
from msgspec.json import encode

from benchmarks.fleet import RATE, pin_to_one_core, simulate_sensor_values
from benchmarks.markdown import print_row
from stream_tsc import Model, WindowClassifier
from stream_tsc.core.batches import SampleBatch
from stream_tsc.pipeline import Pipeline
from stream_tsc.serialization.decoder_factory import load_decoder
from stream_tsc.serialization.mapping import ChannelMapping, FieldMapping
from stream_tsc.serialization.messages import MessageBatch
from tests.support import schema_registry as mock

CHANNELS = ["acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"]
DEVICES = [f"device-{index}" for index in range(1_000)]
WINDOW, HOP, ROUND_COUNT = 128, 16, 3
MESSAGES_PER_POLL = 5_000
EPOCH_MS, PERIOD_MS = 1_800_000_000_000, round(1000 / RATE)

type Row = dict[str, Any]  # a device, a time in milliseconds, and the channels
type HopEncoder = Callable[[list[Row]], list[bytes]]  # encodes one hop of every device, interleaved


class MessageFormat(NamedTuple):
    name: str
    encoder: HopEncoder
    mapping: FieldMapping


def make_per_row_encoder(encoder: Callable[[Row], Any]) -> HopEncoder:
    return lambda rows: [
        body if type(body) is bytes else encode(body) for body in map(encoder, rows)
    ]


def make_per_device_encoder(encoder: Callable[[list[Row]], Any]) -> HopEncoder:
    return lambda rows: [encode(encoder(rows[n :: len(DEVICES)])) for n in range(len(DEVICES))]


def get_channel_values(row: Row) -> Row:
    return {channel: row[channel] for channel in CHANNELS}


def convert_time_to_datetime(row: Row) -> Row:
    return row | {"time": datetime.fromtimestamp(row["time"] / 1000, UTC)}


def generate_json_formats() -> Iterator[MessageFormat]:
    def nest_fields(row: Row) -> Row:
        return {
            "meta": {"id": row["device"]},
            "ts": row["time"],
            "imu": [*get_channel_values(row).values()],
        }

    def make_block(rows: list[Row]) -> Row:
        return rows[0] | {channel: [row[channel] for row in rows] for channel in CHANNELS}

    def make_per_channel_encoder(rows: list[Row]) -> list[bytes]:
        return [
            encode({"device": row["device"], "time": row["time"], "name": name, "value": row[name]})
            for row in rows
            for name in CHANNELS
        ]

    def make_telegraf_metric(row: Row) -> Row:
        tags = {"device": row["device"]}
        return {
            "fields": get_channel_values(row),
            "name": "imu",
            "tags": tags,
            "timestamp": row["time"],
        }

    types = {"device": "string", "time": "int64"} | dict.fromkeys(CHANNELS, "double")
    fields = [{"type": kind, "optional": False, "field": name} for name, kind in types.items()]
    schema = {"type": "struct", "fields": fields, "optional": False}
    scaled_channels = {name: ChannelMapping(f"imu[{n}]", 9.81) for n, name in enumerate(CHANNELS)}
    default_mapping = FieldMapping()
    yield MessageFormat("Clean JSON", make_per_row_encoder(dict), default_mapping)
    yield MessageFormat(
        "JSON, RFC 3339 times", make_per_row_encoder(convert_time_to_datetime), default_mapping
    )
    yield MessageFormat(
        "JSON, nested and scaled",
        make_per_row_encoder(nest_fields),
        FieldMapping(device="meta.id", time="ts", channels=dict(scaled_channels)),
    )
    yield MessageFormat(
        "JSON, numbers as strings",
        make_per_row_encoder(lambda row: {k: str(v) for k, v in row.items()}),
        default_mapping,
    )
    yield MessageFormat(
        "JSON, device from the key", make_per_row_encoder(dict), FieldMapping(device_from="key")
    )
    yield MessageFormat(
        "JSON, arrays of 16 samples",
        make_per_device_encoder(lambda rows: {"rows": rows}),
        FieldMapping(samples="rows"),
    )
    yield MessageFormat(
        "JSON, blocks of 16 with one time",
        make_per_device_encoder(make_block),
        FieldMapping(rate=RATE),
    )
    yield MessageFormat(
        "JSON, one channel a message",
        make_per_channel_encoder,
        FieldMapping(channel_name="name", channel_value="value"),
    )
    yield MessageFormat(
        "Telegraf JSON", make_per_row_encoder(make_telegraf_metric), FieldMapping(format="telegraf")
    )
    yield MessageFormat(
        "Kafka Connect",
        make_per_row_encoder(lambda row: {"schema": schema, "payload": row}),
        FieldMapping(format="connect"),
    )


def generate_non_json_formats(registry: mock.MockRegistry) -> Iterator[MessageFormat]:
    def encode_line_protocol(row: Row) -> bytes:
        fields = ",".join(f"{name}={row[name]}" for name in CHANNELS)
        return f"imu,device={row['device']} {fields} {row['time']}000000\n".encode()

    def make_avro_encoder(time: Any) -> HopEncoder:
        schema = mock.make_avro_record(
            device="string", time=time, **dict.fromkeys(CHANNELS, "float")
        )
        prefix, parsed = registry.register(schema), fastavro.parse_schema(schema)
        return make_per_row_encoder(lambda row: prefix + mock.encode_avro(parsed, row))

    def make_protobuf_encoder(time: str, adapt: Callable[[Row], Row]) -> HopEncoder:
        fields = mock.format_proto_fields(
            "string device", f"{time} time", *map("float {}".format, CHANNELS)
        )
        file = mock.parse_proto_file(
            f'name: "sample.proto" syntax: "proto3" dependency: "{timestamp_pb2.DESCRIPTOR.name}" '
            f'message_type {{ name: "Sample" {fields} }}'
        )
        prefix = registry.register(file) + b"\0"
        message_class = mock.build_proto_class("Sample", file)
        return make_per_row_encoder(
            lambda row: prefix + message_class(**adapt(row)).SerializeToString()
        )

    make_registry_mapping = partial(FieldMapping, registry_url=registry.url)
    millis = {"type": "long", "logicalType": "timestamp-millis"}
    yield MessageFormat(
        "Line protocol", make_per_row_encoder(encode_line_protocol), FieldMapping(format="influx")
    )
    yield MessageFormat("Avro", make_avro_encoder("long"), make_registry_mapping(format="avro"))
    yield MessageFormat(
        "Avro, timestamp-millis", make_avro_encoder(millis), make_registry_mapping(format="avro")
    )
    yield MessageFormat(
        "Protobuf", make_protobuf_encoder("int64", dict), make_registry_mapping(format="protobuf")
    )
    yield MessageFormat(
        "Protobuf, Timestamp",
        make_protobuf_encoder(".google.protobuf.Timestamp", convert_time_to_datetime),
        make_registry_mapping(format="protobuf"),
    )


def make_message_batches(bodies: list[bytes], add_malformed: bool) -> list[MessageBatch]:
    """Split `bodies` into polls. `add_malformed` adds a truncated copy of every 100th message."""
    keyed = []
    for index, body in enumerate(bodies):
        key = DEVICES[index % len(DEVICES)].encode()
        keyed.append((key, body))
        if add_malformed and index % 100 == 0:
            keyed.append((key, body[:9]))
    keys, values = zip(*keyed, strict=True)
    batch = MessageBatch(keys, values, np.arange(len(keys)), np.full(len(keys), EPOCH_MS))
    return [
        batch[first : first + MESSAGES_PER_POLL]
        for first in range(0, len(batch), MESSAGES_PER_POLL)
    ]


def measure_format(
    model: Model, message_format: MessageFormat, hops: list[list[bytes]], add_malformed: bool
) -> tuple[float, float]:
    """Return median microseconds per sample for decoding and in total, ignoring the first hop."""
    decoder = load_decoder(message_format.mapping, CHANNELS)
    pipeline = Pipeline(model, HOP)
    device = np.tile(np.arange(len(DEVICES)), WINDOW)
    time = (EPOCH_MS + PERIOD_MS * np.arange(-WINDOW, 0).repeat(len(DEVICES))) * 1000
    values = np.zeros((len(time), len(CHANNELS)), np.float32)
    pipeline.process_batch(SampleBatch(DEVICES, device, time, values), np.full(len(time), EPOCH_MS))
    hop_timings = []
    for bodies in hops:
        decode_seconds = total_seconds = prediction_count = 0.0
        for messages in make_message_batches(bodies, add_malformed):
            start_time = perf_counter()
            samples, message, _ = decoder.decode(messages)
            decode_end_time = perf_counter()
            prediction_count += len(
                pipeline.process_batch(samples, messages.timestamps[message]).predictions
            )
            decode_seconds += decode_end_time - start_time
            total_seconds += perf_counter() - start_time
        hop_timings.append(np.array([decode_seconds, total_seconds]) * 1e6 / (HOP * len(DEVICES)))
    if prediction_count != len(DEVICES):
        raise RuntimeError(
            f"{message_format.name}: {prediction_count:.0f} predictions, expected {len(DEVICES)}"
        )
    decode_us, total_us = map(statistics.median, zip(*hop_timings[1:], strict=True))
    return decode_us, total_us


def main() -> None:
    pin_to_one_core()
    windows = simulate_sensor_values(256, len(CHANNELS), WINDOW)
    model = WindowClassifier(rate=RATE).fit(windows, np.arange(len(windows)) % 12).model_
    signal = (
        simulate_sensor_values(len(DEVICES), len(CHANNELS), HOP * (ROUND_COUNT + 1))
        .astype(float)
        .round(3)
    )
    rows = [
        {"device": name, "time": EPOCH_MS + PERIOD_MS * sample_index}
        | dict(zip(CHANNELS, values, strict=True))
        for sample_index, device_values in enumerate(signal.transpose(2, 0, 1).tolist())
        for name, values in zip(DEVICES, device_values, strict=True)
    ]
    step = HOP * len(DEVICES)
    print(
        "| Format | Decoding | With 1% bad | Decoding and model | With 1% bad |\n"
        + "|---" * 5
        + "|"
    )
    baseline = None
    with mock.MockRegistry() as registry:
        for message_format in *generate_json_formats(), *generate_non_json_formats(registry):
            hops = [
                message_format.encoder(rows[first : first + step])
                for first in range(0, len(rows), step)
            ]
            timings = np.array(
                [
                    measure_format(model, message_format, hops, add_malformed)
                    for add_malformed in (False, True)
                ]
            )
            baseline = timings[0] if baseline is None else baseline
            pairs = zip(timings.T.flat, (timings / baseline).T.flat, strict=True)
            columns = [f"{timing:.2f} ({ratio:.1f}x)" for timing, ratio in pairs]
            print_row(message_format.name, *columns)


if __name__ == "__main__":
    main()
