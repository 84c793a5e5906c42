"""Simulated devices for the speed benchmarks, and a runner for the peer libraries' benchmarks."""

import json
import os
import subprocess
from typing import Any

import numpy as np

from benchmarks.stopwatch import measure_median_microseconds
from stream_tsc import Model, Stream

PEER_PYTHON = ".venv-peers/bin/python"
RATE = 50.0


def pin_to_one_core() -> None:
    """Set the CPU affinity, which child processes inherit. Has no effect outside Linux."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def run_peer_benchmark(module: str, *arguments: object) -> Any:
    command = [PEER_PYTHON, "-m", f"benchmarks.peers.{module}", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def simulate_sensor_values(*shape: int) -> np.ndarray:
    """Return a random walk along the last axis plus white noise, rounded to 3 decimals."""
    rng = np.random.default_rng(0)
    random_walk = rng.normal(size=shape).cumsum(axis=-1) * 0.05
    return (random_walk + rng.normal(size=shape) * 0.3).round(3).astype(np.float32)


def measure_push_microseconds(model: Model, hop: int, device_count: int = 1_000) -> float:
    """Return microseconds per prediction in steady state. Each push has one hop of every device."""
    stream = Stream(model, hop)
    names = [f"device-{index}" for index in range(device_count)]
    period = np.timedelta64(round(1e6 / RATE), "us")

    def make_batch(sample_count: int) -> tuple[list[str], np.ndarray, np.ndarray]:
        time = (
            np.datetime64("2027-01-01", "us")
            + np.repeat(np.arange(sample_count), device_count) * period
        )
        values = simulate_sensor_values(device_count, len(model.channels), sample_count).transpose(
            2, 0, 1
        )
        return names * sample_count, time, np.ascontiguousarray(values.reshape(len(time), -1))

    stream.push(*make_batch(model.window))
    device, time, values = make_batch(hop)
    time += model.window * period

    def push_hop() -> int:
        predictions = stream.push(device, time, values)
        np.add(time, hop * period, out=time)
        return len(predictions)

    return measure_median_microseconds(push_hop)
