"""Noise with a burst at a known time and channel, and networks that detect the burst."""

import numpy as np

from tests.support.onnx_graphs import GraphBuilder, make_onnx_model

CHANNELS, WINDOW, BURST_LENGTH = 3, 64, 8
BURST_CHANNEL = 1
CHANNEL_MEANS = np.array(
    [5.0, -3.0, 0.0]
)  # non-zero, so that zero-filled occlusion would be detected


def make_burst_windows(starts, seed=0):
    """Return one window per burst offset in `starts`. None gives a window without a burst."""
    stack = np.random.default_rng(seed).normal(0, 0.1, (len(starts), CHANNELS, WINDOW))
    for window, start in zip(stack, starts, strict=True):
        if start is not None:
            window[BURST_CHANNEL, start : start + BURST_LENGTH] += 2 * np.sin(
                np.arange(BURST_LENGTH) * np.pi / 2 + 1
            )
    return (stack + CHANNEL_MEANS[:, None]).astype(np.float32)


def make_burst_detector(add_head, stride=1, batch="n"):
    """Build a model that predicts class1 for high second differences. `add_head` adds logits."""
    builder = GraphBuilder()
    filters = np.einsum("s,oi,t->soit", [1, -1], np.eye(CHANNELS), [1, -2, 1]).reshape(
        -1, CHANNELS, 3
    )
    x = builder.add_node("Pad", "x", [0, 0, 1, 0, 0, 1], mode="edge")
    x = builder.add_node("Conv", x, filters, np.full(len(filters), -1.0), strides=[stride])
    logits = add_head(builder, builder.add_node("Relu", x))
    return make_onnx_model(
        builder.to_model_proto(logits, CHANNELS, WINDOW, batch), CHANNELS, WINDOW, classes=2
    )


def add_linear_head(builder, pooled, gain=20.0, features=2 * CHANNELS):
    weights = np.outer(np.ones(features), [-0.25, 1]) * gain
    return builder.add_node("Gemm", pooled, weights, [1.0, -0.5])


def add_mean_pooling(builder, x):
    return builder.add_node("ReduceMean", x, [2], keepdims=0)
