import numpy as np

from stream_tsc.core.batches import WindowBatch
from stream_tsc.models.rocket.feature_cost import FeatureCostModel
from stream_tsc.models.rocket.minirocket_kernels import MiniRocketKernels
from stream_tsc.training.rocket import forward_selection

NO_INDICES = np.empty(0, np.int64)


def make_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def make_kernels(features=252):
    return MiniRocketKernels.fit(WindowBatch.from_stack(make_noise(8, 3, 32)), features)


def test_select_features_preserves_feature_values():
    kernels, windows = make_kernels(840), WindowBatch.from_stack(make_noise(5, 3, 32))
    indices = np.random.default_rng(0).permutation(840)[:90]
    np.testing.assert_array_equal(
        kernels.select_features(indices).transform(windows),
        kernels.transform(windows)[:, np.sort(indices)],
    )


def test_selector_ranks_cheapest_of_identical_features_first():
    kernels = make_kernels()
    padded = kernels.padded[kernels.kernel_of_feature]
    labels = np.arange(20) % 2
    features = np.repeat(2 * labels[:, None] - 1, 252, axis=1).astype(np.float32)
    selector = forward_selection.ForwardSelector(
        features, np.eye(2, dtype="f4")[labels], FeatureCostModel.from_kernels(kernels, 4, 2)
    )
    assert padded[0]
    assert not padded[selector.rank_features(NO_INDICES, 0.1)[0]]


def test_selector_ignores_excluded_windows():
    features, targets = make_noise(80, 252), make_noise(80, 3)
    cost_model = FeatureCostModel.from_kernels(make_kernels(), 4, 3)

    def rank_features(start, excluded):
        centered = features[start:] - features[start:].mean(axis=0)
        return forward_selection.ForwardSelector(
            centered, targets[start:], cost_model
        ).rank_features(excluded, 0.1)

    np.testing.assert_array_equal(rank_features(0, np.arange(30)), rank_features(30, NO_INDICES))
