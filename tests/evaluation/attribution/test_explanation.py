from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from stream_tsc import InputError, WindowClassifier, explain
from stream_tsc.core.batches import WindowBatch
from stream_tsc.evaluation.attribution.baseline_windows import make_baseline_windows
from stream_tsc.evaluation.attribution.occlusion import occlude_segment
from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.drift.reference import fit_drift_reference
from tests.support.cli import invoke_cli
from tests.support.labeled_data import convert_table_to_recording, make_tone_fleet_table
from tests.support.models import make_random_model, make_random_windows
from tests.support.onnx_graphs import GraphBuilder, make_onnx_model
from tests.support.planted_signals import (
    BURST_CHANNEL,
    BURST_LENGTH,
    WINDOW,
    add_linear_head,
    add_mean_pooling,
    make_burst_detector,
    make_burst_windows,
)

BURST_STARTS = [6, 27, 48]


def assert_bursts_localized(model, method):
    explanations = explain(model, make_burst_windows(BURST_STARTS, seed=1))
    for start, explanation in zip(BURST_STARTS, explanations, strict=True):
        assert (explanation.method, explanation.label) == (method, model.classes[1])
        assert abs(explanation.strongest.start - start) <= BURST_LENGTH // 2
        assert (
            explanation.by_channel[BURST_CHANNEL]
            > 3 * np.abs(np.delete(explanation.by_channel, BURST_CHANNEL)).max()
        )
    return explanations


def compute_centered_logit(model, window, label):
    [logits] = model.scorer.compute_logits(WindowBatch.from_stack(window[None]))
    return logits[model.classes.index(label)] - logits.mean()


class CountingScorer:
    """A scorer wrapper with no specialized attribution method. Counts the windows it scores."""

    def __init__(self, scorer):
        self._scorer, self.window_count = scorer, 0

    def compute_logits(self, windows):
        self.window_count += len(windows)
        return self._scorer.compute_logits(windows)


@pytest.fixture(scope="module")
def minirocket_model():
    starts = [start for item in range(2, WINDOW - BURST_LENGTH - 2) for start in (None, item)]
    labels = [start is not None for start in starts]
    return WindowClassifier(features=1680).fit(make_burst_windows(starts), labels).model_


def test_minirocket_attribution_localizes_burst(minirocket_model):
    assert_bursts_localized(minirocket_model, "minirocket_shares")


def test_occlusion_localizes_burst_with_generic_scorer(minirocket_model):
    assert_bursts_localized(
        replace(minirocket_model, scorer=CountingScorer(minirocket_model.scorer)), "occlusion"
    )


def test_attribution_localizes_burst_with_drift_reference_baseline(minirocket_model, tmp_path):
    samples = np.hstack(make_burst_windows([None, 5, None, 30, None, 50] * 10)).T
    table = pl.DataFrame(samples, minirocket_model.channels).with_columns(label=pl.lit("any"))
    reference = fit_drift_reference(
        convert_table_to_recording(table, tmp_path), minirocket_model.spec
    )
    assert reference
    model = replace(minirocket_model, reference=reference)
    assert_bursts_localized(model, "minirocket_shares")
    assert_bursts_localized(replace(model, scorer=CountingScorer(model.scorer)), "occlusion")


@pytest.mark.parametrize("kind", ["noise", "quantized", "integers"])
def test_minirocket_attribution_sums_to_score_when_outputs_equal_biases(kind):
    model = make_random_model(channels=5, kind=kind)
    stack = make_random_windows(np.random.default_rng(0), kind, 3, 5, 32).to_stack()
    for window, explanation, label in zip(
        stack, explain(model, stack, model.classes), model.classes, strict=True
    ):
        score = compute_centered_logit(model, window, label)
        for attribution in explanation.by_time, explanation.by_channel:
            assert attribution.sum() + explanation.baseline == pytest.approx(score, abs=1e-5)


def test_baseline_windows_match_training_mean_and_std(tmp_path):
    recording = convert_table_to_recording(make_tone_fleet_table(), tmp_path)
    model = make_random_model(channels=2)
    model = replace(model, reference=fit_drift_reference(recording, model.spec))
    window = recording.samples.values[:32].T
    baselines, real = make_baseline_windows(model, window), recording.samples.values
    assert baselines.mean(axis=(0, 2)) == pytest.approx(real.mean(axis=0), abs=0.1)
    assert baselines.std(axis=(0, 2)) == pytest.approx(real.std(axis=0), rel=0.2)
    [explanation] = explain(model, window[None])
    assert explanation.by_time.sum() + explanation.baseline == pytest.approx(
        explanation.score, abs=1e-5
    )


def add_gated_head(builder, x):
    gate = builder.add_node("Sigmoid", builder.add_node("GlobalAveragePool", x))
    return add_linear_head(builder, add_mean_pooling(builder, builder.add_node("Mul", x, gate)))


def add_ensemble_head(builder, x):
    members = [
        builder.add_node(
            "Unsqueeze", add_linear_head(builder, add_mean_pooling(builder, x), gain), [1]
        )
        for gain in (10.0, 30.0)
    ]
    return builder.add_node(
        "ReduceMean", builder.add_node("Concat", *members, axis=1), [1], keepdims=0
    )


LINEAR_POOLING_HEADS = {
    "mean": lambda builder, x: add_linear_head(builder, add_mean_pooling(builder, x)),
    "global": lambda builder, x: add_linear_head(
        builder, builder.add_node("Flatten", builder.add_node("GlobalAveragePool", x))
    ),
    "max": lambda builder, x: add_linear_head(
        builder, builder.add_node("ReduceMax", x, [2], keepdims=0), 1.0
    ),
    "time first": lambda builder, x: add_linear_head(
        builder,
        builder.add_node(
            "ReduceMean", builder.add_node("Transpose", x, perm=[0, 2, 1]), [1], keepdims=0
        ),
    ),
    "scaled": lambda builder, x: builder.add_node(
        "Mul",
        builder.add_node("Sub", add_linear_head(builder, add_mean_pooling(builder, x)), [0.3, 0.1]),
        1.5,
    ),
    "softmax": lambda builder, x: builder.add_node(
        "Softmax", add_linear_head(builder, add_mean_pooling(builder, x))
    ),
    "gated": add_gated_head,
    "two members": add_ensemble_head,
}


@pytest.mark.parametrize(
    ("head_name", "options"),
    [
        *((name, {}) for name in LINEAR_POOLING_HEADS),
        ("mean", {"stride": 2}),
        ("mean", {"batch": 2}),
    ],
)
def test_activation_map_localizes_burst_and_sums_to_score(head_name, options):
    model = make_burst_detector(LINEAR_POOLING_HEADS[head_name], **options)
    for explanation in assert_bursts_localized(model, "class_activation_map"):
        assert explanation.by_time.sum() + explanation.baseline == pytest.approx(
            explanation.score, abs=1e-4
        )


UNSUPPORTED_HEADS = {
    "does not end in pooling": lambda builder, x: add_linear_head(
        builder, builder.add_node("Flatten", x), 0.3, 6 * WINDOW
    ),
    "does not sum": lambda builder, x: add_linear_head(
        builder, builder.add_node("Tanh", add_mean_pooling(builder, x))
    ),
}


@pytest.mark.parametrize("reason", UNSUPPORTED_HEADS)
def test_unsupported_network_falls_back_to_occlusion_with_reason(reason):
    for explanation in assert_bursts_localized(
        make_burst_detector(UNSUPPORTED_HEADS[reason]), "occlusion"
    ):
        assert reason in explanation.fallback


def test_partial_window_pooling_falls_back_to_occlusion():
    model = make_burst_detector(
        lambda builder, x: add_linear_head(
            builder, add_mean_pooling(builder, builder.add_node("Slice", x, [-16], [WINDOW], [2]))
        )
    )
    [explanation] = explain(model, make_burst_windows([52]))
    assert explanation.method == "occlusion"
    assert abs(explanation.strongest.start - 52) <= BURST_LENGTH // 2


def test_occlude_segment_creates_no_discontinuity():
    model, background = (
        make_burst_detector(LINEAR_POOLING_HEADS["mean"]),
        make_burst_windows([None])[0] + np.linspace(0, 9, WINDOW, dtype="f"),
    )
    for start, end in (0, 16), (20, 36), (48, 64), (30, 34):
        occluded = occlude_segment(background, start, end)
        assert not np.array_equal(occluded, background)
        assert model.predict_proba(occluded[None]) == pytest.approx(
            model.predict_proba(background[None])
        )


def test_occlusion_evaluation_count_is_bounded_for_large_windows():
    channels, window, builder = 200, 256, GraphBuilder()
    pooled = builder.add_node("ReduceMax", "x", [2], keepdims=0)
    logits = builder.add_node("MatMul", pooled, np.outer(np.arange(channels) == 137, [0.0, 1.0]))
    model = make_onnx_model(
        builder.to_model_proto(logits, channels, window), channels, window, classes=2
    )
    model = replace(model, scorer=CountingScorer(model.scorer))
    stack = np.zeros((1, channels, window))
    stack[0, 137, 100] = 5
    [explanation] = explain(model, stack)
    assert (explanation.by_channel.argmax(), np.count_nonzero(explanation.by_channel)) == (137, 1)
    assert 100 in range(window)[explanation.strongest]
    assert model.scorer.window_count < channels


def test_explain_rejects_invalid_arguments(minirocket_model):
    stack = make_burst_windows([None])
    for arguments, message in [
        ((stack[0],), "shape"),
        ((stack, "maybe"), "no class 'maybe'"),
        ((stack, minirocket_model.classes), "2 labels for 1"),
    ]:
        with pytest.raises(InputError, match=message):
            explain(minirocket_model, *arguments)
    assert explain(minirocket_model, stack[:0]) == []


def test_terminal_output_shows_method_and_escapes_names(tmp_path):
    model, name = make_burst_detector(LINEAR_POOLING_HEADS["mean"]), "[/bold]\x1b[2J"
    named = replace(model, spec=ModelSpec(("a", name, "c"), ("no", name), 64, 4, 50))
    named.save(tmp_path / "model.stsc")
    table = pl.DataFrame(make_burst_windows([40])[0].T, named.channels).with_columns(
        device=pl.lit(name)
    )
    table.write_parquet(tmp_path / "data.parquet")
    text = invoke_cli("explain", tmp_path / "model.stsc", tmp_path / "data.parquet").stdout
    assert "Method: class activation map" in text
    assert "\x1b[2J" not in text
    assert text.split("Channels")[1].split()[0] == repr(name)
    start = float(text.split("Strongest segment: ")[1].split()[0])
    assert start == pytest.approx((40 - 63) / 50, abs=0.03)
