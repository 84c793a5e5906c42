"""The [input] settings: the paths of the device, time and channels in a message."""

import math
import re
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from stream_tsc.errors import InputError

type FieldPath = tuple[str | int, ...]
# A string such as "imu.acc[0]", or a list whose keys may contain dots: ["imu", "acc.x", 0].
type PathSetting = str | FieldPath
TimeUnit = Literal["s", "ms", "us", "ns"]
type NonEmptyString = Annotated[str, Meta(min_length=1)]

MAX_PATH_DEPTH, MAX_PATH_INDEX = 32, 9_999
_PATH_PATTERN = re.compile(r"([^.\[\]]+|\[[0-9]{1,9}\])(\.[^.\[\]]+|\[[0-9]{1,9}\])*|")
_STEP_PATTERN = re.compile(r"\[([0-9]+)\]|([^.\[\]]+)")


def parse_field_path(path: PathSetting) -> FieldPath:
    """Convert `path` to a tuple of object keys and array indices."""
    steps = path
    if isinstance(steps, str):
        if not _PATH_PATTERN.fullmatch(steps):
            raise InputError(
                f'{path!r} is not a path: write "imu.acc[0]", or a list such as ["imu", "a.x", 0]'
            )
        steps = tuple(key or int(index) for index, key in _STEP_PATTERN.findall(steps))
    indices = [step for step in steps if isinstance(step, int)]
    if len(steps) > MAX_PATH_DEPTH or not all(0 <= index <= MAX_PATH_INDEX for index in indices):
        raise InputError(
            f"path {path!r} must have at most {MAX_PATH_DEPTH} steps, "
            f"and indices 0 to {MAX_PATH_INDEX:,}"
        )
    return tuple(steps)


def format_field_path(path: FieldPath) -> str:
    parts = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(parts).removeprefix(".")


class ChannelMapping(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The source of one channel, whose value is `field * scale + offset`."""

    field: PathSetting | None = None  # defaults to the channel name
    scale: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        if not (self.scale and math.isfinite(self.scale) and math.isfinite(self.offset)):
            raise InputError(
                "a channel's scale must be finite and nonzero, and its offset finite, "
                f"got scale={self.scale}, offset={self.offset}"
            )


class FieldMapping(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The [input] keys of docs/reference/messages.md. None selects the format default."""

    format: NonEmptyString = "json"
    root: PathSetting | None = None
    samples: PathSetting | None = None
    only: dict[str, str | int] = {}
    device: PathSetting | None = None
    device_from: Literal["auto", "field", "key", "header"] | None = None
    time: PathSetting | None = None
    time_from: Literal["auto", "field", "record"] | None = None
    time_unit: TimeUnit | Literal["auto"] | None = None
    rate: float | PathSetting | None = None
    period: float | PathSetting | None = None
    period_unit: TimeUnit = "s"
    channels_in: PathSetting | None = None
    channels: dict[str, PathSetting | ChannelMapping] = {}
    channel_name: PathSetting | None = None
    channel_value: PathSetting | None = None
    partial: bool = False
    registry_url: NonEmptyString | None = None
    registry_username: NonEmptyString | None = None
    registry_password_file: NonEmptyString | None = None
    registry_ca_file: NonEmptyString | None = None

    def __post_init__(self) -> None:
        if self.registry_url and not re.fullmatch(r"(?i:https?)://[^@?#\s]+", self.registry_url):
            raise InputError(
                "registry_url must be an http:// or https:// address with no user, password or "
                "query in it; use registry_username and registry_password_file"
            )
        if self.device_from == "header" and not (self.device and isinstance(self.device, str)):
            raise InputError('device_from = "header" requires the header name in device')
        if self.device_from == "key" and self.device is not None:
            raise InputError('device has no effect with device_from = "key"')
        if self.time_from == "record" and self.time is not None:
            raise InputError('time has no effect with time_from = "record"')
        if self.rate is not None and self.period is not None:
            raise InputError("set rate or period, not both")
        for number in self.rate, self.period:
            if isinstance(number, int | float) and not 0 < number < math.inf:
                raise InputError(f"rate or period must be positive and finite, got {number}")
            if isinstance(number, str) and re.fullmatch(r"[0-9.,]+ ?(Hz|[mun]?s)?", number):
                raise InputError(
                    f"rate or period must be a number without quotes or unit, got {number!r}"
                )
        if (self.channel_name is None) != (self.channel_value is None):
            raise InputError("channel_name and channel_value must be set together")

    @property
    def splits_channels(self) -> bool:
        """Whether channels with one timestamp may arrive in separate samples, to be joined."""
        return self.partial or self.channel_name is not None

    def get_channel(self, name: str) -> ChannelMapping:
        channel = self.channels.get(name)
        return channel if isinstance(channel, ChannelMapping) else ChannelMapping(channel)

    def with_defaults(self, **defaults: Any) -> Self:
        """Return a copy with a format's defaults for the keys that the user did not set.

        A device or time path that the user sets is required in each message. With a default path, a
        missing field falls back to the record's key or timestamp.

        Parameters
        ----------
        **defaults
            Values by [input] key, such as `time_unit="ns"` or `device="tags.device"`.
        """
        applied = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        for key in "device", "time":
            source = applied.get(f"{key}_from") or getattr(self, f"{key}_from")
            if getattr(self, key) is not None:
                source = getattr(self, f"{key}_from") or "field"
            applied[f"{key}_from"] = source or "auto"
            if source in ("key", "record"):
                applied.pop(key, None)
        return msgspec.structs.replace(self, **applied)
