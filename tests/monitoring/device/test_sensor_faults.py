"""Sensor fault alarms: none on healthy input, and one for each channel that a fault affects."""

from dataclasses import replace

import numpy as np
import pytest

import stream_tsc
from stream_tsc import InputError, TimingRules
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.pipeline import Pipeline
from tests.support.alarms import summarize_alarms
from tests.support.simulated_devices import (
    CHANNELS,
    SAMPLE_PERIOD_US,
    interleave_devices,
    make_monitored_model,
    simulate_device,
)

FAULT_START, FAULT_END, ROW_COUNT = 2_000, 5_000, 12_000


@pytest.fixture(scope="module")
def model():
    return make_monitored_model()


def simulate_fault(inject_fault, seed=100):
    values = simulate_device(np.random.default_rng(seed), ROW_COUNT)
    values[FAULT_START:FAULT_END] = inject_fault(values[FAULT_START:FAULT_END].copy())
    return values


def freeze_flow(values):
    values[:, 3] = values[0, 3]
    return values


def add_noise(values):
    values[:, 1] += np.random.default_rng(0).normal(0, 0.3, len(values))
    return values


FAULTS = {
    "units": (lambda v: v * [9.81, 9.81, 9.81, 1], "scale", CHANNELS[:3]),
    "small units": (lambda v: v * [1, 1, 1, 0.01], "scale", ["flow"]),
    "offset": (lambda v: np.add(v, [0, 0, 0.7, 0]), "offset", ["acc_z"]),
    "huge offset": (lambda v: np.add(v, [0, 0, 0, 1e4]), "offset", ["flow"]),
    "flipped": (lambda v: v * [-1, 1, 1, 1], "flipped", ["acc_x"]),
    "swapped": (lambda v: v[:, [1, 0, 2, 3]], "swapped", ["acc_x", "acc_y"]),
    "noise": (add_noise, "noise", ["acc_y"]),
    "stuck": (freeze_flow, "stuck", ["flow"]),
    "clipped": (lambda v: np.minimum(v, [9, 9, 9, 20.2]), "clipped", ["flow"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_raises_and_clears_one_alarm_per_affected_channel(model, fault):
    inject_fault, kind, channels = FAULTS[fault]
    out = Pipeline(model).process_batch(interleave_devices([simulate_fault(inject_fault)]))
    states = ("raised", "cleared")
    assert summarize_alarms(out.alarms) == [
        (kind, name, state) for state in states for name in channels
    ]
    raised, cleared = out.alarms[0], out.alarms[-1]
    assert FAULT_START < raised.row < FAULT_START + 1_000
    assert cleared.row > FAULT_END
    assert raised.time == raised.since == cleared.since == raised.row * SAMPLE_PERIOD_US
    rows = out.predictions.row
    assert (out.predictions.input_alarm == (raised.row <= rows) & (rows < cleared.row)).all()
    worst = np.argsort(-out.block_scores.mean(axis=0))[: len(channels)]
    assert sorted(CHANNELS[index] for index in worst) == list(channels)


def test_alarm_evidence_has_block_mean_and_baseline(model):
    samples = interleave_devices([simulate_fault(FAULTS["offset"][0])])
    alarm = Pipeline(model).process_batch(samples).alarms[0]
    assert alarm.evidence["level"] - alarm.evidence["usual_level"] == pytest.approx(0.7, abs=0.2)


def test_simultaneous_faults_raise_separate_alarms(model):
    values = simulate_fault(lambda v: add_noise(v) * [1, 1, 1, 50])[:FAULT_END]
    actual = summarize_alarms(Pipeline(model).process_batch(interleave_devices([values])).alarms)
    assert sorted(actual) == [("noise", "acc_y", "raised"), ("scale", "flow", "raised")]


def test_fault_present_from_first_sample_is_detected(model):
    values = simulate_device(np.random.default_rng(100), 1_000) * [-1, 1, 1, 1]
    alarms = Pipeline(model).process_batch(interleave_devices([values])).alarms
    assert summarize_alarms(alarms) == [("flipped", "acc_x", "raised")]


@pytest.mark.parametrize("hop", [16, 50, 1_000])
def test_healthy_fleet_with_outliers_raises_no_alarm(model, hop):
    rng = np.random.default_rng(hop)
    fleet = [simulate_device(rng, 20_000) for _ in range(20)]
    for values in fleet:
        values[rng.integers(0, len(values), 10), 0] = [np.nan, np.inf, 3e38, -3e38, 50] * 2
    out = Pipeline(model, hop).process_batch(interleave_devices(fleet))
    assert out.alarms == []
    assert np.isfinite(out.block_scores).all()
    assert out.block_scores.mean() < 0.05


def test_published_input_alarms_override_replayed_alarms(model):
    """Each pipeline continues from the alarms that the other has published."""
    inject_fault, _, _ = FAULTS["offset"]
    faulty_samples = interleave_devices([simulate_fault(inject_fault, 0)[:FAULT_END]])
    healthy_samples = interleave_devices([simulate_fault(lambda values: values, 0)[:FAULT_END]])
    with_fault, without_fault = Pipeline(model), Pipeline(model)
    raised = with_fault.process_batch(faulty_samples).alarms
    assert without_fault.process_batch(healthy_samples).alarms == []
    assert {alarm.state for alarm in raised} == {"raised"}
    without_fault.set_published_states(with_fault.get_published_states())
    with_fault.set_published_states({})

    for samples in faulty_samples, healthy_samples:
        samples.time += samples.time[-1] + 20_000
    cleared = without_fault.process_batch(healthy_samples).alarms
    assert [(a.kind, a.since, a.state) for a in cleared] == [
        (a.kind, a.since, "cleared") for a in raised
    ]
    raised_again = with_fault.process_batch(faulty_samples).alarms
    assert [(a.kind, a.state) for a in raised_again] == [(a.kind, "raised") for a in raised]


@pytest.mark.parametrize("seed", range(4))
def test_alarms_are_independent_of_hop_batching_and_restore(model, seed):
    rng = np.random.default_rng(seed)
    fleet = [simulate_fault(inject_fault, seed)[:7_000] for inject_fault, _, _ in FAULTS.values()]
    fleet[0][3_000:5_000, 2] = np.nan
    samples = interleave_devices(fleet)
    samples = samples[(samples.device != 1) | (samples.time < 20e6) | (samples.time > 120e6)]
    timestamps = 10**12 + samples.time // 1_000
    expected = Pipeline(model, 7).process_batch(samples, timestamps)
    assert {"silent", "stuck", "scale"} <= {alarm.kind for alarm in expected.alarms}

    def sort_by_device(alarms):
        return sorted((alarm._replace(row=0) for alarm in alarms), key=lambda alarm: alarm.device)

    other_hop = Pipeline(model, 64).process_batch(samples, timestamps)
    assert sort_by_device(other_hop.alarms) == sort_by_device(expected.alarms)
    pipeline, alarms, flagged = Pipeline(model, 7), [], []
    for rows in np.split(np.arange(len(samples)), np.sort(rng.integers(0, len(samples), 30))):
        out = pipeline.process_batch(samples[rows], timestamps[rows])
        alarms += out.alarms
        flagged += rows[out.predictions.row[out.predictions.input_alarm]].tolist()
        saved, counts = pipeline.create_snapshot(), pipeline.count_open_alarms()
        pipeline = Pipeline(model, 7)
        pipeline.restore_snapshot(saved)
        pipeline.set_published_states(pipeline.get_published_states())
        assert pipeline.count_open_alarms() == counts
    assert sort_by_device(alarms) == sort_by_device(expected.alarms)
    assert sorted(flagged) == sorted(expected.predictions.row[expected.predictions.input_alarm])


def test_muted_kind_raises_no_alarm_and_flags_no_prediction(model):
    pipeline = Pipeline(model, monitoring=MonitoringRules(mute=("stuck",)))
    out = pipeline.process_batch(interleave_devices([simulate_fault(freeze_flow)]))
    assert (out.alarms, out.predictions.input_alarm.any()) == ([], False)


def test_held_channel_raises_no_stuck_alarm(model):
    pipeline = Pipeline(model, timing=TimingRules(hold=["flow"]))
    assert pipeline.process_batch(interleave_devices([simulate_fault(freeze_flow)])).alarms == []


def test_model_without_reference_clears_alarms_of_previous_model(model):
    pipeline, samples = Pipeline(model), interleave_devices([simulate_fault(freeze_flow)])
    pipeline.process_batch(samples[:4_000])
    pipeline.set_model(replace(model, reference=None))
    alarms = pipeline.process_batch(samples[4_000:]).alarms
    assert summarize_alarms(alarms) == [("stuck", "flow", "cleared")]


def test_drift_reference_is_saved_with_model_and_validated_on_load(model, tmp_path):
    model.save(tmp_path / "model.stsc")
    loaded = stream_tsc.load(tmp_path / "model.stsc")
    samples = interleave_devices([simulate_fault(add_noise)])
    expected = Pipeline(model).process_batch(samples).alarms
    assert Pipeline(loaded).process_batch(samples).alarms == expected
    assert loaded.id == model.id != replace(model, reference=None).id
    for name, array in model.reference._asdict().items():
        for invalid in array[:0], array * np.nan if array.dtype.kind == "f" else array + 10**6:
            reference = model.reference._replace(**{name: invalid})
            replace(model, reference=reference).save(tmp_path / "model.stsc")
            with pytest.raises(InputError, match="drift reference"):
                stream_tsc.load(tmp_path / "model.stsc")


def test_outputs_are_independent_of_chunk_size(model, monkeypatch):
    samples = interleave_devices(
        [simulate_fault(inject_fault) for inject_fault, _, _ in FAULTS.values()]
    )
    expected = Pipeline(model).process_batch(samples)
    monkeypatch.setattr("stream_tsc.streaming.stream.CHUNK_VALUE_COUNT", 1_000)
    actual = Pipeline(model).process_batch(samples)
    assert actual.alarms == expected.alarms
    assert sorted(actual.events.row) == sorted(expected.events.row)
    assert sorted(actual.block_scores.tolist()) == sorted(expected.block_scores.tolist())
    flagged = [sorted(p.row[p.input_alarm]) for p in (actual.predictions, expected.predictions)]
    assert flagged[0] == flagged[1] != []
