"""The multi-scale convolutional network of Cui, Chen and Chen (2016).

Its sigmoids are replaced by tanh, which represents the same functions but is zero-centered. With
sigmoids, the wide layers saturate in the first steps and do not train.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.architectures.layers import SameConv, SliceVoting
from stream_tsc.training.neural.config import make_small_config
from stream_tsc.training.neural.trainer import NetworkTrainer

WIDTH = 256
POOLED_STEPS = 5
KERNEL_FRACTION = 0.1
SMOOTHED_STEPS = 5


class MultiScale(nn.Module):
    def __init__(self, spec: ModelSpec, length: int) -> None:
        super().__init__()
        lengths = (length, length - SMOOTHED_STEPS + 1, (length + 1) // 2)
        pooled = min(POOLED_STEPS, *lengths)
        taps = max(pooled, round(KERNEL_FRACTION * length))
        self.branches = nn.ModuleList(
            nn.Sequential(SameConv(len(spec.channels), WIDTH, taps), _make_max_pool(pooled, size))
            for size in lengths
        )
        # A convolution as long as its input is a dense layer.
        self.head = nn.Sequential(
            *(nn.Flatten(), nn.Linear(len(lengths) * WIDTH * pooled, WIDTH), nn.Tanh()),
            *(nn.Linear(WIDTH, WIDTH), nn.Tanh()),
            nn.Linear(WIDTH, len(spec.classes)),
        )

    def forward(self, steps: Tensor) -> Tensor:
        views = steps, functional.avg_pool1d(steps, SMOOTHED_STEPS, 1), steps[:, :, ::2]
        pooled = [branch(view) for branch, view in zip(self.branches, views, strict=True)]
        return self.head(torch.cat(pooled, dim=1).tanh())


def _make_max_pool(outputs: int, length: int) -> nn.Module:
    """Pool `length` steps to `outputs`. Pools overlap by the remainder, to cover every step."""
    stride, remainder = divmod(length, outputs)
    return nn.MaxPool1d(stride + remainder, stride)


def build_mcnn(spec: ModelSpec) -> nn.Module:
    return SliceVoting(spec.window, partial(MultiScale, spec))


MCNN = NetworkTrainer("mcnn", build_mcnn, make_small_config(learning_rate=0.001, min_steps=300))
