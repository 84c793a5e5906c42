"""Builders for ONNX test graphs, in the forms that exporters emit."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax

from stream_tsc.models.model import Model
from stream_tsc.models.neural.scorer import NetworkScorer
from tests.support.models import make_model_spec

ACTIVATIONS = [
    *("Relu", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Erf"),
    *("HardSigmoid", "HardSwish", "Gelu", "Mish", "PRelu", "Clip", "TanhGelu", "Silu"),
]
SLICE_END = 2**62


class GraphBuilder:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.initializers = [], []

    def add_node(self, operator, *inputs, outputs=1, **attributes):
        """Append a node and return its output names. Non-string `inputs` become initializers."""
        names = [
            value if isinstance(value, str) else self.add_initializer(value) for value in inputs
        ]
        output_names = [f"{operator}{len(self.nodes)}.{index}" for index in range(outputs)]
        self.nodes.append(
            helper.make_node(operator, names, output_names, output_names[0], **attributes)
        )
        return output_names[0] if outputs == 1 else output_names

    def add_initializer(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.initializers.append(numpy_helper.from_array(array, f"stored{len(self.initializers)}"))
        return self.initializers[-1].name

    def make_weights(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def add_conv(
        self, x, inputs, outputs, taps, dilation=1, padding="attribute", group=1, **attributes
    ):
        span = (taps - 1) * dilation
        if padding == "pad":
            x = self.add_node(
                "Pad", x, [0, 0, span, 0, 0, 0], mode=self.rng.choice(["constant", "edge"])
            )
        pads = {
            "attribute": [span, 0],
            "slice": [span, span],
            "same": [span // 2, span - span // 2],
        }
        weights, bias = (
            self.make_weights(outputs, inputs // group, taps),
            self.make_weights(outputs) / 4,
        )
        x = self.add_node(
            "Conv",
            x,
            weights,
            bias,
            dilations=[dilation],
            pads=pads.get(padding, [0, 0]),
            group=group,
            **attributes,
        )
        return self.add_node("Slice", x, [0], [-span], [2]) if padding == "slice" and span else x

    def add_activation(self, x, channels, name):
        match name:
            case "PRelu":
                return self.add_node(name, x, self.make_weights(channels, 1))
            case "Clip":
                return self.add_node(name, x, -0.5, 1.0)
            case "TanhGelu":
                return self.add_node("Gelu", x, approximate="tanh")
            case "Silu":
                return self.add_node("Mul", x, self.add_node("Sigmoid", x))
        return self.add_node(name, x)

    def add_batch_norm(self, x, channels):
        return self.add_node("BatchNormalization", x, *self.rng.uniform(0.5, 1.5, (4, channels)))

    def add_linear(self, x, inputs, outputs):
        if self.rng.random() < 0.5:
            return self.add_node(
                "Gemm", x, self.make_weights(outputs, inputs), self.make_weights(outputs), transB=1
            )
        return self.add_node(
            "Add",
            self.add_node("MatMul", x, self.make_weights(outputs, inputs).T),
            self.make_weights(outputs),
        )

    def to_model_proto(self, output, channels, window, batch="n"):
        source = helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, channels, window])
        target = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "test", [source], [target], self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def make_random_causal_graph(channels, window, classes, seed):
    builder = GraphBuilder(seed)
    rng, choose = builder.rng, builder.rng.choice
    x, width, max_lookback = "x", channels, window - 1
    if rng.random() < 0.5:
        x = builder.add_node(
            "Div", builder.add_node("Sub", x, builder.make_weights(1, width, 1)), 2.0
        )
    for _ in range(rng.integers(1, 5)):
        taps = int(rng.integers(1, min(max_lookback, 4) + 2))
        dilation = int(rng.integers(1, max(max_lookback // max(2 * taps - 2, 1), 1) + 1))
        max_lookback -= (taps - 1) * dilation
        next_width = int(choose([width, width, 1, 8, 24, 64, 70]))
        group = int(choose([g for g in (1, 2, width) if width % g == next_width % g == 0]))
        y = builder.add_conv(
            x, width, next_width, taps, dilation, choose(["attribute", "pad", "slice"]), group
        )
        if rng.random() < 0.4:
            y = builder.add_batch_norm(y, next_width)
        y = builder.add_activation(y, next_width, choose(ACTIVATIONS))
        if rng.random() < 0.7:
            y = builder.add_node(
                "Add", y, x if next_width == width else builder.add_conv(x, width, next_width, 1)
            )
        x, width = y, next_width

    span = int(rng.integers(1, min(max_lookback, 8) + 2))
    tail = builder.add_node("Slice", x, [-span], [SLICE_END], [2])
    x = [
        lambda: builder.add_node("Gather", x, -1, axis=2),
        lambda: builder.add_node(
            "Gather", builder.add_node("Transpose", x, perm=[0, 2, 1]), window - 1, axis=1
        ),
        lambda: builder.add_node("ReduceMean", tail, [-1], keepdims=0),
        lambda: builder.add_node("Squeeze", builder.add_node("ReduceMax", tail, [2]), [2]),
        lambda: builder.add_node("Flatten", builder.add_node("GlobalAveragePool", tail)),
        lambda: builder.add_node(
            "Reshape", builder.add_node("MaxPool", tail, kernel_shape=[span]), [0, -1]
        ),
    ][rng.integers(6)]()
    x = builder.add_linear(x, width, classes)
    if rng.random() < 0.4:
        x = builder.add_node(choose(["Softmax", "LogSoftmax"]), x)
    return builder.to_model_proto(x, channels, window, batch=["n", 1, 2][rng.integers(3)])


def make_onnx_model(graph, channels=3, window=32, hop=4, rate=50.0, classes=3):
    spec = make_model_spec(channels, classes, window, hop, rate)
    return Model(spec, NetworkScorer("onnx", spec, graph.SerializeToString()))


def make_random_causal_model(channels=3, window=32, hop=4, rate=50.0, classes=3, seed=0, kind=None):
    graph = make_random_causal_graph(channels, window, classes, seed)
    model = make_onnx_model(graph, channels, window, hop, rate, classes)
    assert model.scorer.output_layer, model.scorer.get_summary()
    return model


def make_random_whole_window_model(
    channels=3, window=32, hop=4, rate=50.0, classes=3, seed=0, kind=None
):
    builder = GraphBuilder(seed)
    x = builder.add_node("Relu", builder.add_conv("x", channels, 8, 5, padding="same"))
    x = builder.add_linear(builder.add_node("ReduceMax", x, [2], keepdims=0), 8, classes)
    return make_onnx_model(
        builder.to_model_proto(x, channels, window), channels, window, hop, rate, classes
    )


class OnnxRuntimeOracle:
    """A reference implementation of `Model.predict_proba` that uses only onnxruntime."""

    def __init__(self, graph: onnx.ModelProto, model):
        self.window, self.channels = model.window, model.channels
        self.session = onnxruntime.InferenceSession(graph.SerializeToString())
        self.is_distribution = graph.graph.node[-1].op_type == "Softmax"

    def predict_proba(self, stack):
        source = self.session.get_inputs()[0]
        size = source.shape[0] if isinstance(source.shape[0], int) else len(stack)
        padded = np.resize(stack, (len(stack) + -len(stack) % size, *stack.shape[1:]))
        batches = padded.astype(np.float32).reshape(-1, size, *stack.shape[1:])
        outputs = np.concatenate([self.session.run(None, {source.name: b})[0] for b in batches])
        return (outputs if self.is_distribution else softmax(outputs, axis=1))[: len(stack)]
