import numpy as np

from stream_tsc.core.batches import SampleBatch
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.pipeline import Pipeline
from tests.support.models import make_random_model


def collect_inactivity_alarms(active_seconds, idle_seconds=3_600):
    """Return the alarms when device "d" sends at `active_seconds`, and another every second."""
    model = make_random_model(rate=None)
    pipeline = Pipeline(model, None, None, 9, idle_seconds, MonitoringRules(silent_seconds=60))
    arrivals = sorted([*((s, 0) for s in range(2_000)), *((s, 1) for s in active_seconds)])
    seconds, device = np.array(arrivals).T.copy()
    samples = SampleBatch(["steady", "d"], device, seconds, np.zeros((len(device), 3), np.float32))
    alarms = pipeline.process_batch(samples, (9_000 + seconds) * 1_000).alarms
    assert sum(pipeline.count_open_alarms().values()) == sum(
        1 if alarm.state == "raised" else -1 for alarm in alarms
    )
    return [(alarm.device, alarm.state, alarm.time // 10**6 - 9_000) for alarm in alarms]


def test_silent_alarm_is_raised_by_stream_time_and_cleared_by_sample_or_eviction():
    resumed = collect_inactivity_alarms([*range(100), *range(600, 2_000)])
    assert resumed == [("d", "raised", 165), ("d", "cleared", 600)]
    evicted = collect_inactivity_alarms(range(100), idle_seconds=300)
    assert evicted == [("d", "raised", 165), ("d", "cleared", 405)]


def test_timeout_adapts_to_device_that_sends_in_bursts():
    alarms = collect_inactivity_alarms(range(0, 2_000, 300))
    assert [state for _, state, _ in alarms] == ["raised", "cleared"]
