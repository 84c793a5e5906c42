"""An input layer of lagged differences, which exposes small signal changes next to large ones."""

import numpy as np
import torch
from torch import Tensor, nn

LAGS = (1, 3)
QUANTILES = (0.25, 0.75)
MIN_WINDOW = 8


class DifferenceFeatures(nn.Module):
    """Appends each channel's lagged differences, passed through tanh at a small and a large scale.

    After standardization, the difference between two low-activity classes is often about 1% of a
    channel's range, which gradient descent learns very slowly.
    """

    gains: Tensor

    def __init__(self, channels: int, window: int) -> None:
        super().__init__()
        self.lags = LAGS if window >= MIN_WINDOW else ()
        self.max_lag = max(self.lags, default=0)
        self.channels = channels * (1 + len(self.lags) * len(QUANTILES))
        self.register_buffer("gains", torch.ones(len(self.lags), len(QUANTILES), channels, 1))

    def fit_gains(self, windows: Tensor) -> None:
        """Set each gain to the inverse of a quantile of the absolute differences in `windows`."""
        for gains, lag in zip(self.gains, self.lags, strict=True):
            for channel, magnitudes in enumerate(
                self._compute_difference(windows, lag).abs().cpu().unbind(1)
            ):
                # Ignore zero differences: they dominate a quantized channel and carry no scale.
                if len(nonzero := magnitudes[magnitudes > 1e-6].numpy()):
                    gains[:, channel, 0] = torch.from_numpy(1 / np.quantile(nonzero, QUANTILES))

    def forward(self, windows: Tensor) -> Tensor:
        differences = [
            (self._compute_difference(windows, lag) * self.gains[row, column]).tanh()
            for row, lag in enumerate(self.lags)
            for column in range(len(QUANTILES))
        ]
        return torch.cat([windows[:, :, self.max_lag :], *differences], dim=1)

    def _compute_difference(self, windows: Tensor, lag: int) -> Tensor:
        return windows[:, :, self.max_lag :] - windows[:, :, self.max_lag - lag : -lag]
