import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import stream_tsc
from stream_tsc import InputError
from stream_tsc.models.neural.onnx_graph import OnnxGraph
from tests.support.cli import invoke_cli
from tests.support.models import make_model_spec
from tests.support.onnx_graphs import GraphBuilder, OnnxRuntimeOracle

WINDOWS = np.random.default_rng(1).normal(size=(7, 2, 16))


def make_classifier_graph(
    body=lambda builder: "x", head=lambda builder, x: x, batch="n", shape=(2, 16)
):
    builder = GraphBuilder()
    x = builder.add_node("Gather", builder.add_conv(body(builder), shape[0], 8, 3), -1, axis=2)
    return builder.to_model_proto(head(builder, builder.add_linear(x, 8, 3)), *shape, batch)


@pytest.fixture
def run_import(tmp_path):
    def import_graph(graph, classes="x,y,z", **save_options):
        if isinstance(graph, bytes):
            (tmp_path / "net.onnx").write_bytes(graph)
        else:
            onnx.save(graph, tmp_path / "net.onnx", **save_options)
        flags = ["--channels", "a, b", "--classes", classes, "--window", "0.32s", "--rate", 50]
        invoke_cli("import", tmp_path / "net.onnx", "-o", tmp_path / "net.stsc", *flags)
        return tmp_path / "net.stsc"

    return import_graph


@pytest.mark.parametrize("batch", ["n", 1, 5])
@pytest.mark.parametrize("final_operator", ["Identity", "Softmax", "LogSoftmax"])
@pytest.mark.parametrize(
    ("operator", "execution_mode"), [("Relu", "cached"), ("Sin", "on whole windows")]
)
def test_imported_model_matches_onnxruntime(
    run_import, operator, execution_mode, final_operator, batch
):
    graph = make_classifier_graph(
        lambda b: b.add_node(operator, "x"), lambda b, x: b.add_node(final_operator, x), batch
    )
    path = run_import(graph)
    model = stream_tsc.load(path)
    assert (model.kind, model.channels, model.window, model.hop) == ("onnx", ["a", "b"], 16, 2)
    expected = OnnxRuntimeOracle(graph, model).predict_proba(WINDOWS)
    np.testing.assert_allclose(model.predict_proba(WINDOWS), expected, atol=1e-5)
    assert json.loads(invoke_cli("inspect", path, "--json").stdout)["scorer"]["runs"].startswith(
        execution_mode
    )


def test_fixed_batch_size_becomes_dynamic_only_if_graph_supports_it():
    def get_fixed_batch_size(head):
        graph = make_classifier_graph(head=head, batch=1)
        return OnnxGraph(
            graph.SerializeToString(), make_model_spec(2, 3, 16, 2, None)
        ).fixed_batch_size

    assert get_fixed_batch_size(lambda builder, x: x) == 0
    assert get_fixed_batch_size(lambda builder, x: builder.add_node("Reshape", x, [1, -1])) == 1


def subtract_batch_mean(builder, x):
    return builder.add_node("Sub", x, builder.add_node("ReduceMean", x, [0]))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (
            make_classifier_graph(shape=(16, 2)),
            r"\(batch, 2, 16\), which is channels and then time",
        ),
        (make_classifier_graph(shape=(2, 32)), r"\(batch, 2, 16\)"),
        (make_classifier_graph(shape=(3, None)), r"\(batch, 2, 16\)"),
        (
            make_classifier_graph(head=lambda b, x: b.add_node("Unsqueeze", x, [2])),
            r"it gives \(1, 3, 1\)",
        ),
        (
            make_classifier_graph(head=lambda b, x: b.add_node("ReduceMax", x, [1])),
            "one float32 output",
        ),
        (make_classifier_graph(head=lambda b, x: b.add_node("Sigmoid", x)), "ends in a sigmoid"),
        (
            make_classifier_graph(
                head=lambda b, x: b.add_node("Flatten", b.add_node("Sigmoid", x))
            ),
            "ends in a sigmoid",
        ),
        (make_classifier_graph(head=subtract_batch_mean), "rest of the batch"),
        (
            make_classifier_graph(
                head=lambda b, x: b.add_node("Add", x, b.add_node("RandomNormalLike", x))
            ),
            "nondeterministic",
        ),
        (make_classifier_graph(head=lambda b, x: b.add_node("UnknownOperator", x)), "cannot load"),
        (b"not a graph", "not an ONNX graph"),
        (b"", "not an ONNX graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_import_rejects_unsupported_graph(run_import, tmp_path, graph, message):
    with pytest.raises(InputError, match=message):
        run_import(graph)
    assert not (tmp_path / "net.stsc").exists()


def test_import_rejects_class_count_mismatch(run_import):
    with pytest.raises(InputError, match=r"for 2 classes .* it gives \(1, 3\)"):
        run_import(make_classifier_graph(), classes="x,y")


def test_import_rejects_external_weights(run_import):
    with pytest.raises(InputError, match="references an external data file"):
        run_import(make_classifier_graph(), save_as_external_data=True, size_threshold=0)


def test_import_rejects_external_tensor_in_subgraph(run_import):
    tensor = TensorProto(name="hidden", data_type=TensorProto.FLOAT, dims=[3])
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")
    output = helper.make_tensor_value_info("constant", TensorProto.FLOAT, [3])
    constant = helper.make_node("Constant", [], ["constant"], value=tensor)
    branch = helper.make_graph([constant], "branch", [], [output])
    graph = make_classifier_graph(
        head=lambda b, x: b.add_node(
            "Add", x, b.add_node("If", True, then_branch=branch, else_branch=branch)
        )
    )
    with pytest.raises(InputError, match="external data file for 'hidden'"):
        run_import(graph.SerializeToString())


def test_import_accepts_graph_that_requires_positive_input(run_import):
    graph = make_classifier_graph(lambda builder: builder.add_node("Log", "x"))
    model = stream_tsc.load(run_import(graph))
    expected = OnnxRuntimeOracle(graph, model).predict_proba(np.abs(WINDOWS))
    np.testing.assert_allclose(model.predict_proba(np.abs(WINDOWS)), expected, atol=1e-5)


def test_reference_option_fits_drift_reference(tmp_path):
    onnx.save(make_classifier_graph(), tmp_path / "net.onnx")
    values = np.random.default_rng(0).normal(size=(2_000, 2))
    flags = ["--channels", "a,b", "--classes", "x,y,z", "--window", 16, "--rate", 50]
    flags += ["-o", tmp_path / "net.stsc", "--reference", tmp_path / "data.csv"]

    def write_csv(rows):
        np.savetxt(tmp_path / "data.csv", rows, delimiter=",", header="a,b", comments="")

    write_csv(values[:100])
    with pytest.raises(InputError, match="drift reference needs 24 windows"):
        invoke_cli("import", tmp_path / "net.onnx", *flags)
    write_csv(values)
    invoke_cli("import", tmp_path / "net.onnx", *flags)
    write_csv(values * [1, 100])
    result = invoke_cli("classify", tmp_path / "net.stsc", tmp_path / "data.csv", "--emit", "drift")
    alarm = json.loads(result.stdout.splitlines()[0])
    assert (alarm["kind"], alarm["channel"], alarm["state"]) == ("scale", "b", "raised")
