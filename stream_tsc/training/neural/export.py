"""Exports a trained network to ONNX with the `torch.export`-based exporter."""

import logging
import warnings

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn
from torch.nn.utils import parametrize

OPSET_VERSION = 18

# At each export, this logger warns about the operators of torchvision, which no network uses.
logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)


def export_onnx(network: nn.Module, channel_count: int, window_length: int) -> bytes:
    """Return an ONNX graph with a dynamic batch size.

    This moves `network` to the CPU and removes its parametrizations, so it cannot be trained again.
    """
    network.cpu().eval()
    for module in list(network.modules()):
        for name in list(getattr(module, "parametrizations", ())):
            parametrize.remove_parametrizations(module, name)
    with warnings.catch_warnings():
        # nn.LSTM refreshes its private list of weights during export, which does not alter them.
        warnings.filterwarnings("ignore", r"The tensor attributes \S+\._flat_weights", UserWarning)
        program = torch.onnx.export(
            network,
            (torch.zeros(2, channel_count, window_length),),
            input_names=["windows"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    assert program is not None
    # Node metadata has stack traces, which would leak local paths into the model file and its id.
    ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto.SerializeToString()
