"""A network wrapped with the preprocessing and calibration that the exported graph needs."""

import numpy as np
import torch
from torch import Tensor, nn

from stream_tsc.core.batches import Float32Array, WindowBatch
from stream_tsc.models.base import split_windows
from stream_tsc.recordings.labeled_windows import LabeledWindows
from stream_tsc.training.neural.architectures.difference_features import DifferenceFeatures
from stream_tsc.training.neural.augmentation import compute_class_weights
from stream_tsc.training.standardization import compute_channel_scaling, sample_winsorized_windows

MAX_Z_SCORE = 30.0
INFERENCE_BATCH_SAMPLES = 1 << 14


class NetworkClassifier(nn.Module):
    """Maps raw windows to calibrated logits, corrected for the class weights used in training."""

    # Buffer names become ONNX initializer names, so renaming one changes the model id.
    centre: Tensor
    gain: Tensor
    tilt: Tensor  # log class weights
    scale: Tensor

    def __init__(self, network: nn.Module, data: LabeledWindows) -> None:
        super().__init__()
        self.network = network
        stack = sample_winsorized_windows(data)
        center, gain = compute_channel_scaling(stack)
        constants = {
            "centre": center[:, None],
            "gain": gain[:, None],
            "tilt": np.log(compute_class_weights(data)),
            "scale": 1.0,
        }
        for name, value in constants.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
        for layer in network.modules():
            if isinstance(layer, DifferenceFeatures):
                layer.fit_gains(self.standardize_windows(torch.tensor(stack, dtype=torch.float32)))

    def standardize_windows(self, windows: Tensor) -> Tensor:
        return ((windows - self.centre) * self.gain).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)

    def forward(self, windows: Tensor) -> Tensor:
        return (self.network(self.standardize_windows(windows)) - self.tilt) * self.scale

    @torch.no_grad()
    def compute_logits(self, windows: WindowBatch) -> Float32Array:
        self.eval()
        batches = split_windows(windows, max(1, INFERENCE_BATCH_SAMPLES // windows.length))
        logits = [
            self(torch.from_numpy(batch.to_stack()).to(self.scale.device)) for batch in batches
        ]
        return torch.cat(logits).cpu().numpy()
