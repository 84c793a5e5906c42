"""Training batch generation, with oversampling of rare classes and data augmentation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stream_tsc.core.batches import Float32Array
from stream_tsc.recordings.labeled_windows import LabeledWindows


@dataclass(frozen=True, slots=True)
class Augmentation:
    """The strength of each augmentation. A value of 0 disables it."""

    shift: float = 0.05  # maximum relative time shift of a window that overlaps no other
    stretch: float = 0.1  # maximum relative time stretch
    gain: float = 0.1  # standard deviation of each channel's gain
    crosstalk: float = 0.05  # leakage from another channel, as from a misaligned sensor
    # Channel means may be swapped between windows, so that the network learns offset invariance.
    mean_swap_probability: float = 0.1

    def augment_batch(self, standardized: Tensor) -> Tensor:
        windows = self._apply_time_stretch(standardized)
        means = windows.mean(dim=2, keepdim=True)
        selected = torch.rand_like(means[:, :1]) < self.mean_swap_probability
        permuted = windows[:, torch.randperm(windows.shape[1])]
        windows = windows + selected * (means.roll(1, 0) - means)
        windows += self.crosstalk * torch.randn_like(means) * permuted
        return windows * (1 + self.gain * torch.randn_like(means))

    def _apply_time_stretch(self, windows: Tensor) -> Tensor:
        last = windows.shape[2] - 1
        speed = 1 + self.stretch * (2 * torch.rand_like(windows[:, :1, :1]) - 1)
        offsets = torch.arange(last + 1, device=windows.device) - last / 2
        position = (last / 2 + speed * offsets).clamp(0, last)
        before, after = (
            windows.gather(2, index.long().expand_as(windows))
            for index in (position.floor(), position.ceil())
        )
        return before.lerp(after, position.frac())


def compute_class_weights(data: LabeledWindows) -> Float32Array:
    """Return 1 / sqrt(class size). Full balancing would spend most steps on a few rare windows."""
    return (np.maximum(data.count_by_class(), 1) ** -0.5).astype(np.float32)


def generate_batches(
    data: LabeledWindows, batch_size: int, shift: float, rng: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield batches indefinitely: windows of shape (batch_size, channels, length), and labels."""
    start, length = data.windows.start, data.windows.length
    cumulative = np.cumsum(compute_class_weights(data)[data.label], dtype=np.float64)
    # Any window that starts between two overlapping windows of one class has that class too.
    gap = np.diff(start)
    max_advance = np.append(np.where((gap < length) & (np.diff(data.label) == 0), gap, 0), 0)
    is_isolated = np.append(gap >= length, True) & np.append(True, gap >= length)
    max_shift = is_isolated * round(shift * length)
    while True:
        indices = np.searchsorted(cumulative, rng.random(batch_size) * cumulative[-1])
        first_row = start[indices] + rng.integers(0, max_advance[indices], endpoint=True)
        offset = rng.integers(-max_shift[indices], max_shift[indices], endpoint=True)
        rows = first_row[:, None] + np.clip(offset[:, None] + np.arange(length), 0, length - 1)
        yield (
            torch.from_numpy(data.windows.samples[rows]).mT,
            torch.from_numpy(data.label[indices]),
        )
