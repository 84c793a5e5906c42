"""Tests of the cached engine and of lowering, against onnxruntime on whole windows."""

import numpy as np
import pytest
from onnx import TensorProto

from stream_tsc import Stream
from stream_tsc.models.neural.causal import layers, plan
from stream_tsc.models.neural.lowering import graph_lowering
from tests.support.fleets import SAMPLE_PERIOD, START_TIME, assert_stream_matches_batch
from tests.support.onnx_graphs import (
    ACTIVATIONS,
    SLICE_END,
    GraphBuilder,
    OnnxRuntimeOracle,
    make_onnx_model,
    make_random_causal_graph,
)


def add_last_step_head(builder, x, width):
    return builder.to_model_proto(
        builder.add_linear(builder.add_node("Gather", x, -1, axis=2), width, 3), 3, 32
    )


def assert_matches_onnxruntime(graph, expected_summary):
    model = make_onnx_model(graph)
    assert expected_summary in model.scorer.get_summary()["runs"]
    assert_stream_matches_batch(
        OnnxRuntimeOracle(graph, model), model, np.random.default_rng(0), hops=(1, 4)
    )


@pytest.mark.parametrize("seed", range(60))
def test_cached_engine_matches_onnxruntime_on_random_graphs(seed):
    rng = np.random.default_rng(seed)
    channels, window = int(rng.choice([1, 3, 6, 20])), int(rng.choice([4, 16, 33, 64]))
    graph = make_random_causal_graph(channels, window, 4, seed)
    model = make_onnx_model(graph, channels, window, classes=4)
    assert model.scorer.get_summary()["runs"].startswith("cached")
    hops = (1, 2, 3, 16, int(rng.integers(2, window + 9)))
    assert_stream_matches_batch(OnnxRuntimeOracle(graph, model), model, rng, hops)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_matches_onnxruntime_over_wide_input_range(name):
    builder = GraphBuilder()
    x = builder.add_activation(builder.add_node("Mul", "x", [[0.1], [3.0], [50.0]]), 3, name)
    assert_matches_onnxruntime(
        add_last_step_head(builder, builder.add_node("Div", x, [[0.1], [3.0], [50.0]]), 3), "cached"
    )


def test_split_gate_and_concat_are_cached():
    builder = GraphBuilder()
    value, gate = builder.add_node(
        "Split", builder.add_conv("x", 3, 16, 3), outputs=2, axis=1, num_outputs=2
    )
    x = builder.add_node("Mul", builder.add_node("Tanh", value), builder.add_node("Sigmoid", gate))
    smoothed = builder.add_node("AveragePool", x, kernel_shape=[4], pads=[3, 0])
    assert_matches_onnxruntime(
        add_last_step_head(builder, builder.add_node("Concat", x, smoothed, axis=1), 16), "cached"
    )


def test_global_pooling_after_unpadded_convolution_is_cached():
    builder = GraphBuilder()
    x = builder.add_node("Relu", builder.add_conv("x", 3, 8, 5, 2, padding="none"))
    x = builder.add_linear(builder.add_node("ReduceMean", x, [2], keepdims=0), 8, 3)
    assert_matches_onnxruntime(builder.to_model_proto(x, 3, 32), "receptive field of 32 samples")


def test_2d_convolution_along_time_is_cached():
    builder = GraphBuilder()
    x = builder.add_node(
        "Conv",
        builder.add_node("Unsqueeze", "x", [2]),
        builder.make_weights(8, 3, 1, 3),
        pads=[0, 2, 0, 0],
    )
    assert_matches_onnxruntime(
        add_last_step_head(builder, builder.add_node("Squeeze", x, [2]), 8), "cached"
    )


def add_bfloat16_round_trip(builder):
    """Add a tensor that cannot be traced, because NumPy has no bfloat16 dtype."""
    rounded = builder.add_node("Cast", "x", to=TensorProto.BFLOAT16)
    return builder.add_conv(builder.add_node("Cast", rounded, to=TensorProto.FLOAT), 3, 8, 3)


def add_window_mean(builder, x):
    return builder.add_node("ReduceMean", x, [2])


@pytest.mark.parametrize(
    ("add_body", "reason"),
    [
        (lambda b: b.add_conv("x", 3, 8, 3, 16), "is 33 samples and the window is 32"),
        (lambda b: add_window_mean(b, b.add_conv("x", 3, 8, 3)), "is 34 samples"),
        (lambda b: b.add_conv("x", 3, 8, 3, padding="same"), "not causal"),
        (lambda b: b.add_conv("x", 3, 8, 3, strides=[2]), "has a stride"),
        (lambda b: b.add_node("Sin", b.add_conv("x", 3, 8, 3)), "no Sin operator"),
        (add_bfloat16_round_trip, "could not be traced"),
        (
            lambda b: b.add_conv(b.add_node("Add", "x", b.make_weights(1, 32)), 3, 8, 3),
            "varies along",
        ),
        (
            lambda b: b.add_conv(b.add_node("Sub", "x", add_window_mean(b, "x")), 3, 8, 3),
            "different shapes",
        ),
        (
            lambda b: b.add_conv(b.add_node("Slice", "x", [-1], [-SLICE_END], [2], [-1]), 3, 8, 3),
            "contiguous time range",
        ),
        (
            lambda b: b.add_conv(
                b.add_node("Reshape", b.add_node("Flatten", "x"), [0, 3, 32]), 3, 8, 3
            ),
            "merges or splits axes",
        ),
    ],
)
def test_uncacheable_graph_falls_back_to_onnxruntime_with_reason(add_body, reason):
    builder = GraphBuilder()
    assert_matches_onnxruntime(add_last_step_head(builder, add_body(builder), 8), reason)


def test_receptive_field_equal_to_window_is_cached():
    builder = GraphBuilder()
    assert_matches_onnxruntime(
        add_last_step_head(builder, builder.add_conv("x", 3, 8, 2, 31), 8), "cached"
    )


def test_incorrect_lowering_rule_disables_caching(monkeypatch):
    monkeypatch.setitem(graph_lowering.RULES, "Tanh", graph_lowering.RULES["Sigmoid"])
    builder = GraphBuilder()
    assert_matches_onnxruntime(
        add_last_step_head(builder, builder.add_node("Tanh", builder.add_conv("x", 3, 8, 3)), 8),
        "differed",
    )


def test_overflowing_window_is_counted_and_emits_no_prediction():
    builder = GraphBuilder()
    stream = Stream(
        make_onnx_model(add_last_step_head(builder, builder.add_node("Mul", "x", "x"), 3)), hop=1
    )
    values = np.ones((40, 3))
    values[35] = 1e30
    predictions = stream.push(["d"] * 40, START_TIME + np.arange(40) * SAMPLE_PERIOD, values)
    assert predictions.row.tolist() == [31, 32, 33, 34, 36, 37, 38, 39]
    assert stream.timing_counts["overflow"] == 1


@pytest.mark.parametrize(("hop", "expected"), [(1, 10), (16, 47), (128, 332)])
def test_execution_plan_contains_only_steps_required_by_hop(hop, expected):
    builder, x = GraphBuilder(), "x"
    for index in range(10):
        x = builder.add_node("Relu", builder.add_conv(x, 3, 3, 3, 2 ** (index // 2)))
    graph = builder.to_model_proto(builder.add_node("Gather", x, -1, axis=2), 3, 128)
    table = plan.build_execution_plan(
        make_onnx_model(graph, window=128).scorer.output_layer, hop
    ).layers
    assert table[table[:, plan.KIND] == layers.DENSE, plan.STEPS].sum() == expected
