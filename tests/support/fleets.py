"""Synthetic device fleets, and comparison of their streamed and batch predictions."""

import numpy as np

from stream_tsc import Stream
from stream_tsc.core.batches import SampleBatch
from tests.support.models import make_signal

START_TIME = np.datetime64("2027-01-02T10:00:00", "us")
SAMPLE_PERIOD = np.timedelta64(20_000, "us")


def make_regular_samples(name, start, end):
    """Return samples `start` to `end` of a deterministic 3-channel, 50 Hz signal."""
    values = np.sin(np.arange(start * 3, end * 3, dtype=np.float32)).reshape(-1, 3)
    time = np.arange(start, end) * 20_000
    return SampleBatch([name], np.zeros(end - start, np.int64), time, values)


def make_random_fleet(rng, model, signal_kind, devices):
    """Return each device's gap-separated runs, and `push` columns that interleave them randomly."""
    runs = []
    for device in range(devices):
        start = START_TIME
        for _ in range(rng.integers(1, 4)):
            row_count = int(rng.integers(3, 4 * model.window + 20))
            time = start + np.arange(row_count) * SAMPLE_PERIOD
            values = make_signal(rng, signal_kind, row_count, len(model.channels))
            runs.append((f"d{device}", time, values))
            start = time[-1] + SAMPLE_PERIOD * rng.integers(8, 10_000)
    names = np.concatenate([[name] * len(time) for name, time, _ in runs])
    times, values = (np.concatenate([run[column] for run in runs]) for column in (1, 2))
    order = np.empty(len(names), int)
    order[np.argsort(rng.permutation(names), kind="stable")] = np.argsort(names, kind="stable")
    return runs, (names[order], times[order], values[order])


def predict_in_batch(model, runs, hop):
    """Return `predict_proba` of each window of `runs`, keyed by device and end time."""
    keys, windows = [], []
    for name, time, values in runs:
        for end in range(model.window, len(time) + 1, hop):
            keys.append((name, time[end - 1]))
            windows.append(values[end - model.window : end].T)
    stack = np.reshape(windows, (-1, len(model.channels), model.window))
    return dict(zip(keys, model.predict_proba(stack), strict=True))


def predict_in_stream(stream, columns, split_indices):
    """Push `columns` in batches, and return the probabilities keyed by device and end time."""
    results, latest_times = {}, {}
    for batch in zip(*(np.split(column, split_indices) for column in columns), strict=True):
        out = stream.push(*batch)
        for name, time, probabilities in zip(out.device, out.time, out.probabilities, strict=True):
            assert time > latest_times.get(name, START_TIME - SAMPLE_PERIOD)
            results[name, time], latest_times[name] = probabilities, time
    return results


def assert_predictions_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    np.testing.assert_allclose(
        [actual[key] for key in expected], list(expected.values()), rtol=0, atol=tolerance
    )


def assert_stream_matches_batch(oracle, model, rng, hops):
    """Compare a stream of `model` with `oracle.predict_proba`, at each of `hops`."""
    runs, columns = make_random_fleet(rng, model, "noise", devices=int(rng.integers(4, 12)))
    for hop in hops:
        split_indices = np.sort(rng.integers(0, len(columns[0]), rng.choice([0, 5, 100])))
        actual = predict_in_stream(Stream(model, hop), columns, split_indices)
        assert_predictions_close(actual, predict_in_batch(oracle, runs, hop), 1e-4)
