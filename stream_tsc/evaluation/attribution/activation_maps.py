"""Class activation maps (CAM; Zhou et al., 2016) for graphs that end in pooling over time.

Exporters represent a linear head in many ways, so its weights are not read from the graph. They are
measured by feeding the head one-hot pooled features. The head is accepted as linear if the maps sum
to the logits.
"""

from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import Float32Array, Float64Array
from stream_tsc.models.neural.onnx_graph import OnnxGraph
from stream_tsc.models.neural.scorer import NetworkScorer

POOLING_REDUCTIONS = {
    **dict.fromkeys(["GlobalAveragePool", "AveragePool", "ReduceMean"], "mean"),
    **dict.fromkeys(["GlobalMaxPool", "MaxPool", "ReduceMax"], "max"),
    "ReduceSum": "sum",
}
MAX_POOLED_FEATURES = 4_096
TOLERANCE = 1e-3


class ActivationMapError(Exception):
    """The graph has no valid activation map. The message gives the reason."""


class PoolingNode(NamedTuple):
    """A graph node that reduces the time axis."""

    source: str
    output: str
    shape: tuple[int, ...]  # output shape for one window
    reduction: str
    axis: int  # time axis of the source, excluding the batch axis

    def decompose_output(self, activations: Float32Array) -> Float64Array:
        """Decompose one window's pooled output into (features, steps) terms that sum to it."""
        steps = activations.shape[self.axis]
        rows = np.moveaxis(activations, self.axis, -1).reshape(-1, steps).astype(np.float64)
        if self.reduction == "max":
            is_max = rows == rows.max(axis=1, keepdims=True)
            return rows * is_max / is_max.sum(axis=1, keepdims=True)
        return rows / steps if self.reduction == "mean" else rows


class ActivationMaps:
    """Computes the class activation maps of one network."""

    def __init__(self, network: NetworkScorer) -> None:
        graph, logits = network.graph, network.logits_name
        self._pools = pools = _find_final_pools(graph, logits)
        sizes = [int(np.prod(pool.shape)) for pool in pools]
        if not pools:
            raise ActivationMapError("the network does not end in pooling over the whole window")
        if sum(sizes) > MAX_POOLED_FEATURES:
            raise ActivationMapError(
                f"the network pools more than {MAX_POOLED_FEATURES:,} features"
            )
        self._source = graph.input_name
        self._run = graph.extract_subgraph([logits, *(pool.source for pool in pools)])

        one_hot = np.eye(sum(sizes) + 1, sum(sizes), -1, np.float32)  # the first row is all zeros
        parts = np.split(one_hot, np.cumsum(sizes)[:-1], axis=1)
        feeds = {p.output: part.reshape(-1, *p.shape) for p, part in zip(pools, parts, strict=True)}
        probe = graph.make_probe_windows(1).to_stack()
        repeated_probe = np.broadcast_to(probe, (len(one_hot), *probe.shape[1:]))
        [head_outputs] = graph.extract_subgraph([logits], list(feeds))(
            feeds | {graph.input_name: repeated_probe}
        )
        head_outputs = head_outputs.reshape(len(one_hot), -1).astype(np.float64)
        self.bias = head_outputs[0]
        self._weights = np.split(head_outputs[1:] - self.bias, np.cumsum(sizes)[:-1])

    def __call__(self, window: Float32Array) -> Float64Array:
        """Return maps of shape (classes, time), which sum over time to the logits minus `bias`."""
        logits, *activations = self._run({self._source: window[None]})
        maps = np.sum(
            [
                _resample_maps(weights.T @ pool.decompose_output(values[0]), window.shape[1])
                for pool, weights, values in zip(
                    self._pools, self._weights, activations, strict=True
                )
            ],
            axis=0,
        )
        error = np.abs(maps.sum(axis=1) + self.bias - logits.ravel()).max()
        if not error <= TOLERANCE * np.abs(logits).max() + 1e-5:
            raise ActivationMapError("the network's activation map does not sum to its logits")
        return maps


def _find_final_pools(graph: OnnxGraph, logits: str) -> list[PoolingNode]:
    """Return the time pooling nodes that have no other time pooling node downstream."""
    values = graph.trace_tensors()
    batch, _, window = values[graph.input_name].shape
    pools = {}
    for node in graph.proto.graph.node:
        if node.op_type not in POOLING_REDUCTIONS:
            continue
        reduction, source, output = POOLING_REDUCTIONS[node.op_type], node.input[0], node.output[0]
        source_values, output_values = values[source], values[output]
        if (
            source_values.ndim < 3
            or source_values.dtype != np.float32
            or output_values.shape[:1] != (batch,)
        ):
            continue
        for axis in range(1, source_values.ndim):
            if (
                source_values.shape[axis] > 1
                and source_values.size == output_values.size * source_values.shape[axis]
            ):
                reduced = getattr(np, reduction)(source_values, axis=axis).ravel()
                if np.allclose(reduced, output_values.ravel(), rtol=1e-4, atol=1e-5):
                    pools[output] = PoolingNode(
                        source, output, output_values.shape[1:], reduction, axis - 1
                    )
    while True:
        reached = graph.find_upstream_tensors([logits], pools)
        final = [pool for name, pool in pools.items() if name in reached]
        downsampled = (pool for pool in final if values[pool.source].shape[pool.axis + 1] != window)
        if not (invalid := [pool for pool in downsampled if not _spans_window(graph, pool)]):
            return final
        for pool in invalid:
            del pools[pool.output]


def _spans_window(graph: OnnxGraph, pool: PoolingNode) -> bool:
    """Test with impulses whether the pooled axis covers the whole window, downsampled."""
    stack = np.repeat(graph.make_probe_windows(1).to_stack(), 4, axis=0)
    positions = np.array([1, 3, 5]) / 6
    stack[[1, 2, 3], :, (positions * stack.shape[2]).astype(int)] += 10
    [activations] = graph.extract_subgraph([pool.source])({graph.input_name: stack})
    response = np.moveaxis(np.abs(activations[1:] - activations[0]), pool.axis + 1, 1)
    by_step = response.reshape(*response.shape[:2], -1).sum(axis=2)
    peaks = (by_step.argmax(axis=1) + 0.5) / by_step.shape[1]
    return bool(by_step.any(axis=1).all() and (np.abs(peaks - positions) <= 0.2).all())


def _resample_maps(maps: Float64Array, length: int) -> Float64Array:
    """Resample each row of `maps` to `length` steps, preserving its sum."""
    edges, steps = np.linspace(0, maps.shape[1], length + 1), np.arange(maps.shape[1] + 1)
    return np.diff([np.interp(edges, steps, np.r_[0, np.cumsum(row)]) for row in maps])
