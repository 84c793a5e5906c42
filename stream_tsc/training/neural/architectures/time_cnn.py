"""The Time-CNN of Zhao et al. (2017), with tanh in place of sigmoid for faster convergence."""

from torch import nn

from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.architectures.layers import get_short_window_padding
from stream_tsc.training.neural.config import make_small_config
from stream_tsc.training.neural.trainer import NetworkTrainer

TAPS = 7


def build_time_cnn(spec: ModelSpec) -> nn.Module:
    length, padding = spec.window, get_short_window_padding(spec.window, TAPS)
    layers: list[nn.Module] = []
    for inputs, filters in ((len(spec.channels), 6), (6, 12)):
        layers += [nn.Conv1d(inputs, filters, TAPS, padding=padding), nn.Tanh(), nn.AvgPool1d(3)]
        length = (length + 2 * padding - TAPS + 1) // 3
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(12 * length, len(spec.classes)))


TIME_CNN = NetworkTrainer("time-cnn", build_time_cnn, make_small_config(learning_rate=0.02))
