"""The Encoder of Serrà, Pascual and Karatzoglou (2018), as in Ismail Fawaz et al. (2019)."""

from torch import Tensor, nn

from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.architectures.layers import SameConv
from stream_tsc.training.neural.config import make_large_config
from stream_tsc.training.neural.trainer import NetworkTrainer

WIDTH = 256


class Attention(nn.Module):
    """Weights the first half of the channels by a softmax of the second half."""

    def forward(self, steps: Tensor) -> Tensor:
        return steps[:, :WIDTH] * steps[:, WIDTH:].softmax(dim=1)


def make_conv_block(channels: int, filters: int, taps: int) -> nn.Module:
    return nn.Sequential(
        SameConv(channels, filters, taps),
        nn.InstanceNorm1d(filters, affine=True),
        nn.PReLU(filters),
        nn.Dropout(0.2),
    )


def build_encoder(spec: ModelSpec) -> nn.Module:
    return nn.Sequential(
        *(make_conv_block(len(spec.channels), 128, 5), nn.MaxPool1d(2)),
        *(make_conv_block(128, 256, 11), nn.MaxPool1d(2)),
        make_conv_block(256, 2 * WIDTH, 21),
        Attention(),
        *(SameConv(WIDTH, WIDTH, 1), nn.Sigmoid(), nn.InstanceNorm1d(WIDTH, affine=True)),
        nn.Flatten(),
        nn.Linear(WIDTH * (spec.window // 4), len(spec.classes)),
    )


ENCODER = NetworkTrainer(
    "encoder", build_encoder, make_large_config(learning_rate=0.0005, epochs=25, min_steps=120)
)
