"""Measures monitoring overhead at 10,000 devices, and false alarms on stationary input."""

from collections import Counter
from dataclasses import replace
from itertools import count

import numpy as np
from scipy.signal import lfilter

from benchmarks.fleet import RATE, pin_to_one_core
from benchmarks.stopwatch import measure_microseconds
from benchmarks.tcn import build_tcn_graphs
from stream_tsc import Stream
from stream_tsc.core.batches import SampleBatch
from stream_tsc.core.events import LabelInterval
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.models.neural.scorer import NetworkScorer
from stream_tsc.monitoring.fleet.alarm_transitions import update_fleet_alarms
from stream_tsc.monitoring.fleet.monitor import FleetMonitor
from stream_tsc.pipeline import Pipeline
from stream_tsc.recordings.recording import Recording
from stream_tsc.serialization.encoding.events import encode_alarms, encode_events
from stream_tsc.serialization.encoding.predictions import encode_predictions
from stream_tsc.training.trainer import train_model

CHANNELS = ("acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z")
CLASSES = ("brisk", "rest", "slow", "steady")
ANGULAR_FREQUENCIES, AMPLITUDES = np.array([0.5, 0, 0.1, 0.25]), np.array([0.6, 0, 0.2, 0.3])
PERIOD_US, SEGMENT_LENGTH = round(1e6 / RATE), 1_024


def simulate_fleet(rng, device_count, sample_count, channels=6):
    """Return values of shape (samples, devices, channels), and labels that change every 20 s."""
    phase_offsets = rng.integers(0, SEGMENT_LENGTH, device_count)
    segment_labels = rng.integers(
        0, len(CLASSES), (sample_count // SEGMENT_LENGTH + 2, device_count)
    )
    label = np.take_along_axis(
        segment_labels, (np.arange(sample_count)[:, None] + phase_offsets) // SEGMENT_LENGTH, 0
    )
    phase = ANGULAR_FREQUENCIES[label].cumsum(axis=0)[:, :, None] + np.arange(channels)
    noise = lfilter([0.05], [1, -0.8], rng.standard_normal(phase.shape, np.float32), axis=0)
    values = AMPLITUDES[label][:, :, None] * np.sin(phase) + noise + np.eye(channels)[0]
    return values.round(3).astype(np.float32), label


def make_sample_batch(values, first_sample_index):
    sample_count, device_count, _ = values.shape
    time = 10**15 + np.repeat(
        np.arange(first_sample_index, first_sample_index + sample_count) * PERIOD_US, device_count
    )
    names = [f"device-{index}" for index in range(device_count)]
    device = np.tile(np.arange(device_count), sample_count)
    return SampleBatch(names, device, time, values.reshape(len(time), -1))


def train_simulated_model(features):
    values, label = simulate_fleet(np.random.default_rng(0), 10, 15_000)
    recording = Recording(make_sample_batch(values, 0), CHANNELS, CLASSES, label.ravel(), RATE)
    return train_model(recording, features=features)


class MonitoredPipeline:
    """The steps that a worker runs between decoding and producing."""

    def __init__(self, model, hop):
        self.model, self.pipeline = model, Pipeline(model, hop)
        self.fleet_monitor = FleetMonitor(model, hop, MonitoringRules(), 1_000_000)
        self.open_alarms = {}
        self.alarm_counts = Counter()

    def process_batch(self, samples, labels=()):
        output = self.pipeline.process_batch(samples, samples.time // 1_000)
        self.fleet_monitor.add_predictions(output.predictions, output.block_scores)
        self.fleet_monitor.add_labels(labels)
        alarms = output.alarms + update_fleet_alarms(
            self.open_alarms, self.fleet_monitor.get_drift_statuses(), CHANNELS
        )
        self.alarm_counts.update(alarm.kind for alarm in alarms if alarm.state == "raised")
        encode_events(output.events, ""), encode_alarms(alarms, "")
        return len(encode_predictions(output.predictions, ""))


def measure_overhead(model, device_count=10_000, hop=16, batch_size=5_000):
    """`batch_size` is the row count of one poll. Every device gets a label about every 20 s."""
    values, label = simulate_fleet(np.random.default_rng(1), device_count, SEGMENT_LENGTH)
    stream, monitored_pipeline = Stream(model, hop), MonitoredPipeline(model, hop)
    hop_starts = {variant: count(0, hop) for variant in ("unmonitored", "monitored")}

    def generate_batches(variant):
        for _ in range(model.window // hop):
            sample_index = next(hop_starts[variant])
            for template in templates[sample_index % SEGMENT_LENGTH // hop]:
                yield sample_index, replace(template, time=template.time + sample_index * PERIOD_US)

    def run_unmonitored():
        batches = (stream.push_samples(samples) for _, samples in generate_batches("unmonitored"))
        return sum(len(encode_predictions(predictions, "")) for predictions in batches) or 1

    def run_monitored():
        prediction_count = 0
        for sample_index, samples in generate_batches("monitored"):
            end = int(samples.time[0])
            labeled_devices = samples.names[
                sample_index % SEGMENT_LENGTH // hop :: SEGMENT_LENGTH // hop
            ]
            true_classes = (
                CLASSES[label[sample_index % SEGMENT_LENGTH, int(name[7:])]]
                for name in labeled_devices
            )
            device_classes = zip(labeled_devices, true_classes, strict=True)
            prediction_count += monitored_pipeline.process_batch(
                samples,
                [
                    LabelInterval(name, end - 10**6, end, class_name)
                    for name, class_name in device_classes
                ],
            )
        return prediction_count or 1

    templates, batch_device_count = [], batch_size // hop
    for sample_index in range(0, SEGMENT_LENGTH, hop):
        hop_samples = make_sample_batch(values[sample_index : sample_index + hop], 0)
        hop_samples = hop_samples[
            np.argsort(hop_samples.device // batch_device_count, kind="stable")
        ]
        templates.append(
            [
                hop_samples[offset : offset + batch_device_count * hop]
                for offset in range(0, len(hop_samples), batch_device_count * hop)
            ]
        )
    rounds = [
        [measure_microseconds(function) for function in (run_unmonitored, run_monitored)]
        for _ in range(4)
    ]
    unmonitored_us, monitored_us = np.median(rounds[1:], axis=0)
    print(
        f"{unmonitored_us:.1f} us a prediction, {monitored_us:.1f} monitored: "
        f"{1 - unmonitored_us / monitored_us:.1%} less"
    )


def count_false_alarms(model, hop, device_count=24, sample_count=180_000):
    values, _ = simulate_fleet(np.random.default_rng(hop), device_count, sample_count)
    monitored_pipeline = MonitoredPipeline(model, hop)
    for sample_index in range(0, sample_count, 500):
        monitored_pipeline.process_batch(
            make_sample_batch(values[sample_index : sample_index + 500], sample_index)
        )
    days = device_count * sample_count / RATE / 86_400
    counts = monitored_pipeline.alarm_counts
    print(f"Hop {hop}: {counts.total()} alarms in {days:g} device-days {counts}")


if __name__ == "__main__":
    pin_to_one_core()
    model = train_simulated_model(features=10_000)
    measure_overhead(model)
    graph, _ = build_tcn_graphs(len(CHANNELS), 5, 64, 3, model.window, len(CLASSES))
    scorer = NetworkScorer("onnx", model.spec, graph.SerializeToString())
    measure_overhead(replace(model, scorer=scorer, training={}))
    for hop in 1, 16, 128, 1_000:
        count_false_alarms(model, hop)
