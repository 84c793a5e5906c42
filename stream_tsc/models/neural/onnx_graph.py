"""Validation and execution, in onnxruntime, of an ONNX graph that classifies whole windows."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message

from stream_tsc.core.batches import Float32Array, WindowBatch
from stream_tsc.errors import InputError
from stream_tsc.models.base import split_windows
from stream_tsc.models.spec import ModelSpec

# Input values per onnxruntime call. The limit keeps activations close to the CPU cache size.
MAX_BATCH_VALUES = 1 << 14
PROBE_WINDOW_COUNT = 4


class OnnxGraph:
    """A validated ONNX graph that maps (batch, channels, window) to (batch, classes).

    Raises InputError if `content` is not such a graph for the shapes in `spec`.
    """

    def __init__(self, content: bytes, spec: ModelSpec) -> None:
        self.proto = _parse_model_proto(content)
        self._shape = (len(spec.channels), spec.window)
        graph_input = _get_single_input(self.proto.graph, self._shape)
        self.input_name = graph_input.name
        self.producers = {name: node for node in self.proto.graph.node for name in node.output}
        dimensions = graph_input.type.tensor_type.shape.dim
        self.fixed_batch_size = max(dimensions[0].dim_value, 0) if dimensions else 0
        self._trace_batch_size = self.fixed_batch_size or 1
        self._session = _create_session(self.proto)
        self.output_name = self._select_output(len(spec.classes))

        probes = self.make_probe_windows(PROBE_WINDOW_COUNT)
        unbatched = np.concatenate(list(map(self.run_inference, split_windows(probes, 1))))
        if not np.isfinite(unbatched).all():
            raise InputError("the graph outputs NaN or infinity for inputs between 0.1 and 2")
        self._try_dynamic_batch_size(probes, unbatched)
        if not _is_close(self.run_inference(probes), unbatched):
            raise InputError(
                "the graph's output for a window is nondeterministic or depends on the rest of "
                "the batch; export the network in evaluation mode"
            )
        self.outputs_probabilities = bool((unbatched >= 0).all()) and _is_close(
            unbatched.sum(axis=1), 1
        )

    def make_probe_windows(self, count: int) -> WindowBatch:
        """Return `count` random windows. Values are positive, as a graph may take logarithms."""
        stack = np.random.default_rng(0).uniform(0.1, 2, (count, *self._shape))
        return WindowBatch.from_stack(stack)

    def run_inference(self, windows: WindowBatch) -> Float32Array:
        batch_size = self.fixed_batch_size or max(1, MAX_BATCH_VALUES // int(np.prod(self._shape)))
        outputs = []
        for batch in map(WindowBatch.to_stack, split_windows(windows, batch_size)):
            padded = (
                np.resize(batch, (batch_size, *self._shape)) if self.fixed_batch_size else batch
            )
            [output] = self._run_session(self._session, [self.output_name], padded)
            outputs.append(output[: len(batch)])
        return np.concatenate(outputs)

    def trace_tensors(self) -> dict[str, np.ndarray]:
        """Run the graph once and return the value of every tensor, by name."""
        traced_model = deepcopy(self.proto)
        graph = traced_model.graph
        del graph.output[:]
        names = [name for node in graph.node for name in node.output if name]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        batch = self.make_probe_windows(self._trace_batch_size).to_stack()
        values = self._run_session(_create_session(traced_model, optimize=False), names, batch)
        initializers = {
            tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer
        }
        return initializers | dict(zip(names, values, strict=True)) | {self.input_name: batch}

    def find_upstream_tensors(
        self, names: Sequence[str], stop_at: Collection[str] = ()
    ) -> set[str]:
        """Return `names` and their ancestors. The traversal does not continue past `stop_at`."""
        visited, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) and name not in visited:
                visited.add(name)
                if name in self.producers and name not in stop_at:
                    pending += self.producers[name].input
        return visited

    def extract_subgraph(
        self, outputs: Sequence[str], extra_inputs: Sequence[str] = ()
    ) -> Callable[[Mapping[str, Float32Array]], list[Float32Array]]:
        """Return a function that computes the intermediate tensors `outputs`.

        The function takes a mapping with the graph input and each tensor in `extra_inputs`. Every
        input and output has one row per window.
        """
        required = self.find_upstream_tensors(outputs, extra_inputs).difference(extra_inputs)
        subgraph = deepcopy(self.proto)
        graph = subgraph.graph
        del graph.output[:], graph.node[:], graph.value_info[:]
        graph.node.extend(
            node for node in self.proto.graph.node if required.intersection(node.output)
        )
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        graph.input.extend(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            for name in extra_inputs
        )
        session, batch_size = _create_session(subgraph), self._trace_batch_size

        def run_subgraph(inputs: Mapping[str, Float32Array]) -> list[Float32Array]:
            count, batches = len(inputs[self.input_name]), []
            for start in range(0, count, batch_size):
                rows = np.arange(start, start + batch_size) % count
                batch = {name: value[rows] for name, value in inputs.items()}
                batches.append(
                    self._run_session(session, list(outputs), batch.pop(self.input_name), batch)
                )
            return [np.concatenate(parts)[:count] for parts in zip(*batches, strict=True)]

        return run_subgraph

    def _run_session(
        self,
        session: onnxruntime.InferenceSession,
        outputs: list[str],
        batch: Float32Array,
        extra_inputs: Mapping[str, Float32Array] | None = None,
    ) -> list[Any]:
        try:
            return session.run(outputs, {self.input_name: batch, **(extra_inputs or {})})
        except Exception as error:
            raise InputError(f"the graph fails on input of shape {batch.shape}: {error}") from error

    def _select_output(self, class_count: int) -> str:
        names = [output.name for output in self.proto.graph.output]
        batch = self.make_probe_windows(self._trace_batch_size).to_stack()
        values = self._run_session(self._session, names, batch)
        matching = [
            name
            for name, value in zip(names, values, strict=True)
            if np.shape(value) == (self._trace_batch_size, class_count)
            and value.dtype == np.float32
        ]
        if len(matching) != 1:
            shapes = ", ".join(str(np.shape(value)) for value in values)
            raise InputError(
                f"for {class_count} classes the graph needs one float32 output of shape "
                f"(batch, {class_count}); for a batch of {self._trace_batch_size} it gives {shapes}"
            )
        return matching[0]

    def _try_dynamic_batch_size(self, probes: WindowBatch, expected: Float32Array) -> None:
        """Make a fixed batch size dynamic, if the graph still outputs `expected` for `probes`.

        Exporters fix the batch size by default, although most graphs work with any size.
        """
        if not self.fixed_batch_size:
            return
        dynamic = deepcopy(self.proto)
        del dynamic.graph.value_info[:]
        for value in (*dynamic.graph.input, *dynamic.graph.output):
            if value.name in (self.input_name, self.output_name):
                for dimension in value.type.tensor_type.shape.dim[:1]:
                    dimension.dim_param = "batch"
        try:
            session = _create_session(dynamic)
            sizes = (1, 3, PROBE_WINDOW_COUNT)
            outputs = [
                self._run_session(session, [self.output_name], probes[:n].to_stack())[0]
                for n in sizes
            ]
        except InputError:
            return
        if all(
            output.shape == expected[:size].shape and _is_close(output, expected[:size])
            for size, output in zip(sizes, outputs, strict=True)
        ):
            self._session, self.fixed_batch_size = session, 0


def _is_close(actual: Any, expected: Any) -> bool:
    return np.allclose(actual, expected, rtol=1e-4, atol=1e-4)


def _parse_model_proto(content: bytes) -> onnx.ModelProto:
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.graph.node:
        raise InputError("the file is not an ONNX graph")
    for message in _iter_nested_messages(proto):
        if (
            isinstance(message, onnx.TensorProto)
            and (message.data_location or message.external_data)
        ) or (isinstance(message, onnx.NodeProto) and message.op_type == "EPContext"):
            raise InputError(
                f"the graph references an external data file for {message.name!r}; save it as one "
                "file, for example with torch.onnx.export(..., external_data=False)"
            )
    return proto


def _iter_nested_messages(message: Message) -> Iterator[Message]:
    """Yield `message` and its descendants. Attributes, subgraphs and functions can hold tensors."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _iter_nested_messages(child)


def _get_single_input(graph: onnx.GraphProto, shape: tuple[int, int]) -> onnx.ValueInfoProto:
    initializers = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in initializers]
    requirement = f"the graph needs one float32 input of shape (batch, {shape[0]}, {shape[1]})"
    if len(inputs) != 1:
        raise InputError(f"{requirement}, but has {len(inputs)} inputs")
    tensor = inputs[0].type.tensor_type
    sizes = [max(dimension.dim_value, 0) for dimension in tensor.shape.dim] or [0, 0, 0]
    if (
        tensor.elem_type != onnx.TensorProto.FLOAT
        or len(sizes) != 3
        or sizes[0] > MAX_BATCH_VALUES
        or any(size not in (0, expected) for size, expected in zip(sizes[1:], shape, strict=True))
    ):
        actual = onnx.helper.printable_type(inputs[0].type)
        raise InputError(f"{requirement}, which is channels and then time, but takes {actual}")
    return inputs[0]


def _create_session(proto: onnx.ModelProto, optimize: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # parallelism comes from worker processes
    options.log_severity_level = 4  # errors are raised as exceptions, so suppress the log
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(
            proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # onnxruntime's errors share no base class
        raise InputError(f"onnxruntime cannot load the graph: {error}") from error
