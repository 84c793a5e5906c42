import numpy as np
import pytest

from stream_tsc import InputError
from tests.support.models import make_random_model


@pytest.mark.parametrize(
    ("windows", "message"),
    [(np.zeros((2, 32, 3)), r"\(n, 3, 32\)"), (np.full((1, 3, 32), np.nan), "NaN")],
)
def test_predict_proba_rejects_wrong_shape_and_nan(windows, message):
    with pytest.raises(InputError, match=message):
        make_random_model().predict_proba(windows)
