"""The scorer for ONNX networks: cached streaming inference if exact, else whole windows."""

from contextlib import suppress
from typing import Self

import numpy as np

from stream_tsc.core.batches import Float32Array, WindowBatch
from stream_tsc.errors import InputError
from stream_tsc.models.base import Engine, NamedArrays, StatelessEngine
from stream_tsc.models.model import compute_softmax
from stream_tsc.models.neural.causal.engine import CachedEngine
from stream_tsc.models.neural.causal.layers import Layer, compute_receptive_field
from stream_tsc.models.neural.lowering.graph_lowering import lower_graph
from stream_tsc.models.neural.lowering.series import NotCacheableError
from stream_tsc.models.neural.onnx_graph import OnnxGraph
from stream_tsc.models.spec import ModelSpec

GRAPH_ARRAY_KEY = "network.onnx"
CACHED_PROBABILITY_TOLERANCE = 1e-4
VALUE_PRESERVING_OPS = ("Identity", "Flatten", "Reshape", "Squeeze", "Cast")


class NetworkScorer:
    """Runs an ONNX graph that maps (batch, channels, time) to class logits or probabilities."""

    def __init__(self, kind: str, spec: ModelSpec, content: bytes) -> None:
        self.kind, self._content, self._class_count = kind, content, len(spec.classes)
        self.graph = graph = OnnxGraph(content, spec)
        last = graph.producers.get(graph.output_name)
        while last and last.op_type in VALUE_PRESERVING_OPS:
            last = graph.producers.get(last.input[0])
        if last and last.op_type == "Sigmoid" and not graph.outputs_probabilities:
            raise InputError(
                "the graph ends in a sigmoid, so its outputs are neither logits nor a "
                "distribution over the classes; export it without the final Sigmoid node"
            )
        self.output_layer: Layer | None = None  # None if the graph cannot be cached
        self._uncacheable_reason = ""
        has_softmax = last and last.op_type in ("Softmax", "LogSoftmax")
        self.logits_name: str = last.input[0] if last and has_softmax else graph.output_name
        try:
            output = lower_graph(
                graph.proto.graph, graph.input_name, self.logits_name, graph.trace_tensors()
            )
            self._verify_cached_engine(output, spec)
        except NotCacheableError as error:
            self._uncacheable_reason = str(error)
        except (InputError, LookupError) as error:  # the graph is still valid on whole windows
            self._uncacheable_reason = f"it could not be traced: {error}"
        else:
            self.output_layer, self._batch_engine = output, CachedEngine(output, spec.window)

    def _verify_cached_engine(self, output: Layer, spec: ModelSpec) -> None:
        """Compare the cached engine with onnxruntime, to detect an incorrect lowering rule."""
        count, hop = 8, spec.hop if spec.hop < spec.window else 1
        shape = (spec.window + count * hop, len(spec.channels))
        samples = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        windows = WindowBatch(samples, np.arange(count) * hop, spec.window)
        engine = CachedEngine(output, hop)
        cached = engine.compute_logits(windows, np.zeros(count, np.int64), np.arange(count) == 0)
        difference = np.abs(
            compute_softmax(cached) - compute_softmax(self._compute_graph_logits(windows))
        ).max()
        if not difference <= CACHED_PROBABILITY_TOLERANCE:
            raise NotCacheableError(
                f"cached probabilities differed from onnxruntime's by {difference:.1g}"
            )

    @classmethod
    def from_arrays(cls, kind: str, spec: ModelSpec, arrays: NamedArrays) -> Self:
        return cls(kind, spec, arrays[GRAPH_ARRAY_KEY].tobytes())

    def to_arrays(self) -> NamedArrays:
        return {GRAPH_ARRAY_KEY: np.frombuffer(self._content, np.uint8)}

    def get_summary(self) -> dict[str, str]:
        parameter_count = sum(
            int(np.prod(tensor.dims)) for tensor in self.graph.proto.graph.initializer
        )
        if self.output_layer is None:
            execution = f"on whole windows in onnxruntime, because {self._uncacheable_reason}"
        else:
            execution = (
                "cached: each hop computes only new time steps, because the graph is causal and "
                f"its receptive field of {compute_receptive_field(self.output_layer):,} samples "
                "fits the window"
            )
        return {"parameters": f"{parameter_count:,}", "runs": execution}

    def compute_logits(self, windows: WindowBatch) -> Float32Array:
        if self.output_layer is None:
            return self._compute_graph_logits(windows)
        count = len(windows)
        return self._batch_engine.compute_logits(
            windows, np.zeros(count, np.int64), np.ones(count, np.bool_)
        )

    def create_engine(self, hop: int) -> Engine:
        return (
            CachedEngine(self.output_layer, hop)
            if self.output_layer
            else StatelessEngine(self._compute_graph_logits)
        )

    def extract_features(self, windows: WindowBatch) -> tuple[Float32Array, str]:
        """Return the inputs of the final matrix products, or else the logits, and a description.

        A network with several branches may have one final product per branch.
        """
        graph = self.graph
        products = {
            name: node.input[0]
            for name, node in graph.producers.items()
            if node.op_type in ("Gemm", "MatMul")
        }
        final = graph.find_upstream_tensors([self.logits_name], products).intersection(products)
        if inputs := list(dict.fromkeys(products[name] for name in sorted(final))):
            with suppress(InputError):
                parts = graph.extract_subgraph(inputs)({graph.input_name: windows.to_stack()})
                if all(len(part) == len(windows) and np.ptp(part, axis=0).any() for part in parts):
                    features = np.hstack([part.reshape(len(windows), -1) for part in parts])
                    return features, "the activations that enter its last layer"
        return self.compute_logits(windows), "its class scores"

    def _compute_graph_logits(self, windows: WindowBatch) -> Float32Array:
        if not len(windows):
            return np.empty((0, self._class_count), np.float32)
        outputs = self.graph.run_inference(windows)
        if self.graph.outputs_probabilities:
            return np.log(np.maximum(outputs, np.finfo(np.float32).tiny))
        return outputs
