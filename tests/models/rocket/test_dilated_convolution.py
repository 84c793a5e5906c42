import numpy as np
import pytest

from stream_tsc.models.rocket.dilated_convolution import convolve_window
from tests.support.minirocket_reference import TAP_TRIPLES, convolve_reference


@pytest.mark.parametrize(("length", "dilation"), [(9, 1), (33, 4), (128, 15), (701, 87)])
def test_convolve_window_matches_reference_on_integer_samples(length, dilation):
    window = np.random.default_rng(0).integers(-99, 99, (3, length)).astype(np.float32)
    for taps in TAP_TRIPLES:
        actual = convolve_window(window, np.array([0, 2, -1]), dilation, np.array(taps))
        np.testing.assert_array_equal(actual, convolve_reference(window[[0, 2]], taps, dilation))
