"""Simulated wearable sensors, and a model with a drift reference fitted to them."""

from dataclasses import replace
from functools import cache

import msgspec
import numpy as np

from stream_tsc.core.batches import SampleBatch
from stream_tsc.recordings.recording import Recording
from stream_tsc.training.drift.reference import fit_drift_reference
from tests.support.models import make_random_model

CHANNELS = ("acc_x", "acc_y", "acc_z", "flow")
SAMPLE_PERIOD_US = 20_000
# By activity: standing, two walking gaits, and lying.
GRAVITY_DIRECTIONS = np.array([[1, 0, 0], [0.95, -0.3, 0], [1, 0, 0], [0.1, 0.7, 0.7]])
MOTION_AMPLITUDES = np.array([0, 0.3, 0.15, 0])


def simulate_device(rng, row_count):
    """Return values of CHANNELS for a device whose activity is redrawn every 500 samples."""
    activity = np.repeat(rng.integers(0, 4, row_count // 500 + 1), 500)[:row_count]
    gravity = GRAVITY_DIRECTIONS[activity] + rng.normal(0, 0.04, 3)
    gravity /= np.linalg.norm(gravity, axis=1, keepdims=True)
    phase = np.arange(row_count)[:, None] * rng.uniform(0.2, 0.25) + np.arange(4)
    motion = gravity + MOTION_AMPLITUDES[activity, None] * np.sin(phase[:, :3])
    values = np.column_stack([motion, 20 + np.sin(phase[:, 3])])
    return (values + rng.normal(0, 0.01, values.shape)).astype(np.float32)


def interleave_devices(fleet):
    """Interleave the equal-length value arrays in `fleet` round-robin, as devices d0, d1, ..."""
    values = np.stack(fleet, axis=1).astype(np.float32)
    row_count, device_count, channel_count = values.shape
    names = [f"d{index}" for index in range(device_count)]
    device = np.tile(np.arange(device_count), row_count)
    time = np.repeat(np.arange(row_count) * SAMPLE_PERIOD_US, device_count)
    return SampleBatch(names, device, time, values.reshape(-1, channel_count))


@cache
def make_monitored_model(device_count=10, row_count=12_000):
    rng = np.random.default_rng(0)
    model = make_random_model(len(CHANNELS), window=64, hop=16, features=84)
    spec = msgspec.structs.replace(model.spec, channels=CHANNELS)
    samples = interleave_devices([simulate_device(rng, row_count) for _ in range(device_count)])
    recording = Recording(samples, CHANNELS, (), np.full(len(samples), -1), spec.rate)
    return replace(model, spec=spec, reference=fit_drift_reference(recording, spec))
