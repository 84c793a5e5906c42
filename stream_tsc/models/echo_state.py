"""The time-warping-invariant echo state network (Tanisaro and Heidemann, 2016).

The state is reset for each window, so overlapping windows share no computation. A chaotic reservoir
amplifies rounding errors, so the arithmetic must not depend on the batch composition.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from stream_tsc.core.batches import Float32Array, Float64Array, Int64Array, WindowBatch
from stream_tsc.jit.decorators import compiled
from stream_tsc.jit.simd import cast_pointer_to_int, get_pointer, offset_pointer
from stream_tsc.models.base import NamedArrays, StatelessEngine, split_windows
from stream_tsc.models.neural.causal.activations import apply_activation
from stream_tsc.models.neural.causal.gemm import ROW_BLOCK_SIZE, multiply_narrow_panels
from stream_tsc.models.neural.causal.layers import TANH
from stream_tsc.models.neural.causal.plan import CACHE_LINE_FLOATS
from stream_tsc.models.spec import ModelSpec

LEAK_RATE = np.float32(0.1)
MAX_Z_SCORE = 30.0
MAX_UNIT_COUNT = 2_048
MAX_WEIGHT = 1e6
BATCH_WINDOWS = 4 * ROW_BLOCK_SIZE
MAX_BATCH_FLOATS = 1 << 18


@dataclass(frozen=True, eq=False)
class Reservoir:
    """Fixed recurrent weights. The state is [x, h]: the standardized sample and the activations."""

    center: Float64Array
    gain: Float64Array
    weights: Float32Array  # (channels + units, units), applied to [x, previous h]

    @property
    def state_size(self) -> int:
        return len(self.weights)

    def compute_mean_states(
        self, windows: WindowBatch, trace: Float32Array | None = None
    ) -> Float64Array:
        """Return the mean state of each window.

        If `trace`, of shape (windows, length, state_size), is provided, it receives every state.
        """
        means = np.zeros((len(windows), self.state_size))
        trace = np.empty((0, 0, 0), np.float32) if trace is None else trace
        inputs = windows.samples, windows.start, windows.length
        _run_reservoir(*inputs, self.center, self.gain, self._panels, means, trace)
        return means / windows.length

    @cached_property
    def _panels(self) -> Float32Array:
        """The weights in GEMM layout: a zero bias, then column panels of one cache line each."""
        padded = np.pad(self.weights, ((0, 0), (0, -self.weights.shape[1] % CACHE_LINE_FLOATS)))
        panels = padded.reshape(self.state_size, -1, CACHE_LINE_FLOATS).transpose(1, 0, 2)
        return np.concatenate([np.zeros_like(padded[0]), panels.ravel()])


@dataclass(frozen=True, eq=False)
class EchoStateNetwork:
    """A reservoir with a linear readout: logits = mean state @ readout + intercept."""

    kind = "twiesn"

    reservoir: Reservoir
    readout: Float64Array  # (state_size, classes)
    intercept: Float64Array

    @classmethod
    def from_arrays(cls, kind: str, spec: ModelSpec, arrays: NamedArrays) -> Self:
        channel_count, class_count = len(spec.channels), len(spec.classes)
        unit_count = arrays["weights"].shape[1]
        if not 1 <= unit_count <= MAX_UNIT_COUNT:
            raise ValueError(f"reservoir size must be 1 to {MAX_UNIT_COUNT:,}, not {unit_count:,}")

        def read_array(
            name: str, dtype: type, shape: tuple[int, ...], max_value: float
        ) -> np.ndarray:
            array: np.ndarray = arrays[name].astype(dtype, order="C", casting="equiv")
            if array.shape != shape or not (np.abs(array) <= max_value).all():
                raise ValueError(
                    f"array {name!r} must have shape {shape}, magnitude <= {max_value:g}"
                )
            return array

        reservoir = Reservoir(
            read_array("centre", np.float64, (channel_count,), 1e39),
            read_array("gain", np.float64, (channel_count,), 1e100),
            read_array("weights", np.float32, (channel_count + unit_count, unit_count), MAX_WEIGHT),
        )
        readout = read_array("readout", np.float64, (channel_count + unit_count, class_count), 1e30)
        return cls(reservoir, readout, read_array("intercept", np.float64, (class_count,), 1e30))

    def to_arrays(self) -> NamedArrays:
        return {
            "readout": self.readout,
            "intercept": self.intercept,
            "centre": self.reservoir.center,
            "gain": self.reservoir.gain,
            "weights": self.reservoir.weights,
        }

    def get_summary(self) -> dict[str, str]:
        return {
            "units": f"{self.reservoir.weights.shape[1]:,}",
            "runs": "on whole windows, because the state starts at zero in each",
        }

    def compute_logits(self, windows: WindowBatch) -> Float32Array:
        logits = [
            self.reservoir.compute_mean_states(batch) @ self.readout + self.intercept
            for batch in split_windows(windows, MAX_BATCH_FLOATS // self.reservoir.state_size)
        ]
        return np.concatenate(logits, dtype=np.float32)

    def extract_features(self, windows: WindowBatch) -> tuple[Float32Array, str]:
        states = self.reservoir.compute_mean_states(windows)
        return states.astype(np.float32), "its reservoir's mean state"

    def create_engine(self, hop: int) -> StatelessEngine:
        return StatelessEngine(self.compute_logits)


@compiled
def _run_reservoir(
    samples: Float32Array,
    start: Int64Array,
    length: int,
    center: Float64Array,
    gain: Float64Array,
    panels: Float32Array,
    totals: Float64Array,
    trace: Float32Array,
) -> None:
    channel_count, state_size = len(center), totals.shape[1]
    width = len(panels) // (state_size + 1)
    state = np.empty((BATCH_WINDOWS, state_size), np.float32)
    activations = np.empty((BATCH_WINDOWS, width), np.float32)
    # GEMM arguments: an (output, input) address pair per row, then the depth of the single tap.
    table = np.full(2 * BATCH_WINDOWS + 1, state_size, np.int64)
    for row in range(BATCH_WINDOWS):
        table[2 * row] = cast_pointer_to_int(offset_pointer(get_pointer(activations), row * width))
        table[2 * row + 1] = cast_pointer_to_int(
            offset_pointer(get_pointer(state), row * state_size)
        )

    for first in range(0, len(start), BATCH_WINDOWS):
        row_count = min(BATCH_WINDOWS, len(start) - first)
        state[:] = 0
        for step in range(length):
            for row in range(row_count):
                sample_index = start[first + row] + step
                for channel in range(channel_count):
                    value = (samples[sample_index, channel] - center[channel]) * gain[channel]
                    state[row, channel] = min(max(value, -MAX_Z_SCORE), MAX_Z_SCORE)
            entries = get_pointer(table)
            depth = offset_pointer(entries, 2 * BATCH_WINDOWS)
            multiply_narrow_panels(entries, row_count, 1, depth, width, get_pointer(panels))
            apply_activation(
                get_pointer(activations), row_count * width, TANH, LEAK_RATE, LEAK_RATE
            )
            for row in range(row_count):
                units = offset_pointer(get_pointer(state), row * state_size + channel_count)
                for unit in range(state_size - channel_count):
                    units[unit] += LEAK_RATE * (activations[row, unit] - units[unit])
                for index in range(state_size):
                    totals[first + row, index] += state[row, index]
                for index in range(trace.shape[2]):
                    trace[first + row, step, index] = state[row, index]
