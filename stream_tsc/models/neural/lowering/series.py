"""`Series`, a graph tensor viewed as channels over time, and functions that add layers to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from stream_tsc.models.neural.causal.layers import DENSE, SUM, Activation, Layer, Tap

BATCH, CHANNEL, TIME, UNIT = "nct1"


class NotCacheableError(Exception):
    """The graph cannot be cached. The message follows "on whole windows, because"."""


@dataclass(frozen=True)
class Series:
    """A tensor that equals `layer` at age `a + delay`, for ages `valid_start <= a < valid_stop`.

    At other ages the tensor depends on padding, and therefore on the window boundaries. Those
    values differ between overlapping windows and cannot be cached.
    """

    layer: Layer
    delay: int
    length: int
    valid_start: int
    valid_stop: int
    axes: str  # one role letter per axis; an axis of size 1 may have any role

    @property
    def channels(self) -> int:
        return self.layer.channels

    def shift_ages(self, steps: int, length: int) -> Series:
        """Return a series of `length` whose age `a` is this series' age `a + steps`."""
        start, stop = max(self.valid_start - steps, 0), min(self.valid_stop - steps, length)
        return replace(
            self, delay=self.delay + steps, length=length, valid_start=start, valid_stop=stop
        )

    def has_channels_on(self, axis: int) -> bool:
        return self.axes[axis] == (CHANNEL if CHANNEL in self.axes else UNIT)

    def broadcast_per_channel(self, constant: ArrayLike) -> np.ndarray:
        """Convert `constant`, which ONNX broadcasts against this tensor, to a value per channel."""
        array = np.asarray(constant, np.float32)
        if array.ndim > len(self.axes) or any(
            size > 1 and role != CHANNEL
            for size, role in zip(array.shape[::-1], self.axes[::-1], strict=False)
        ):
            raise NotCacheableError("has a constant that varies along a non-channel axis")
        return np.broadcast_to(array.ravel(), self.channels)


def combine_series(
    kind: int, terms: Sequence[tuple[Series, ArrayLike]], bias: ArrayLike = 0.0
) -> Series:
    """Add a layer of `kind` over `terms`, which are (series, weights) pairs of equal length."""
    first, first_weights = terms[0]
    channels = np.shape(first_weights)[1] if kind == DENSE else first.channels
    taps = []
    for series, weights in terms:
        if series.length != first.length or (kind != DENSE and series.axes != first.axes):
            raise NotCacheableError("combines tensors of different shapes")
        shape = (series.channels, channels) if kind == DENSE else (channels,)
        taps.append(Tap(series.layer, series.delay, _broadcast_float32(weights, shape)))
    return replace(
        first,
        layer=Layer(kind, _broadcast_float32(bias, (channels,)), taps),
        delay=0,
        valid_start=max(series.valid_start for series, _ in terms),
        valid_stop=min(series.valid_stop for series, _ in terms),
    )


def add_affine_layer(series: Series, scale: ArrayLike, offset: ArrayLike = 0.0) -> Series:
    return combine_series(SUM, [(series, scale)], offset)


def add_activation_layer(series: Series, function: int, *parameters: float) -> Series:
    activated = add_affine_layer(series, 1.0)
    activated.layer.activation = Activation(function, *parameters)
    return activated


def _broadcast_float32(values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.asarray(values, np.float32), shape)
