"""Outputs and state depend only on the input log, not on batching, restores or replays."""

from unittest.mock import create_autospec

import numpy as np
import pytest

from stream_tsc import Stream, TimingRules
from stream_tsc.core.batches import SampleBatch
from stream_tsc.core.events import OpenAlarm, PublishedState
from stream_tsc.models.rocket.minirocket import MiniRocketEngine
from stream_tsc.pipeline import Pipeline
from tests.support.fleets import make_regular_samples
from tests.support.models import make_random_model
from tests.support.onnx_graphs import make_random_causal_model


def make_irregular_samples(rng, row_count=4_000):
    """Return samples with device churn, dropouts, repeats and gaps, and their record timestamps."""
    device = (np.arange(row_count) // 500 + rng.integers(0, 4, row_count)) % 7
    steps = rng.choice([1, 0, 3, 50], row_count, p=[0.96, 0.02, 0.015, 0.005]) * 20_000
    time = np.empty(row_count, np.int64)
    for index in range(7):
        time[device == index] = steps[device == index].cumsum()
    values = np.where(rng.random((row_count, 3)) < 0.02, np.nan, rng.normal(size=(row_count, 3)))
    samples = SampleBatch([f"d{n}" for n in range(7)], device, time, values.astype(np.float32))
    return samples, np.arange(row_count) * 10 + rng.integers(-50, 50, row_count)


def collect_outputs_by_row(pipeline, samples, timestamps, batch_starts):
    results, start = {}, batch_starts[0]
    for rows in np.split(np.arange(start, len(samples)), np.array(batch_starts[1:], int) - start):
        outputs = pipeline.process_batch(samples[rows], timestamps[rows])
        results |= {(row, None): "rejected" for row in rows[outputs.rejected_rows]}
        out = outputs.predictions
        for index, row in enumerate(rows[out.row]):
            results[row, out.time[index]] = out.device[index], out.probabilities[index].tolist()
    return results


def process_samples_at_time(pipeline, second, name, start, end):
    """Process regular samples of device `name`, in records with the timestamp `second`."""
    timestamps = np.full(end - start, second * 1_000)
    return pipeline.process_batch(make_regular_samples(name, start, end), timestamps)


@pytest.mark.parametrize("make_model", [make_random_model, make_random_causal_model])
@pytest.mark.parametrize("seed", range(8))
def test_pipeline_outputs_are_identical_after_restore_and_replay(make_model, seed):
    rng = np.random.default_rng(seed)
    model, (samples, timestamps) = make_model(seed=seed), make_irregular_samples(rng)
    hop = int(rng.choice([1, 4, 7, 40]))
    timing = [TimingRules(), TimingRules(lateness=0.1), TimingRules(hold=["c1"])][seed % 3]
    baseline, original, restored = (Pipeline(model, hop, timing, 4, 2) for _ in range(3))
    expected = collect_outputs_by_row(baseline, samples, timestamps, [0])
    assert 0 < list(expected.values()).count("rejected") < len(expected)

    saved, committed = np.sort(rng.integers(1, 3_000, 2))
    original.process_batch(samples[:saved], timestamps[:saved])
    restored.restore_snapshot(original.create_snapshot())
    restored.process_batch(samples[saved:committed], timestamps[saved:committed])
    batch_starts = [committed, *np.sort(rng.integers(committed, len(samples), 40))]
    remaining = {key: value for key, value in expected.items() if key[0] >= committed}
    assert collect_outputs_by_row(restored, samples, timestamps, batch_starts) == remaining


def test_idle_device_is_evicted_by_stream_time_and_refills_its_window():
    pipeline = Pipeline(make_random_model(), idle_seconds=80)
    process_samples_at_time(pipeline, 0, "a", 0, 32)
    assert process_samples_at_time(pipeline, 89, "b", 0, 1).evicted_devices == []
    assert process_samples_at_time(pipeline, 90, "b", 1, 2).evicted_devices == ["a"]
    outputs = process_samples_at_time(pipeline, 90, "a", 32, 64)
    assert (outputs.added_devices, outputs.predictions.row.tolist()) == (["a"], [31])


def test_far_future_record_timestamp_evicts_no_active_device():
    pipeline = Pipeline(make_random_model(), idle_seconds=80)
    for index, (name, second) in enumerate([("a", 0), ("b", 900), ("a", 1), ("b", 910)]):
        assert not process_samples_at_time(pipeline, second, name, index, index + 1).evicted_devices


def test_admission_ignores_device_name_without_rows():
    pipeline = Pipeline(make_random_model(), max_devices=2)
    pipeline.process_batch(make_regular_samples("a", 0, 1))
    samples, device = make_regular_samples("b", 0, 33), np.array([1] * 32 + [2])
    out = pipeline.process_batch(SampleBatch(["a", "b", "c"], device, samples.time, samples.values))
    assert (out.predictions.device.tolist(), out.rejected_rows.tolist()) == (["b"], [32])


@pytest.mark.parametrize("stream_type", [Stream, Pipeline])
@pytest.mark.parametrize(
    "rules", [{}, {"lateness": 0.1}, {"lateness": 2.01}, {"hold": ["c0", "c1", "c2"]}], ids=str
)
def test_warm_up_runs_engine_under_any_timing_rules(stream_type, rules, monkeypatch):
    method = MiniRocketEngine.compute_logits
    spy = create_autospec(method, side_effect=method)
    monkeypatch.setattr(MiniRocketEngine, "compute_logits", spy)
    stream_type(make_random_model(), timing=TimingRules(**rules)).warm_up()
    assert spy.called


def test_eviction_clears_alarm_of_inactive_device_restored_from_published_state():
    pipeline = Pipeline(make_random_model(), idle_seconds=80)
    alarm = OpenAlarm("inactive", "cadence", "wrong_rate", None, 5)
    states = {"inactive": PublishedState("class of an earlier model", (alarm,))}
    pipeline.set_published_states(states)
    for index, second in enumerate([1_000, 1_020, 1_080]):
        assert (
            process_samples_at_time(pipeline, second, "b", index, index + 1).evicted_devices == []
        )
    assert pipeline.get_published_states() == states
    outputs = process_samples_at_time(pipeline, 1_100, "b", 3, 4)
    assert outputs.evicted_devices == ["inactive"]
    assert [(a.kind, a.state, a.since) for a in outputs.alarms] == [("wrong_rate", "cleared", 5)]
