import numpy as np

from stream_tsc.monitoring.fleet.prediction_buffer import PredictionBuffer


def test_pop_predictions_matches_linear_scan():
    rng = np.random.default_rng(0)
    buffer, all_devices, popped = PredictionBuffer(700), [], set()
    for batch_index in range(60):
        names = [rng.choice(["a", "a", "b", f"transient{batch_index}.{n}"]) for n in range(150)]
        time = len(all_devices) + np.arange(150)
        buffer.add_predictions(names, time, time)
        all_devices += names
        start, end = np.sort(rng.integers(len(all_devices) - 900, len(all_devices), (2, 1)), axis=0)
        buffered = range(max(len(all_devices) - 700, 0), len(all_devices))
        expected = {t for t in buffered if all_devices[t] == "a" and start <= t <= end} - popped
        assert sorted(buffer.pop_predictions(["a"], start, end)[1]) == sorted(expected)
        popped |= expected
    assert len(popped) > 1000
