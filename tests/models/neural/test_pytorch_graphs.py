"""Tests of pytorch-tcn networks exported by both of PyTorch's ONNX exporters."""

import numpy as np
import onnx
import pytest
import torch
from pytorch_tcn import TCN

from tests.support.fleets import assert_stream_matches_batch
from tests.support.onnx_graphs import OnnxRuntimeOracle, make_onnx_model


class LastStepClassifier(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.body = TCN(3, [16, 16, 24], kernel_size=3, causal=True, **options)
        self.head = torch.nn.Linear(24, 3)

    def forward(self, x):
        return self.head(self.body(x)[:, :, -1])


# Users import graphs from the deprecated exporter too, which warns as it traces pytorch-tcn.
TRACER_WARNINGS = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Constant folding"
)


@pytest.mark.filterwarnings(r"ignore:\s+Argument 'kernel_initializer'")
@pytest.mark.parametrize("dynamo", [pytest.param(False, marks=TRACER_WARNINGS), True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_norm": "batch_norm", "activation": "gelu"},
        {"use_gate": True, "activation": "leaky_relu"},
        {"use_skip_connections": True},
    ],
    ids=str,
)
def test_exported_pytorch_tcn_is_cached_and_matches_onnxruntime(options, dynamo, tmp_path):
    torch.manual_seed(0)
    path = tmp_path / "net.onnx"
    example = (torch.randn(1, 3, 32),)
    torch.onnx.export(
        LastStepClassifier(**options).eval(), example, path, dynamo=dynamo, external_data=False
    )
    graph = onnx.load(path)
    model = make_onnx_model(graph)
    assert model.scorer.get_summary()["runs"].startswith("cached"), model.scorer.get_summary()
    assert_stream_matches_batch(
        OnnxRuntimeOracle(graph, model), model, np.random.default_rng(0), hops=(1, 5, 16)
    )
