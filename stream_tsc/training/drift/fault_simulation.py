"""Simulation of each sensor fault on the block summaries of the training data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array, WindowBatch
from stream_tsc.models.drift_reference import FEATURES_PER_CHANNEL, MEAN, NOISE, STANDARD_DEVIATION
from stream_tsc.models.fault_catalog import Fault
from stream_tsc.monitoring.device.block_features import compute_block_features, summarize_blocks

# The magnitude range of each variant. Offset and noise are in channel standard deviations.
FAULT_MAGNITUDE_RANGES: dict[str, list[tuple[float, float]]] = {
    "offset": [(0.6, 1.5), (1.5, 5), (5, 100), (-0.6, -1.5), (-1.5, -5), (-5, -100)],
    "noise": [(0.1, 0.4), (0.4, 2), (2, 20)],
    "scale": [(3, 20), (20, 2_000), (1 / 3, 1 / 20), (1 / 20, 1 / 2_000)],
    "flipped": [(-1, -1)],
    "swapped": [(1, 1)],
}
AFFECTED_FEATURES = {"offset": [MEAN], "flipped": [MEAN], "noise": [STANDARD_DEVIATION, NOISE]}


class ChannelNormalization(NamedTuple):
    """The `DriftReference` fields that `compute_block_features` needs, in the same order."""

    mean: Float32Array
    deviation: Float32Array
    constant_magnitude_axes: Int64Array


class FaultSimulator:
    """Applies faults of random magnitude to `summaries` of blocks of `block_length` samples."""

    def __init__(
        self,
        summaries: Float32Array,
        block_length: int,
        normalization: ChannelNormalization,
        seed: int,
    ) -> None:
        self._summaries, self._normalization = summaries, normalization
        self._rng = np.random.default_rng(seed)
        noise = self._rng.standard_normal((len(summaries) + 1) * block_length, np.float32)
        self._noise = summarize_blocks(
            WindowBatch(noise[:, None], np.arange(len(summaries)) * block_length, block_length)
        )

    def generate_variants(self, fault: Fault) -> Iterator[tuple[Int64Array, Float32Array]]:
        """Yield, for each magnitude range of `fault`, the affected features' indices and values.

        The values have the shape (blocks, features).
        """
        mean, deviation, sensor_axes = self._normalization
        sensors = np.flatnonzero(np.isin(sensor_axes, fault.channels).any(axis=1))
        if fault.kind not in ("offset", "scale"):
            sensors = sensors[:0]
        # Recompute only the fault's channels and the other axes of their sensors.
        used = np.union1d(fault.channels, sensor_axes[sensors])
        faulty, axes = used.searchsorted(fault.channels), used.searchsorted(sensor_axes[sensors])
        affected = AFFECTED_FEATURES.get(fault.kind, range(FEATURES_PER_CHANNEL))

        def get_indices(channels: Int64Array, count: int, magnitudes: Int64Array) -> Int64Array:
            indices = (FEATURES_PER_CHANNEL * channels[:, None] + affected).ravel()
            return np.r_[indices, FEATURES_PER_CHANNEL * count + magnitudes]

        columns = get_indices(faulty, len(used), np.arange(len(sensors)))
        for low, high in FAULT_MAGNITUDE_RANGES.get(fault.kind, ()):
            summaries = np.ascontiguousarray(self._summaries[:, used])
            magnitude = low * (high / low) ** self._rng.random((len(summaries), 1), np.float32)
            if fault.kind == "swapped":
                summaries[:, faulty] = summaries[:, faulty[::-1]]
            elif fault.kind == "offset":
                summaries[:, faulty, MEAN] += magnitude * deviation[used[faulty]]
            elif fault.kind == "noise":
                for statistic in STANDARD_DEVIATION, NOISE:
                    added = magnitude * deviation[used[faulty]] * self._noise[:, :, statistic]
                    summaries[:, faulty, statistic] = np.hypot(
                        summaries[:, faulty, statistic], added
                    )
            else:
                summaries[:, faulty, MEAN] *= magnitude
                summaries[:, faulty, STANDARD_DEVIATION : NOISE + 1] *= np.abs(magnitude[:, None])
            features = compute_block_features(summaries, mean[used], deviation[used], axes)
            yield get_indices(used[faulty], len(mean), sensors), features[:, columns]
