"""A model's input and output specification, and its limits."""

import msgspec

from stream_tsc.errors import InputError

MAX_WINDOW = 16_384
MAX_HOP = 2**31 - 1
MAX_CHANNELS = 1_024
MAX_CLASSES = 1_024
MIN_RATE, MAX_RATE = 1e-7, 1e6


class ModelSpec(msgspec.Struct, frozen=True):
    """The channels, classes, window, hop and sample rate of a model.

    `window` and `hop` are in samples, and `rate` is in Hz. If `rate` is None, samples are indexed
    by arrival order. The field names are keys in model files and snapshots.
    """

    channels: tuple[str, ...]
    classes: tuple[str, ...]
    window: int
    hop: int
    rate: float | None = None

    def __post_init__(self) -> None:
        _validate_names("channels", self.channels, 1, MAX_CHANNELS)
        _validate_names("classes", self.classes, 2, MAX_CLASSES)
        for name, length, maximum in (
            ("window", self.window, MAX_WINDOW),
            ("hop", self.hop, MAX_HOP),
        ):
            if not 1 <= length <= maximum:
                raise InputError(f"the {name} must be 1 to {maximum:,} samples, not {length:,}")
        if self.rate is not None and not MIN_RATE <= self.rate <= MAX_RATE:  # also rejects NaN
            raise InputError(f"the rate must be {MIN_RATE:g} to {MAX_RATE:g} Hz, not {self.rate:g}")

    def validate_compatible_with(self, old: ModelSpec) -> None:
        """Raise InputError unless samples buffered for the spec `old` are valid for this one."""
        for name in "channels", "window", "rate":
            if (value := getattr(self, name)) != (old_value := getattr(old, name)):
                raise InputError(f"the model differs in its {name}: {value}, expected {old_value}")


def _validate_names(field_name: str, names: tuple[str, ...], minimum: int, maximum: int) -> None:
    if not minimum <= len(names) <= maximum:
        raise InputError(
            f"a model must have {minimum} to {maximum:,} {field_name}, not {len(names):,}"
        )
    if len(set(names)) < len(names):
        raise InputError(f"the {field_name} must have unique names: {', '.join(names)}")
