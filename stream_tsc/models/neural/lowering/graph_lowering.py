"""Lowering of an ONNX graph to causal layers.

Exporters compute paddings, shapes and normalized weights inside the graph. One traced run yields
those values and every tensor shape, so only nodes that depend on the input window need rules.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx

from stream_tsc.models.neural.causal.layers import (
    INPUT,
    Layer,
    compute_receptive_field,
    fuse_activations,
)
from stream_tsc.models.neural.lowering import convolution_ops, elementwise_ops, shape_ops
from stream_tsc.models.neural.lowering.node import TracedNode
from stream_tsc.models.neural.lowering.series import (
    BATCH,
    CHANNEL,
    TIME,
    UNIT,
    NotCacheableError,
    Series,
    add_affine_layer,
)

RULES = convolution_ops.RULES | shape_ops.RULES | elementwise_ops.RULES
SHAPE_ONLY_OPS = ("Shape", "Size")


def lower_graph(
    graph: onnx.GraphProto, input_name: str, target: str, traced: Mapping[str, np.ndarray]
) -> Layer:
    """Return the layer whose value at age 0 is the tensor `target`, or raise NotCacheableError.

    `traced` holds the value of every tensor in one run of `graph`.
    """
    batch_size, channels, window = traced[input_name].shape
    inputs = Layer(INPUT, np.zeros(channels, np.float32))
    input_series = Series(inputs, 0, window, 0, window, BATCH + CHANNEL + TIME)
    lowered = {input_name: _assign_axis_roles(input_series, batch_size, traced[input_name].shape)}
    for node in _filter_ancestor_nodes(_fuse_concat_reduce_sum(graph, traced), target):
        if any(attribute.HasField("g") for attribute in node.attribute):
            raise NotCacheableError(f"it has control flow ({node.op_type})")
        if node.op_type in SHAPE_ONLY_OPS or lowered.keys().isdisjoint(node.input):
            continue
        if node.op_type not in RULES or node.domain not in ("", "ai.onnx"):
            raise NotCacheableError(f"the cached engine has no {node.op_type} operator")
        shapes = [traced[name].shape for name in node.output if name]
        traced_node = TracedNode(
            [lowered.get(name, traced.get(name)) for name in node.input],
            {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute},
            traced[node.input[0]].shape,
            shapes,
        )
        try:
            outputs = RULES[node.op_type](traced_node)
            results = outputs if isinstance(outputs, list) else [outputs]
            for name, series, shape in zip(node.output, results, shapes, strict=False):
                lowered[name] = _assign_axis_roles(series, batch_size, shape)
        except NotCacheableError as reason:
            raise NotCacheableError(f"its {node.op_type} node {node.name!r} {reason}") from None

    if target not in lowered or lowered[target].length > 1:
        raise NotCacheableError("its output is not the channel vector of a single time step")
    result = lowered[target]
    output = add_affine_layer(result, 1.0).layer
    if result.valid_start > 0:
        raise NotCacheableError("it is not causal: its output reads padding after the window's end")
    if result.valid_stop < 1:
        raise NotCacheableError(
            f"its output reads padding: its receptive field, with any pooling, is "
            f"{compute_receptive_field(output):,} samples and the window is {window:,}"
        )
    fuse_activations(output)
    return output


def _fuse_concat_reduce_sum(
    graph: onnx.GraphProto, traced: Mapping[str, np.ndarray]
) -> list[onnx.NodeProto]:
    """Rewrite Concat on a new axis followed by ReduceSum, common in skip connections, as Sum."""
    concats = {node.output[0]: node for node in graph.node if node.op_type == "Concat"}
    nodes = []
    for node in graph.node:
        if node.op_type == "ReduceSum" and len(node.input) == 2 and node.input[0] in concats:
            concat, shape = concats[node.input[0]], traced[node.input[0]].shape
            axis = concat.attribute[0].i
            reduced_axes = np.ravel(traced.get(node.input[1], ())) % len(shape)
            if reduced_axes.tolist() == [axis % len(shape)] and shape[axis] == len(concat.input):
                node = onnx.helper.make_node("Sum", concat.input, node.output, node.name)
        nodes.append(node)
    return nodes


def _filter_ancestor_nodes(graph: list[onnx.NodeProto], target: str) -> list[onnx.NodeProto]:
    required, nodes = {target}, []
    for node in reversed(graph):
        if not required.isdisjoint(node.output):
            required.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _assign_axis_roles(series: Series, batch: int, shape: tuple[int, ...]) -> Series:
    """Assign a role to each axis of the traced `shape`, in the axis order of `series`."""
    sizes = {BATCH: batch, CHANNEL: series.channels, TIME: series.length}
    axes = series.axes
    if CHANNEL not in axes and series.channels > 1:
        # Assign the channel role when a layer expands a single-channel series, which has none.
        axes = "".join(
            CHANNEL if role == UNIT and size > 1 else role
            for role, size in zip(axes, shape, strict=False)
        )
    roles = [role for role in axes if sizes.get(role, 1) > 1]
    if [sizes[role] for role in roles] != [size for size in shape if size != 1]:
        raise NotCacheableError(f"merges or splits axes: its output shape is {shape}")
    return replace(series, axes="".join(roles.pop(0) if size > 1 else UNIT for size in shape))
