"""Compares false alarm rates and detection delays for injected faults with river's detectors.

    python -m benchmarks.drift DATA [--split]

With --split, the training files are cross-validated by device and the test files are not read.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from river import drift

from stream_tsc.core.batches import SampleBatch
from stream_tsc.models.model import Model
from stream_tsc.pipeline import Pipeline
from stream_tsc.recordings.loader import read_recording
from stream_tsc.recordings.read_options import ReadOptions
from stream_tsc.training.drift.reference import fit_drift_reference
from stream_tsc.training.trainer import train_model

RATE, DETECTION_LIMIT_SECONDS = 50, 60
FAULTS = ("units", "stuck", "offset", "noise", "flipped", "swapped", "clipped")
PEER_DETECTORS = {"ADWIN": drift.ADWIN, "PageHinkley": drift.PageHinkley}
ONSET_FRACTIONS = {"from the start": 0, "from a third": 1 / 3}


def inject_fault(fault, values, onset, deviation, rng):
    """Return a copy of `values` with `fault` from row `onset`, and the affected channels.

    Channels 0 to 2 are the accelerometer's axes.
    """
    faulty = values.copy()
    tail, channel = faulty[onset:], int(rng.integers(values.shape[1]))
    gravity_axis = int(np.abs(tail[: DETECTION_LIMIT_SECONDS * RATE, :3].mean(axis=0)).argmax())
    channels = [channel]
    if fault == "units":
        channels, factor = [([0, 1, 2], 9.81), ([3, 4, 5], 57.3), (channels, 9.81)][channel % 3]
        tail[:, channels] *= factor
    elif fault == "stuck":
        tail[:, channel] = tail[0, channel]
    elif fault == "offset":
        tail[:, channel] += rng.choice([-2, 2]) * deviation[channel]
    elif fault == "noise":
        tail[:, channel] += rng.normal(0, deviation[channel], len(tail))
    elif fault == "flipped":
        channels = [gravity_axis]
        tail[:, gravity_axis] *= -1
    elif fault == "swapped":
        channels = [gravity_axis, (gravity_axis + 1 + channel % 2) % 3]
        tail[:, channels] = tail[:, channels[::-1]]
    else:
        tail[:, channel] = tail[:, channel].clip(*np.quantile(tail[:, channel], [0.15, 0.85]))
    return faulty, channels


def detect_with_pipeline(model, values):
    """Return the (row, channel, kind) of each raised alarm."""
    time = np.arange(len(values)) * (1_000_000 // RATE)
    alarms = (
        Pipeline(model).process_batch(SampleBatch([""], np.zeros_like(time), time, values)).alarms
    )
    raised = (alarm for alarm in alarms if alarm.state == "raised")
    return [(alarm.row, model.channels.index(alarm.channel), alarm.kind) for alarm in raised]


def detect_with_river(detector_class, model, values):
    """Run one `detector_class` with its defaults on each channel's standardized window means."""
    cumulative_sums = np.vstack(
        [np.zeros(values.shape[1]), values.cumsum(axis=0, dtype=np.float64)]
    )
    ends = np.arange(model.window, len(cumulative_sums), model.hop)
    means = (cumulative_sums[ends] - cumulative_sums[ends - model.window]) / model.window
    means = (means - model.reference.mean) / model.reference.deviation
    alarms = []
    for channel, series in enumerate(means.T.tolist()):
        detector = detector_class()
        for end, mean in zip(ends.tolist(), series, strict=True):
            detector.update(mean)
            if detector.drift_detected:
                alarms.append((end - 1, channel, None))
    return alarms


def split_values_by_device(recording):
    samples = recording.samples
    return [samples.values[samples.device == n] for n in range(len(samples.names))]


def measure_detection(cases, detect):
    """Print false alarm rates and detection delays. `cases` are (model, held-out values) pairs."""
    false_alarm_counts = [len(detect(model, values)) for model, values in cases]
    hours = sum(len(values) for _, values in cases) / RATE / 3600
    print(
        f"  clean: {np.count_nonzero(false_alarm_counts)} of {len(cases)} alarm, "
        f"{sum(false_alarm_counts) / hours:.1f}/h"
    )
    for name, onset_fraction in ONSET_FRACTIONS.items():
        rng = np.random.default_rng(0)
        delays, diagnosed_counts = defaultdict(list), defaultdict(int)
        for model, values in cases:
            onset = int(onset_fraction * len(values))
            for fault in FAULTS:
                faulty, channels = inject_fault(
                    fault, values, onset, model.reference.deviation, rng
                )
                alarms = detect(model, faulty[: onset + DETECTION_LIMIT_SECONDS * RATE])
                true_alarms = [
                    alarm for alarm in alarms if alarm[0] >= onset and alarm[1] in channels
                ]
                delays[fault] += [(min(true_alarms)[0] - onset) / RATE] if true_alarms else []
                diagnosed_counts[fault] += any(
                    alarm[2] == fault.replace("units", "scale") for alarm in true_alarms
                )
        cells = (
            f"{fault} {len(fault_delays) / len(cases):.0%} "
            f"in {np.median(fault_delays or np.nan):.0f} s "
            f"(named {diagnosed_counts[fault] / len(cases):.0%})"
            for fault, fault_delays in delays.items()
        )
        print(f"  {name}: {'; '.join(cells)}", flush=True)


def make_held_out_cases(recording, model):
    """Pair each device with a drift reference fitted without its fold. Neighbors share a fold."""
    device_count, cases = len(recording.samples.names), []
    device_folds = np.arange(device_count) // 2 % 5
    for fold_index in range(5):
        train_samples = recording.samples[device_folds[recording.samples.device] != fold_index]
        reference = fit_drift_reference(replace(recording, samples=train_samples), model.spec)
        fold_model = Model(model.spec, model.scorer, reference=reference)
        cases += [
            (fold_model, values)
            for values, device_fold in zip(
                split_values_by_device(recording), device_folds, strict=True
            )
            if device_fold == fold_index
        ]
    return cases


def main(data_directory, split):
    models, test_values = {}, {}
    for name in "hapt", "motionsense":
        recording = read_recording([data_directory / name / "train.parquet"], ReadOptions())
        # Input alarms do not depend on the classifier, so few features are sufficient.
        models[name] = model = train_model(recording, features=84)
        if split:
            print(name, "split")
            measure_detection(make_held_out_cases(recording, model), detect_with_pipeline)
            continue
        test_values[name] = split_values_by_device(
            read_recording([data_directory / name / "test.parquet"], ReadOptions())
        )
        cases = [(model, values) for values in test_values[name]]
        print(name, "stream-tsc")
        measure_detection(cases, detect_with_pipeline)
        for peer_name, detector_class in PEER_DETECTORS.items():
            print(name, peer_name)
            measure_detection(cases, partial(detect_with_river, detector_class))
    if not split:
        alarmed_count = sum(
            bool(detect_with_pipeline(models["hapt"], values))
            for values in test_values["motionsense"]
        )
        device_count = len(test_values["motionsense"])
        print(f"The hapt model on motionsense: {alarmed_count} of {device_count} alarm")


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--split" in sys.argv)
