"""Lowering rules for convolutions, pooling, reductions and matrix products."""

import numpy as np
from scipy.linalg import block_diag

from stream_tsc.models.neural.causal.layers import DENSE, MAXIMUM, SUM
from stream_tsc.models.neural.lowering.node import LoweringRule, TracedNode
from stream_tsc.models.neural.lowering.series import (
    TIME,
    UNIT,
    NotCacheableError,
    Series,
    combine_series,
)


def _get_tap_inputs(node: TracedNode, kernel: tuple[int, ...]) -> list[Series]:
    """Return the input of each tap of a temporal kernel of shape `kernel`, oldest first."""
    series, attributes, output = node.series, node.attributes, node.output_shapes[0]
    axis = series.axes.find(TIME) if TIME in series.axes else len(series.axes) - 1
    spatial, tap_count = axis - 2, int(np.prod(kernel))
    if (
        spatial < 0
        or not series.has_channels_on(1)
        or kernel[spatial] != tap_count
        or np.prod(output[2:]) != output[axis]
    ):
        raise NotCacheableError(f"has a kernel of shape {kernel} that is not along the time axis")
    if output[axis] > 1 and attributes.get("strides", [1] * len(kernel))[spatial] != 1:
        raise NotCacheableError("has a stride other than 1")
    dilation = attributes.get("dilations", [1] * len(kernel))[spatial]
    left_padding = attributes.get("pads", [0] * len(kernel))[spatial]
    if (auto_pad := attributes.get("auto_pad", b"")).startswith(b"SAME"):
        left_padding = ((tap_count - 1) * dilation + (auto_pad == b"SAME_LOWER")) // 2
    max_delay = series.length - output[axis] + left_padding
    return [series.shift_ages(max_delay - tap * dilation, output[axis]) for tap in range(tap_count)]


def _lower_convolution(node: TracedNode) -> Series:
    weights, bias = node.get_constant(1), node.get_constant(2, default=0.0)
    inputs, groups = _get_tap_inputs(node, weights.shape[2:]), node.attributes.get("group", 1)
    by_tap = weights.reshape(*weights.shape[:2], -1).transpose(2, 1, 0)
    if groups == len(weights) == node.series.channels > 1:
        return combine_series(SUM, list(zip(inputs, by_tap[:, 0], strict=True)), bias)
    matrices = [block_diag(*np.split(matrix, groups, axis=1)) for matrix in by_tap]
    return combine_series(DENSE, list(zip(inputs, matrices, strict=True)), bias)


def _add_pooling_layer(inputs: list[Series], kind: int, average: bool) -> Series:
    return combine_series(
        kind, [(series, 1 / len(inputs) if average else 1.0) for series in inputs]
    )


def _make_pool_rule(kind: int, average: bool = False) -> LoweringRule:
    """A global pool has no `kernel_shape`: its kernel is the whole input."""
    return lambda node: _add_pooling_layer(
        _get_tap_inputs(node, node.attributes.get("kernel_shape", node.input_shape[2:])),
        kind,
        average,
    )


def _make_reduction_rule(kind: int, average: bool = False) -> LoweringRule:
    def lower_reduction(node: TracedNode) -> Series:
        series, axes = node.series, node.get_constant(1, "axes", ())
        if not len(axes) or {series.axes[axis] for axis in axes} - {TIME, UNIT}:
            raise NotCacheableError("reduces an axis other than time")
        if TIME not in {series.axes[axis] for axis in axes}:
            return series
        return _add_pooling_layer(
            [series.shift_ages(age, 1) for age in range(series.length)], kind, average
        )

    return lower_reduction


def _lower_matrix_product(node: TracedNode) -> Series:
    series, matrix, attributes = node.series, node.get_constant(1), node.attributes
    if attributes.get("transA") or matrix.ndim != 2 or not series.has_channels_on(-1):
        raise NotCacheableError("is not a product of the channel axis and a 2-D matrix")
    matrix = (matrix.T if attributes.get("transB") else matrix) * attributes.get("alpha", 1)
    bias = np.atleast_2d(node.get_constant(2, default=0.0))[0] * attributes.get("beta", 1)
    return combine_series(DENSE, [(series, matrix)], bias)


RULES: dict[str, LoweringRule] = {
    "Conv": _lower_convolution,
    "Gemm": _lower_matrix_product,
    "MatMul": _lower_matrix_product,
    **dict.fromkeys(["AveragePool", "GlobalAveragePool"], _make_pool_rule(SUM, average=True)),
    **dict.fromkeys(["MaxPool", "GlobalMaxPool"], _make_pool_rule(MAXIMUM)),
    "ReduceMean": _make_reduction_rule(SUM, average=True),
    "ReduceSum": _make_reduction_rule(SUM),
    "ReduceMax": _make_reduction_rule(MAXIMUM),
}
