"""`Stream`, and the conformance suite: for every model kind, streamed results equal batch ones."""

import numpy as np
import pytest

import stream_tsc
from stream_tsc import InputError, Stream
from stream_tsc.models.registry import TRAINABLE_KINDS
from tests.support import baseline_models, networks, pooling_models, rocket_models
from tests.support.fleets import (
    SAMPLE_PERIOD,
    START_TIME,
    assert_predictions_close,
    make_random_fleet,
    make_regular_samples,
    predict_in_batch,
    predict_in_stream,
)
from tests.support.models import make_random_model, make_signal
from tests.support.onnx_graphs import make_random_causal_model, make_random_whole_window_model

# Each kind's model factory, and the tolerance between streamed and batch probabilities. A slow kind
# has a third item, its maximum number of random cases, and is tested on less data.
CONFORMANCE_CASES = {
    "minirocket": (make_random_model, 0),
    "cached network": (make_random_causal_model, 0),
    "whole-window network": (make_random_whole_window_model, 1e-5),
    **baseline_models.CONFORMANCE_CASES,
    **networks.CONFORMANCE_CASES,
    **pooling_models.CONFORMANCE_CASES,
    **rocket_models.CONFORMANCE_CASES,
}
SIGNAL_KINDS = ("noise", "quantized", "flat")


def is_slow(kind):
    return len(CONFORMANCE_CASES[kind]) > 2


def list_random_cases(max_count):
    """Return (kind, case index) pairs."""
    return [
        (kind, index)
        for kind, entry in CONFORMANCE_CASES.items()
        for index in range(min([max_count, *entry[2:]]))
    ]


@pytest.fixture(params=CONFORMANCE_CASES)
def kind(request):
    return request.param


@pytest.fixture
def make_model(kind):
    return CONFORMANCE_CASES[kind][0]


@pytest.fixture
def tolerance(kind):
    return CONFORMANCE_CASES[kind][1]


def test_conformance_suite_covers_all_trainable_kinds():
    assert set(TRAINABLE_KINDS) <= CONFORMANCE_CASES.keys()


@pytest.mark.parametrize(("kind", "case"), list_random_cases(24))
def test_stream_equals_batch(kind, make_model, tolerance, case):
    seed, signal_kind = case % 8, SIGNAL_KINDS[case % 3]
    rng = np.random.default_rng(seed)
    window = int(rng.choice([9, 17] if is_slow(kind) else [9, 17, 32, 50, 128]))
    channel_count, class_count = int(rng.choice([1, 2, 6, 13])), int(rng.integers(2, 8))
    model = make_model(channel_count, window, classes=class_count, seed=seed, kind=signal_kind)
    device_count = 3 if is_slow(kind) else int(rng.integers(3, 40))
    runs, columns = make_random_fleet(rng, model, signal_kind, device_count)
    for hop in (1, 3, 16, int(rng.integers(2, window)), window, window + 7):
        split_indices = np.sort(rng.integers(0, len(columns[0]), rng.choice([0, 5, 200])))
        actual = predict_in_stream(Stream(model, hop), columns, split_indices)
        assert actual
        assert_predictions_close(actual, predict_in_batch(model, runs, hop), tolerance)


def test_long_stream_accumulates_no_numerical_error(kind, make_model, tolerance):
    model = make_model() if is_slow(kind) else make_model(channels=6, window=32)
    row_count = 1_000 if is_slow(kind) else 200_000
    values = make_signal(np.random.default_rng(0), "noise", row_count, len(model.channels))
    time = START_TIME + np.arange(row_count) * SAMPLE_PERIOD
    out = Stream(model, hop=8).push(["d"] * row_count, time, values)
    assert len(out) == (row_count - 32) // 8 + 1
    np.testing.assert_array_equal(out.time, time[out.row])
    expected = model.predict_proba([values[-32:].T])
    np.testing.assert_allclose(out.probabilities[-1:], expected, rtol=0, atol=tolerance)


def test_model_predictions_are_identical_after_save_and_load(make_model, tmp_path):
    model = make_model()
    model.save(tmp_path / "model.stsc")
    loaded = stream_tsc.load(tmp_path / "model.stsc")
    windows = np.random.default_rng(0).normal(size=(5, 3, 32))
    assert (loaded.id, loaded.kind, loaded.spec) == (model.id, model.kind, model.spec)
    np.testing.assert_array_equal(loaded.predict_proba(windows), model.predict_proba(windows))


def test_probabilities_vary_and_sum_to_one(make_model):
    probabilities = make_model().predict_proba(np.random.default_rng(0).normal(size=(50, 3, 32)))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    assert probabilities.std(axis=0).max() > 0.01


def test_extreme_value_does_not_affect_windows_that_exclude_it(make_model, tolerance):
    model = make_model()
    values = make_signal(np.random.default_rng(0), "noise", 200, 3)
    values[50], values[51] = 3e38, -3e38
    time = START_TIME + np.arange(200) * SAMPLE_PERIOD
    out = Stream(model, hop=4).push(["d"] * 200, time, values)
    assert np.isfinite(out.probabilities).all()
    is_later = out.row >= 52 + 31
    expected = model.predict_proba([values[row - 31 : row + 1].T for row in out.row[is_later]])
    np.testing.assert_allclose(out.probabilities[is_later], expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("hop", [1, 16])
def test_state_per_device_is_at_most_64_kb(make_model, hop):
    assert Stream(make_model(6, 128, classes=12), hop).bytes_per_device <= 64_000


@pytest.mark.parametrize(("kind", "seed"), list_random_cases(3))
def test_reused_device_index_retains_no_state_after_forget(kind, make_model, tolerance, seed):
    rng, model = np.random.default_rng(seed), make_model(seed=seed)
    stream = Stream(model, hop=3)
    for device_count in (2, 3, 1) if is_slow(kind) else (5, 9, 3):
        runs, columns = make_random_fleet(rng, model, "noise", device_count)
        actual = predict_in_stream(stream, columns, [100, 200])
        assert_predictions_close(actual, predict_in_batch(model, runs, 3), tolerance)
        stream.forget([*columns[0], "unregistered"])
        assert stream.device_count == 0


def test_empty_push_returns_no_predictions():
    out = Stream(make_random_model()).push([], [], np.empty((0, 3)))
    assert out.probabilities.shape == (0, 3)
    assert len(out.label) == 0


def test_stream_rejects_hop_below_one():
    with pytest.raises(InputError, match="hop"):
        Stream(make_random_model(), hop=0)


def test_push_chunk_returns_non_overlapping_blocks_with_predictions():
    stream, samples = Stream(make_random_model()), make_regular_samples("a", 0, 60)
    indices = stream.state.register_devices(["a"])[samples.device]
    predictions, blocks = stream.push_chunk(indices, samples.time, samples.values, block_length=10)
    assert predictions.row.tolist() == list(range(31, 60, 4))
    assert blocks.row.tolist() == [31, 41, 51]
    np.testing.assert_array_equal(np.hstack(blocks.windows.to_stack()), samples.values[22:52].T)


def test_use_applies_new_model_to_next_window():
    new_model = make_random_causal_model(classes=5)
    stream, values = Stream(make_random_model()), make_regular_samples("a", 0, 50).values
    time = START_TIME + np.arange(50) * SAMPLE_PERIOD
    stream.push(["a"] * 41, time[:41], values[:41])
    stream.use(new_model)
    out = stream.push(["a"] * 9, time[41:], values[41:])
    expected = new_model.predict_proba([values[12:44].T, values[16:48].T])
    np.testing.assert_array_equal(out.probabilities, expected)


@pytest.mark.parametrize("overrides", [{"window": 16}, {"channels": 2}, {"rate": 25.0}])
def test_use_rejects_model_with_different_input(overrides):
    stream = Stream(make_random_model())
    stream.push_samples(make_regular_samples("a", 0, 40))
    with pytest.raises(InputError, match=next(iter(overrides))):
        stream.use(make_random_model(**overrides))
