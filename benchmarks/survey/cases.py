"""One base case, and the cases that vary from it along each axis."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks import formats
from stream_tsc.kafka.config import DEFAULT_CLIENT
from stream_tsc.models.registry import TRAINABLE_KINDS
from tests.support.schema_registry import MockRegistry

PRUNED = "minirocket, pruned"
AXES = ("kind", "format", "devices", "shape", "rate", "corner")
# These kinds use fewer devices, since 1,000 first windows would take seconds.
SLOW_KINDS = (
    *("rocket", "fcn", "resnet", "encoder", "mcnn"),
    *("inceptiontime", "mlstm-fcn", "malstm-fcn"),
)
MAX_FIRST_WINDOW_VALUES = 2_000_000
SHAPES = (  # channels, window, hop
    (1, 16, 1),
    (1, 16, 16),
    (5, 77, 7),
    (64, 16, 2),
    (13, 1_000, 333),
    (1, 4_096, 16),
    (64, 4_096, 512),
)


@dataclass(frozen=True)
class Case:
    name: str
    kind: str = "minirocket"
    channels: int = len(formats.CHANNELS)
    window: int = formats.WINDOW
    hop: int = formats.HOP
    devices: int = len(formats.DEVICES)
    rate: float = formats.RATE
    jitter: float = 0.0  # maximum timestamp error, in sample periods
    file: str | None = "parquet"  # input format of `classify`; None skips it
    client: str | None = DEFAULT_CLIENT  # None skips the worker
    samples_per_message: int = 1
    single_timestamp: bool = False  # a message has only its first sample's timestamp
    message_format: formats.MessageFormat | None = None  # base fleet only; None is plain JSON

    @property
    def channel_names(self) -> tuple[str, ...]:
        named_count = len(formats.CHANNELS)
        return (*formats.CHANNELS, *(f"c{n}" for n in range(named_count, self.channels)))[
            : self.channels
        ]

    def reduce_to_push_case(self) -> Case:
        """Reset the fields that do not affect `Stream.push`, so equivalent cases compare equal."""
        return replace(
            self,
            name="",
            file=None,
            client=None,
            samples_per_message=1,
            single_timestamp=False,
            message_format=None,
        )


BASE_CASE = Case("Base")


def generate_cases(axis: str, registry: MockRegistry, scale: float) -> Iterator[Case]:
    """Yield the cases of `axis`. A `scale` below 1 shrinks fleets larger than the base case's."""
    case_generators = (
        _generate_kind_cases(),
        _generate_format_cases(registry),
        _generate_fleet_cases(),
        _generate_shape_cases(),
        _generate_rate_cases(),
        _generate_corner_cases(),
    )
    for case in case_generators[AXES.index(axis)]:
        yield replace(
            case, devices=min(case.devices, max(BASE_CASE.devices, int(case.devices * scale)))
        )


def _generate_kind_cases() -> Iterator[Case]:
    for kind in PRUNED, *TRAINABLE_KINDS:
        yield Case(kind, kind, devices=100 if kind in SLOW_KINDS else BASE_CASE.devices)


def _generate_format_cases(registry: MockRegistry) -> Iterator[Case]:
    for suffix in "parquet", "csv", "jsonl":
        yield Case(f"File, .{suffix}", file=suffix, client=None)
    for message_format in (
        *formats.generate_json_formats(),
        *formats.generate_non_json_formats(registry),
    ):
        yield Case(message_format.name, file=None, message_format=message_format)
    yield Case("JSON, blocks of 16 with every time", file=None, samples_per_message=16)
    yield Case("Clean JSON, on kafka-python", file=None, client="kafka-python")


def _generate_fleet_cases() -> Iterator[Case]:
    for devices in 1, 30, 1_000, 100_000:
        yield Case(BASE_CASE.name, devices=devices)


def _generate_shape_cases() -> Iterator[Case]:
    for channels, window, hop in SHAPES:
        devices = min(BASE_CASE.devices, MAX_FIRST_WINDOW_VALUES // (channels * window))
        yield Case("MiniRocket", channels=channels, window=window, hop=hop, devices=devices)
    yield Case("TCN", "tcn", channels=5, window=77, hop=7)


def _generate_rate_cases() -> Iterator[Case]:
    for name, rate in ("One a minute", 1 / 60), ("50 Hz", 50.0), ("12 kHz", 12_000.0):
        yield Case(name, rate=rate)
        yield Case(f"{name}, jittered", rate=rate, jitter=0.1)


def _generate_corner_cases() -> Iterator[Case]:
    vibration = {
        "window": 4_096,
        "devices": 1,
        "rate": 12_000.0,
        "samples_per_message": 1_024,
        "single_timestamp": True,
    }
    yield Case("Vibration at 12 kHz, in blocks", channels=1, hop=1_024, **vibration)
    yield Case("Meters, one a minute", channels=1, window=16, hop=1, devices=100_000, rate=1 / 60)
    eeg = {
        "channels": 64,
        "window": 512,
        "hop": 32,
        "devices": 4,
        "rate": 256.0,
        "samples_per_message": 32,
    }
    yield Case("EEG at 256 Hz, in blocks, by TCN", "tcn", **eeg)
