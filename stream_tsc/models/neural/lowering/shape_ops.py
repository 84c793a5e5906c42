"""Lowering rules for data movement operators: padding, slicing and reshaping."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from stream_tsc.models.neural.causal.layers import DENSE
from stream_tsc.models.neural.lowering.node import LoweringRule, TracedNode
from stream_tsc.models.neural.lowering.series import (
    CHANNEL,
    TIME,
    UNIT,
    NotCacheableError,
    Series,
    combine_series,
)


def _lower_pad(node: TracedNode) -> Series:
    """Ignore the padding mode and value: an output that reads padding is never cached."""
    series = node.series
    axes = node.get_constant(3, default=range(len(series.axes)))
    for axis, before, after in zip(
        axes, *np.split(np.array(node.get_constant(1, "pads")), 2), strict=True
    ):
        if before or after:
            if series.axes[axis] != TIME:
                raise NotCacheableError(f"pads axis {axis}, which is not the time axis")
            series = series.shift_ages(-int(after), series.length + int(before + after))
    return series


def _select_range(series: Series, axis: int, indices: range) -> Series:
    role = series.axes[axis]
    if role == TIME and (indices.step == 1 or len(indices) == 1) and indices:
        return series.shift_ages(series.length - 1 - indices[-1], len(indices))
    if role == CHANNEL:
        return combine_series(DENSE, [(series, np.eye(series.channels)[:, indices])])
    if role == UNIT and indices:
        return series
    raise NotCacheableError("selects neither channels nor a contiguous time range")


def _lower_slice(node: TracedNode) -> Series:
    series, starts, ends = node.series, node.get_constant(1, "starts"), node.get_constant(2, "ends")
    axes = node.get_constant(3, "axes", range(len(starts)))
    steps = node.get_constant(4, default=[1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis_range = range(node.input_shape[axis])
        if axis_range[start:end:step] != axis_range:
            series = _select_range(series, axis, axis_range[start:end:step])
    return series


def _lower_gather(node: TracedNode) -> Series:
    axis, index = node.attributes.get("axis", 0), node.get_constant(1)
    if index.size != 1:
        raise NotCacheableError(f"gathers {index.size} indices instead of 1")
    position = index.item() % node.input_shape[axis]
    return _select_range(node.series, axis, range(position, position + 1))


def _lower_split(node: TracedNode) -> list[Series]:
    axis = node.attributes.get("axis", 0)
    ends = np.cumsum([shape[axis] for shape in node.output_shapes]).tolist()
    return [
        _select_range(node.series, axis, range(*span))
        for span in zip([0, *ends], ends, strict=False)
    ]


def _lower_concat(node: TracedNode) -> Series:
    parts = [value for value in node.inputs if isinstance(value, Series)]
    if len(parts) < len(node.inputs):
        raise NotCacheableError("combines a window-dependent input with a constant")
    if not all(part.has_channels_on(node.attributes["axis"]) for part in parts):
        raise NotCacheableError("concatenates along a non-channel axis")
    ends = np.cumsum([part.channels for part in parts])
    return combine_series(
        DENSE, list(zip(parts, np.split(np.eye(ends[-1]), ends[:-1]), strict=True))
    )


def _lower_transpose(node: TracedNode) -> Series:
    axes = node.series.axes
    order = node.attributes.get("perm", range(len(axes))[::-1])
    return replace(node.series, axes="".join(axes[axis] for axis in order))


def _lower_cast(node: TracedNode) -> Series:
    if node.attributes["to"] != TensorProto.FLOAT:
        raise NotCacheableError("casts to a type other than float32")
    return node.series


def _lower_identity(node: TracedNode) -> Series:
    """Only axes of size 1 may change; `lower_graph` checks that against the traced shape."""
    return node.series


RULES: dict[str, LoweringRule] = {
    "Pad": _lower_pad,
    "Slice": _lower_slice,
    "Gather": _lower_gather,
    "Split": _lower_split,
    "Concat": _lower_concat,
    "Transpose": _lower_transpose,
    "Cast": _lower_cast,
    **dict.fromkeys(
        ["Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze"], _lower_identity
    ),
}
