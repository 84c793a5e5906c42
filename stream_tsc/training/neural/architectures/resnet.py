"""The residual network of Wang, Yan and Oates (2017)."""

from torch import Tensor, nn

from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.architectures.layers import (
    GlobalAveragePooling,
    make_conv_batch_norm,
)
from stream_tsc.training.neural.config import make_large_config
from stream_tsc.training.neural.trainer import NetworkTrainer


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(make_conv_batch_norm(channels, filters, 8), nn.ReLU()),
            *(make_conv_batch_norm(filters, filters, 5), nn.ReLU()),
            make_conv_batch_norm(filters, filters, 3),
        )
        self.shortcut = (
            nn.BatchNorm1d(filters)
            if channels == filters
            else make_conv_batch_norm(channels, filters, 1)
        )

    def forward(self, steps: Tensor) -> Tensor:
        return (self.body(steps) + self.shortcut(steps)).relu()


def build_resnet(spec: ModelSpec) -> nn.Module:
    blocks = (
        ResidualBlock(len(spec.channels), 64),
        ResidualBlock(64, 128),
        ResidualBlock(128, 128),
    )
    return nn.Sequential(*blocks, GlobalAveragePooling(), nn.Linear(128, len(spec.classes)))


RESNET = NetworkTrainer(
    "resnet", build_resnet, make_large_config(learning_rate=0.01, min_steps=250)
)
