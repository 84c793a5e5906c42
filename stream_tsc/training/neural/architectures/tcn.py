"""The residual temporal convolutional network of Bai, Kolter and Koltun (2018).

The receptive field equals the window length. The last time step therefore needs no padding, and a
stream can reuse activations from one window to the next.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.architectures.difference_features import DifferenceFeatures
from stream_tsc.training.neural.config import NetworkConfig
from stream_tsc.training.neural.trainer import NetworkTrainer

WIDTH = 64
DROPOUT = 0.05
BASE_LOOKBACK = 4  # two convolutions of three taps


def compute_block_lookbacks(window: int) -> list[int]:
    """Return each block's lookback, in units of its dilation, for a receptive field of `window`."""
    blocks = max(1, ((window - 1) // BASE_LOOKBACK + 1).bit_length() - 1)
    top, bits = divmod(window - 1 - BASE_LOOKBACK * (2**blocks - 1), 2 ** (blocks - 1))
    # Assign the remainder to the top block where possible: it computes the fewest time steps.
    extras = [bits >> block & 1 for block in range(blocks - 1)] + [top]
    return [BASE_LOOKBACK + extra for extra in extras]


class TemporalBlock(nn.Module):
    def __init__(self, channels: int, lookback: int, dilation: int) -> None:
        super().__init__()
        self.lookback, self.dilation = lookback, dilation
        self.first = weight_norm(nn.Conv1d(channels, WIDTH, 1 + lookback // 2, dilation=dilation))
        self.second = weight_norm(
            nn.Conv1d(WIDTH, WIDTH, 1 + (lookback + 1) // 2, dilation=dilation)
        )
        self.shortcut = None if channels == WIDTH else nn.Conv1d(channels, WIDTH, 1)
        self.dropout = nn.Dropout1d(DROPOUT)

    def forward(self, steps: Tensor) -> Tensor:
        """Compute every time step that needs no padding. This path is exported to ONNX."""
        cropped = steps[:, :, self.lookback * self.dilation :]
        residual = self.shortcut(cropped) if self.shortcut else cropped
        return (self.second(self.first(steps).relu()).relu() + residual).relu()

    def forward_strided(self, steps: Tensor) -> Tensor:
        """Compute only the outputs that the next block reads, from `steps` one dilation apart."""
        cropped = steps[:, :, self.lookback :: 2]
        residual = _convolve_undilated(self.shortcut, cropped, 1) if self.shortcut else cropped
        hidden = self.dropout(_convolve_undilated(self.first, steps, 1).relu())
        return (self.dropout(_convolve_undilated(self.second, hidden, 2).relu()) + residual).relu()


def _convolve_undilated(layer: nn.Conv1d, steps: Tensor, stride: int) -> Tensor:
    # PyTorch supports the channels-last layout, which is faster on CPUs, only for 2-D convolution.
    image = steps.mT.contiguous()[:, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, layer.weight[:, :, None], layer.bias, (1, stride)).squeeze(2)


class Tcn(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.inputs = DifferenceFeatures(len(spec.channels), spec.window)
        self.blocks = nn.ModuleList(
            TemporalBlock(WIDTH if index else self.inputs.channels, lookback, 2**index)
            for index, lookback in enumerate(
                compute_block_lookbacks(spec.window - self.inputs.max_lag)
            )
        )
        self.head = nn.Linear(WIDTH, len(spec.classes))

    def forward(self, steps: Tensor) -> Tensor:
        steps = self.inputs(steps)
        for block in self.blocks:
            assert isinstance(block, TemporalBlock)
            steps = block(steps) if torch.onnx.is_in_onnx_export() else block.forward_strided(steps)
        return self.head(steps[:, :, -1])


TCN = NetworkTrainer("tcn", Tcn, NetworkConfig())
