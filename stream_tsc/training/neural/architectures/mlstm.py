"""MLSTM-FCN and MALSTM-FCN of Karim, Majumdar, Darabi and Harford (2019).

With the dimension shuffle, the LSTM iterates over channels, and each step's input is one channel's
whole window. Windows are already (channels, time), so no transpose is needed.
"""

from functools import partial

import torch
from torch import Tensor, nn

from stream_tsc.errors import InputError
from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.neural.architectures.fcn import build_fcn
from stream_tsc.training.neural.config import make_large_config
from stream_tsc.training.neural.trainer import NetworkTrainer

UNITS = 8
SQUEEZE_RATIO = 16
# Each channel is an unrolled LSTM step that attends to all channels, so the cost is quadratic.
MAX_ATTENTION_CHANNELS = 128


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            *(nn.Linear(channels, channels // SQUEEZE_RATIO, bias=False), nn.ReLU()),
            *(nn.Linear(channels // SQUEEZE_RATIO, channels, bias=False), nn.Sigmoid()),
        )

    def forward(self, steps: Tensor) -> Tensor:
        return steps * self.gate(steps.mean(dim=2))[:, :, None]


class Lstm(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.lstm = nn.LSTM(spec.window, UNITS, batch_first=True)

    def forward(self, rows: Tensor) -> Tensor:
        return self.lstm(rows)[0][:, -1]


class AttentionLstm(nn.Module):
    """An LSTM whose input is one channel plus an attention context, queried by the hidden state."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        if len(spec.channels) > MAX_ATTENTION_CHANNELS:
            raise InputError(
                f"malstm-fcn takes at most {MAX_ATTENTION_CHANNELS} channels, not "
                f"{len(spec.channels):,}: choose fewer, or --model mlstm-fcn"
            )
        self.cell = nn.LSTMCell(2 * spec.window, UNITS)
        self.key = nn.Linear(spec.window, UNITS)
        self.query = nn.Linear(UNITS, UNITS, bias=False)
        self.score = nn.Parameter(torch.zeros(UNITS, 1))

    def forward(self, rows: Tensor) -> Tensor:
        keys = self.key(rows)
        state = cell_state = torch.zeros_like(keys[:, 0])
        for row in rows.unbind(dim=1):
            scores = (keys + self.query(state)[:, None]).tanh() @ self.score
            context = (scores.softmax(dim=1) * rows).sum(dim=1)
            state, cell_state = self.cell(torch.cat([row, context], dim=1), (state, cell_state))
        return state


class LstmFcn(nn.Module):
    """Sums a linear head per branch, which equals one head on the concatenated branches."""

    def __init__(self, recurrent: type[Lstm | AttentionLstm], spec: ModelSpec) -> None:
        super().__init__()
        self.convolutional = build_fcn(spec, SqueezeExcite)
        self.recurrent = nn.Sequential(
            recurrent(spec), nn.Dropout(0.8), nn.Linear(UNITS, len(spec.classes), bias=False)
        )

    def forward(self, windows: Tensor) -> Tensor:
        return self.convolutional(windows) + self.recurrent(windows)


MLSTM_FCN = NetworkTrainer(
    "mlstm-fcn", partial(LstmFcn, Lstm), make_large_config(learning_rate=0.01)
)
MALSTM_FCN = NetworkTrainer(
    "malstm-fcn", partial(LstmFcn, AttentionLstm), make_large_config(learning_rate=0.01)
)
