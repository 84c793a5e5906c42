import numpy as np
import pytest

from stream_tsc import InputError, Stream
from tests.support.fleets import SAMPLE_PERIOD, START_TIME
from tests.support.models import make_random_model


@pytest.mark.parametrize("convert", [list, tuple, np.array, lambda names: np.array(names, object)])
def test_push_accepts_device_names_in_any_sequence_type(convert):
    names = ["pump-7", "pümp", "pump-70"] * 32
    time = np.repeat(START_TIME + np.arange(32) * SAMPLE_PERIOD, 3).astype("datetime64[ns]")
    out = Stream(make_random_model()).push(convert(names), time, np.ones((96, 3)))
    assert out.device.tolist() == names[:3]
    assert out.label.tolist() == [f"class{index}" for index in out.probabilities.argmax(axis=1)]


@pytest.mark.parametrize(
    ("device", "time", "values", "message"),
    [
        (["d"], [START_TIME], [[1, 2]], r"values shape \(1, 3\)"),
        (["d", "d"], [START_TIME], [[1, 2, 3]] * 2, r"time must have shape \(2,\)"),
        (["d"], [1798884000], [[1, 2, 3]], "no unit"),
        (["d"], ["1798884000000"], [[1, 2, 3]], "no unit"),
        (["d"], [np.datetime64("NaT", "us")], [[1, 2, 3]], "NaT"),
        (["d"], [START_TIME], [["a", "b", "c"]], "numbers"),
        ("d", [START_TIME], [[1, 2, 3]], "one name for each"),
        ([None], [START_TIME], [[1, 2, 3]], "must be strings"),
    ],
)
def test_push_rejects_invalid_arguments(device, time, values, message):
    with pytest.raises(InputError, match=message):
        Stream(make_random_model()).push(device, time, values)
