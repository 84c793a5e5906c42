"""The multi-channel deep convolutional network of Zheng et al. (2014)."""

from torch import nn

from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.architectures.layers import get_short_window_padding
from stream_tsc.training.neural.config import make_small_config
from stream_tsc.training.neural.trainer import NetworkTrainer

FILTERS = 8  # per channel
TAPS = 5
HIDDEN = 732


def build_mcdcnn(spec: ModelSpec) -> nn.Module:
    channels, length = len(spec.channels), spec.window
    width, padding = FILTERS * channels, get_short_window_padding(length, TAPS)
    layers: list[nn.Module] = []
    for inputs in (channels, width):
        grouped_conv = nn.Conv1d(inputs, width, TAPS, padding=padding, groups=channels)
        layers += [grouped_conv, nn.ReLU(), nn.MaxPool1d(2)]
        length = (length + 2 * padding - TAPS + 1) // 2
    return nn.Sequential(
        *layers,
        *(nn.Flatten(), nn.Linear(width * length, HIDDEN), nn.ReLU()),
        nn.Linear(HIDDEN, len(spec.classes)),
    )


MCDCNN = NetworkTrainer("mcdcnn", build_mcdcnn, make_small_config())
