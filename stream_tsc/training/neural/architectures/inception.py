"""The InceptionTime ensemble of Ismail Fawaz et al. (2020).

The members' logits are averaged, not their probabilities. The ensemble is then one global average
pooling and one linear head, so it has an exact class activation map.
"""

import torch
from torch import Tensor, nn

from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.architectures.layers import SameConv, make_conv_batch_norm
from stream_tsc.training.neural.config import make_large_config
from stream_tsc.training.neural.trainer import NetworkTrainer

MEMBER_COUNT = 2
FILTERS = 32
TAPS = (40, 20, 10)
WIDTH = FILTERS * (len(TAPS) + 1)


class InceptionModule(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        width = FILTERS if channels > 1 else 1
        self.bottleneck = SameConv(channels, width, 1, bias=False) if width > 1 else nn.Identity()
        self.scales = nn.ModuleList(SameConv(width, FILTERS, taps, bias=False) for taps in TAPS)
        self.peaks = nn.Sequential(
            nn.MaxPool1d(3, 1, padding=1), SameConv(channels, FILTERS, 1, bias=False)
        )
        self.norm = nn.BatchNorm1d(WIDTH)

    def forward(self, steps: Tensor) -> Tensor:
        reduced = self.bottleneck(steps)
        branches = [*(scale(reduced) for scale in self.scales), self.peaks(steps)]
        return self.norm(torch.cat(branches, dim=1)).relu()


class InceptionBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            InceptionModule(channels), InceptionModule(WIDTH), InceptionModule(WIDTH)
        )
        self.shortcut = make_conv_batch_norm(channels, WIDTH, 1)

    def forward(self, steps: Tensor) -> Tensor:
        return (self.body(steps) + self.shortcut(steps)).relu()


class InceptionTime(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            nn.Sequential(InceptionBlock(len(spec.channels)), InceptionBlock(WIDTH))
            for _ in range(MEMBER_COUNT)
        )
        self.head = nn.Linear(MEMBER_COUNT * WIDTH, len(spec.classes))

    def forward(self, windows: Tensor) -> Tensor:
        features = torch.cat([member(windows) for member in self.members], dim=1).mean(dim=2)
        if not self.training:
            return self.head(features)
        # Each member gets its own loss; a shared loss would train them as one wide network.
        member_logits = (
            (features[:, None] * self.head.weight).unflatten(2, (MEMBER_COUNT, WIDTH)).sum(dim=3)
        )
        return MEMBER_COUNT * member_logits + self.head.bias[:, None]


INCEPTIONTIME = NetworkTrainer(
    "inceptiontime", InceptionTime, make_large_config(epochs=30, min_steps=150)
)
