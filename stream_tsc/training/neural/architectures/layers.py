"""Layers shared by several architectures."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

SLICE_FRACTION = 0.9
VOTING_SLICE_COUNT = 5


class SameConv(nn.Conv1d):
    """A convolution with "same" padding. An even kernel's extra padding is on the right."""

    def __init__(self, channels: int, filters: int, taps: int, bias: bool = True) -> None:
        super().__init__(channels, filters, taps, padding=(taps - 1) // 2, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        # PyTorch's padding="same" emits a warning for even kernel sizes.
        return super().forward(input if self.kernel_size[0] % 2 else functional.pad(input, (0, 1)))


class GlobalAveragePooling(nn.Module):
    """Mean over time, exported as the ReduceMean node that class activation maps detect."""

    def forward(self, steps: Tensor) -> Tensor:
        return steps.mean(dim=2)


class SliceVoting(nn.Module):
    """Window slicing: trains on one random slice, and averages several slices' probabilities."""

    def __init__(self, window: int, build_voter: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.length = int(SLICE_FRACTION * window)
        self.starts = np.unique(
            np.linspace(0, window - self.length, VOTING_SLICE_COUNT, dtype=int)
        ).tolist()
        self.voter = build_voter(self.length)

    def forward(self, windows: Tensor) -> Tensor:
        if self.training:
            slices = windows.unfold(2, self.length, 1)
            start = torch.randint(slices.shape[2], (len(windows),), device=windows.device)
            return self.voter(slices[torch.arange(len(windows), device=windows.device), :, start])
        stacked = torch.stack(
            [windows[:, :, offset : offset + self.length] for offset in self.starts], dim=1
        )
        votes = self.voter(stacked.flatten(0, 1)).log_softmax(dim=1)
        return votes.reshape(-1, len(self.starts), votes.shape[1]).logsumexp(dim=1)


def make_conv_batch_norm(channels: int, filters: int, taps: int) -> nn.Sequential:
    return nn.Sequential(SameConv(channels, filters, taps, bias=False), nn.BatchNorm1d(filters))


def get_short_window_padding(window: int, taps: int) -> int:
    """Return the padding for MCDCNN and Time-CNN, which pad only windows too short without it."""
    return taps // 2 if window < 60 else 0
