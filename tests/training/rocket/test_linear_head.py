import numpy as np

from stream_tsc.training.rocket.linear_head import DEVIATION_FLOOR, FeatureScaler


def test_scaler_limits_gain_of_nearly_constant_features():
    features = np.random.default_rng(0).normal(size=(100, 4)) * [1, 1, 1e-6, 0]
    gain = FeatureScaler.fit_in_place(features.astype(np.float32)).gain
    assert gain.max() < 3 / DEVIATION_FLOOR
    assert gain[3] == 0
