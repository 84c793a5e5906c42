"""The t-LeNet of Le Guennec, Malinowski and Tavenard (2016)."""

from math import ceil

from torch import nn

from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.architectures.layers import SameConv, SliceVoting
from stream_tsc.training.neural.config import make_small_config
from stream_tsc.training.neural.trainer import NetworkTrainer


def build_tlenet(spec: ModelSpec) -> nn.Module:
    def build_voter(length: int) -> nn.Module:
        return nn.Sequential(
            *(SameConv(len(spec.channels), 5, 5), nn.ReLU(), nn.MaxPool1d(2, ceil_mode=True)),
            *(SameConv(5, 20, 5), nn.ReLU(), nn.MaxPool1d(4, ceil_mode=True)),
            *(nn.Flatten(), nn.Linear(20 * ceil(length / 8), 500), nn.ReLU()),
            nn.Linear(500, len(spec.classes)),
        )

    return SliceVoting(spec.window, build_voter)


TLENET = NetworkTrainer("tlenet", build_tlenet, make_small_config())
