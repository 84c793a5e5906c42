import numpy as np
import pytest

import stream_tsc
from stream_tsc import InputError, WindowClassifier
from stream_tsc.core.batches import WindowBatch
from stream_tsc.models import model_file
from stream_tsc.models.rocket import linear_scorer
from stream_tsc.models.rocket.rocket import Rocket
from stream_tsc.models.rocket.rocket_jit import MAX_Z_SCORE
from tests.support.models import make_random_windows
from tests.support.rocket_models import make_random_rocket, make_rocket_kernels


def make_noise_windows(count=20, channels=3, length=32):
    return make_random_windows(np.random.default_rng(0), "noise", count, channels, length)


def compute_reference_features(parameters, stack):
    """Compute ROCKET features in NumPy. `stack` must already be standardized."""
    channels, taps, features = iter(parameters.channels), iter(parameters.taps), []
    for width, dilation, padded, bias, count in zip(*parameters[:5], strict=True):
        span = (width - 1) * dilation
        series = np.pad(stack, [(0, 0), (0, 0), (padded * span // 2,) * 2])
        length = series.shape[2] - span
        outputs = bias + sum(
            next(taps) * series[:, channel, tap * dilation :][:, :length]
            for channel in [next(channels) for _ in range(count)]
            for tap in range(width)
        )
        features += [(outputs > 0).mean(axis=1), outputs.max(axis=1)]
    return np.transpose(features)


@pytest.mark.parametrize("by_window", [False, True])
@pytest.mark.parametrize(("channels", "length"), [(1, 7), (2, 11), (13, 50), (6, 128), (1, 700)])
def test_features_match_reference(channels, length, by_window):
    stack = make_noise_windows(11, channels, length).to_stack().astype(np.float64) * 3 + 5
    windows = WindowBatch.from_stack(stack)
    kernels = make_rocket_kernels(channels, length, 120, by_window=by_window)
    if by_window:
        standardized = (stack - stack.mean(axis=2, keepdims=True)) / stack.std(
            axis=2, keepdims=True
        )
    else:
        standardized = (stack - kernels.channel_center[:, None]) * kernels.channel_gain[:, None]
    expected = compute_reference_features(kernels.parameters, standardized)
    np.testing.assert_allclose(kernels.transform(windows), expected, atol=1e-4)


def test_kernel_distribution_matches_paper():
    parameters = make_rocket_kernels(6, 128, 4_000).parameters
    np.testing.assert_allclose(np.bincount(parameters.width)[7::2] / 2_000, 1 / 3, atol=0.04)
    assert parameters.padded.mean() == pytest.approx(0.5, abs=0.04)
    assert (parameters.channel_count == 1).mean() == pytest.approx(1 / np.log2(7), abs=0.04)
    assert (
        parameters.dilation.min(),
        parameters.dilation.max(),
        parameters.channel_count.max(),
    ) == (1, 21, 6)
    widths = np.repeat(parameters.width, parameters.channel_count)
    np.testing.assert_allclose(
        np.add.reduceat(parameters.taps, np.cumsum(widths) - widths), 0, atol=1e-5
    )


def test_logits_match_head_and_are_independent_of_batch_size(monkeypatch):
    rng, windows = np.random.default_rng(0), make_noise_windows(75)
    kernels = make_rocket_kernels(features=2_100)
    weights, center = rng.normal(size=(2_100, 5)) / 100, rng.normal(size=2_100)
    scorer = Rocket.from_head(kernels, weights, np.arange(5), center)
    logits = scorer.compute_logits(windows)
    expected = (kernels.transform(windows) - center) @ weights + np.arange(5)
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    np.testing.assert_array_equal(scorer.compute_logits(windows[3:5]), logits[3:5])
    monkeypatch.setattr(linear_scorer, "MAX_BATCH_FLOATS", 1)
    np.testing.assert_array_equal(scorer.compute_logits(windows), logits)


@pytest.mark.parametrize("by_window", [False, True])
@pytest.mark.parametrize("values", [[0], [0.1], [3e38], [3e38, -3e38], [1e-44, 0]])
def test_flat_and_extreme_windows_give_bounded_features(values, by_window):
    windows = WindowBatch.from_stack(np.resize(values, (9, 3, 32)))
    assert (
        np.abs(make_rocket_kernels(by_window=by_window).transform(windows)).max()
        < 100 * MAX_Z_SCORE
    )


def test_training_separates_offset_and_scale_despite_degenerate_channels(tmp_path):
    labels = np.arange(90) % 3
    X = make_noise_windows(90).to_stack()
    X[labels == 1] += 3
    X[labels == 2] *= 3
    X[:, 0] *= 1e6
    X[:, 1] = 0.1
    X[0, 2, 5] = 3e38
    classifier = WindowClassifier("rocket", features=400).fit(X[:60], labels[:60])
    assert classifier.score(X[60:], labels[60:]) >= 0.95
    classifier.model_.save(tmp_path / "model.stsc")
    loaded = stream_tsc.load(tmp_path / "model.stsc")
    assert (loaded.kind, loaded.scorer.get_summary()["features"]) == ("rocket", "400")
    np.testing.assert_array_equal(loaded.predict_proba(X), classifier.predict_proba(X))


@pytest.mark.parametrize(
    ("length", "features", "message"),
    [(6, 100, "at least 7"), (32, 1, "2 to 200,000"), (32, 10**9, "2 to 200,000")],
)
def test_create_random_rejects_invalid_window_or_feature_count(length, features, message):
    with pytest.raises(InputError, match=message):
        make_rocket_kernels(3, length, features)


def test_transform_rejects_wrong_window_shape():
    kernels = make_rocket_kernels()
    for windows in make_noise_windows(channels=2), make_noise_windows(length=16):
        with pytest.raises(InputError, match="shape"):
            kernels.transform(windows)


def make_first_element_setter(value):
    return lambda array: np.concatenate([np.full_like(array[:1], value), array[1:]])


def test_load_rejects_invalid_arrays(tmp_path):
    model = make_random_rocket()
    arrays = model.scorer.to_arrays()
    invalid_values = {
        "width": [0, 8, 13, -7],
        "dilation": [-1, 6, 2**63 - 1, 2**63 // 3 + 1],
        "channel_count": [0, 2, 12, -1],
        "channels": [-1, 3],
        "channel_gain": [np.nan],
        **{name: [np.inf] for name in ("bias", "taps", "channel_centre", "weights", "centre")},
    }
    corruptions = [
        (name, make_first_element_setter(value))
        for name in invalid_values
        for value in invalid_values[name]
    ]
    for name in arrays:
        corruptions += [(name, lambda a: a[:-1]), (name, lambda a: a[None]), (name, np.float16)]
    manifest = model_file.Manifest(model_file.FORMAT_VERSION, "rocket", model.spec, {})
    for name, corrupt in corruptions:
        model_file.write_archive(
            tmp_path / "model.stsc", manifest, arrays | {name: corrupt(arrays[name])}
        )
        with pytest.raises(InputError, match="damaged"):
            stream_tsc.load(tmp_path / "model.stsc")
