import numpy as np
import pytest

from stream_tsc.core.batches import SampleBatch
from stream_tsc.pipeline import Pipeline
from tests.support.alarms import summarize_alarms
from tests.support.models import make_random_model


def make_samples_at(times, values=None):
    values = np.random.default_rng(0).normal(size=(len(times), 3)) if values is None else values
    times = (np.asarray(times) * 1e6).round().astype(np.int64)
    return SampleBatch(["d"], np.zeros_like(times), times, values.astype(np.float32))


@pytest.mark.parametrize("rate", [0.5, 5, 25, 100])
def test_wrong_rate_raises_and_clears_one_alarm(rate):
    times = np.r_[np.arange(0, 40, 1 / rate), np.arange(40, 80, 0.02)]
    alarms = Pipeline(make_random_model()).process_batch(make_samples_at(times)).alarms
    assert summarize_alarms(alarms) == [
        ("wrong_rate", None, "raised"),
        ("wrong_rate", None, "cleared"),
    ]
    assert alarms[0].evidence == {"rate": pytest.approx(rate, rel=0.05), "model_rate": 50}


def test_jitter_dropouts_repeats_outliers_and_short_gaps_raise_no_alarm():
    rng = np.random.default_rng(0)
    times = 1e9 + np.arange(0, 600, 0.02) + rng.normal(0, 0.004, 30_000)
    times += 20 * (np.arange(30_000) // 4_000)
    times[[500, 9_000]] = 0, 4e9
    times = np.repeat(times, rng.choice([0, 1, 2], len(times), p=[0.05, 0.65, 0.3]))
    assert Pipeline(make_random_model()).process_batch(make_samples_at(times)).alarms == []


def test_missing_channel_raises_silent_alarm():
    values = np.random.default_rng(0).normal(size=(4_000, 3))
    values[500:2_500, 1] = np.nan
    alarms = (
        Pipeline(make_random_model())
        .process_batch(make_samples_at(np.arange(4_000) / 50, values))
        .alarms
    )
    assert summarize_alarms(alarms) == [("silent", "c1", "raised"), ("silent", "c1", "cleared")]


def test_gap_without_stream_time_is_reported_when_device_resumes():
    times = np.r_[np.arange(0, 10, 0.02), np.arange(500, 510, 0.02)]
    raised, cleared = Pipeline(make_random_model()).process_batch(make_samples_at(times)).alarms
    assert (raised.kind, raised.time // 10**6, cleared.time // 10**6) == ("silent", 69, 500)
