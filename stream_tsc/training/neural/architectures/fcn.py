"""The fully convolutional network of Wang, Yan and Oates (2017)."""

from torch import nn

from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.architectures.layers import (
    GlobalAveragePooling,
    make_conv_batch_norm,
)
from stream_tsc.training.neural.config import make_large_config
from stream_tsc.training.neural.trainer import NetworkTrainer


def build_fcn(spec: ModelSpec, gate: type[nn.Module] = nn.Identity) -> nn.Module:
    """Build the FCN. `gate(channel_count)` is inserted after each of the first two blocks."""
    return nn.Sequential(
        *(make_conv_batch_norm(len(spec.channels), 128, 8), nn.ReLU(), gate(128)),
        *(make_conv_batch_norm(128, 256, 5), nn.ReLU(), gate(256)),
        *(make_conv_batch_norm(256, 128, 3), nn.ReLU()),
        GlobalAveragePooling(),
        nn.Linear(128, len(spec.classes)),
    )


FCN = NetworkTrainer("fcn", build_fcn, make_large_config(learning_rate=0.01))
