"""The type, default and validation of each setting. The command-line flags derive from these."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.errors import InputError
from stream_tsc.kafka.admin import validate_topic_name
from stream_tsc.kafka.config import ConnectionSettings, NonEmptyString
from stream_tsc.serialization.decoder_factory import load_decoder
from stream_tsc.serialization.decoding.limits import LimitedDecoder
from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import Decoder

type Seconds = Annotated[float, Meta(gt=0, le=3600)]
type PositiveInt = Annotated[int, Meta(ge=1)]

OUTPUT_TOPIC_SUFFIXES = ("predictions", "events", "drift", "metrics", "dead", "state")
DEFAULT_TIMING, DEFAULT_MONITORING = TimingRules(), MonitoringRules()
DEFAULT_KEEP_PREDICTIONS = 1_000_000


class SourceSettings(ConnectionSettings, frozen=True, kw_only=True):
    """Settings of every command that reads samples from a topic."""

    topic: NonEmptyString
    input: FieldMapping = FieldMapping()
    format: NonEmptyString | None = None  # overrides `input.format`
    order: Literal["time", "arrival"] = DEFAULT_TIMING.order
    lateness: float = DEFAULT_TIMING.lateness
    hold: str | tuple[str, ...] = ()
    hold_seconds: float | None = None
    max_message_bytes: PositiveInt = 8 << 20
    max_message_samples: PositiveInt = 100_000
    max_name_length: Annotated[int, Meta(ge=1, le=10_000)] = 512

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_topic_name(self.topic)
        if self.format:
            mapping = msgspec.structs.replace(self.input, format=self.format)
            msgspec.structs.force_setattr(self, "input", mapping)
        if self.input.splits_channels and self.order == "arrival":
            raise InputError(
                "channel_name and partial cannot be combined with order=arrival: "
                "channels in separate messages are joined by timestamp"
            )

    @property
    def timing_rules(self) -> TimingRules:
        return TimingRules(self.order, self.lateness, split_names(self.hold), self.hold_seconds)

    def create_decoder(self, channels: Sequence[str]) -> Decoder:
        """Create a decoder for `channels` that enforces the message size limits."""
        return LimitedDecoder(
            load_decoder(self.input, channels),
            self.max_message_bytes,
            self.max_message_samples,
            self.max_name_length,
        )


class ServiceSettings(SourceSettings, frozen=True, kw_only=True):
    """Settings of `stream-tsc run`."""

    model: NonEmptyString
    name: NonEmptyString
    start: Literal["earliest", "latest"] = "earliest"
    hop: PositiveInt | None = None
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    guarantee: Literal["exactly-once", "at-least-once"] = "exactly-once"
    metrics_host: NonEmptyString = "127.0.0.1"
    metrics_port: Annotated[int, Meta(ge=0, le=65535)] = 9464
    commit_seconds: Seconds = 0.1
    session_seconds: Seconds = 15.0
    summary_seconds: Seconds = 10.0
    stuck_seconds: Seconds = 180.0
    idle_seconds: Annotated[float, Meta(gt=0, le=1e10)] | None = None
    max_devices: PositiveInt | None = None
    max_memory_mib: PositiveInt | None = None
    confidence_floor: float = DEFAULT_MONITORING.confidence_floor
    debounce: float = DEFAULT_MONITORING.debounce
    silent_seconds: float | None = None
    mute: str | tuple[str, ...] = ()
    labels_topic: NonEmptyString | None = None
    keep_predictions: Annotated[int, Meta(ge=1, le=100_000_000)] = DEFAULT_KEEP_PREDICTIONS

    def __post_init__(self) -> None:
        super().__post_init__()
        output_topics = [self.get_output_topic(suffix) for suffix in OUTPUT_TOPIC_SUFFIXES]
        for topic in filter(None, (*output_topics, self.labels_topic)):
            validate_topic_name(topic)
        if overlap := [name for name in (self.topic, self.labels_topic) if name in output_topics]:
            raise InputError(f"input topic {overlap[0]} is also an output topic; change --name")
        if self.labels_topic == self.topic:
            raise InputError(f"--labels-topic must differ from --topic; both are {self.topic}")
        _ = self.monitoring_rules  # validates the monitoring rules before any worker starts
        if self.guarantee == "exactly-once" and self.commit_seconds > self.session_seconds / 2:
            raise InputError(
                f"commit_seconds ({self.commit_seconds:g}) must be at most half of "
                f"session_seconds ({self.session_seconds:g}), which is the transaction timeout"
            )
        if self.metrics_port + self.workers > 65536:
            raise InputError(
                f"{self.workers} workers need consecutive ports from --metrics-port "
                f"{self.metrics_port}, which exceeds port 65535"
            )

    @property
    def monitoring_rules(self) -> MonitoringRules:
        return MonitoringRules(
            self.confidence_floor, self.debounce, self.silent_seconds, split_names(self.mute)
        )

    def get_output_topic(self, suffix: str) -> str:
        return f"{self.name}.{suffix}"


def split_names(names: str | tuple[str, ...]) -> tuple[str, ...]:
    """Return stripped names from a comma-separated string or a tuple."""
    return tuple(map(str.strip, names.split(",") if isinstance(names, str) else names))
