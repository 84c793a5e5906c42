"""The multilayer perceptron of Wang, Yan and Oates (2017)."""

from torch import nn

from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.config import make_small_config
from stream_tsc.training.neural.trainer import NetworkTrainer

WIDTH = 500


def build_mlp(spec: ModelSpec) -> nn.Module:
    inputs = len(spec.channels) * spec.window
    layers: list[nn.Module] = [nn.Flatten()]
    for size, dropout in ((inputs, 0.1), (WIDTH, 0.2), (WIDTH, 0.2)):
        layers += [nn.Dropout(dropout), nn.Linear(size, WIDTH), nn.ReLU()]
    return nn.Sequential(*layers, nn.Dropout(0.3), nn.Linear(WIDTH, len(spec.classes)))


MLP = NetworkTrainer("mlp", build_mlp, make_small_config(learning_rate=0.001))
