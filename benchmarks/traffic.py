"""Input generation, output counting and CPU timing for the worker benchmarks."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from typing import NamedTuple

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.monitoring import CHANNELS, make_sample_batch, simulate_fleet, train_simulated_model
from benchmarks.service import HOP, PARTITION_COUNT, WINDOW, BenchmarkPipeline
from stream_tsc import load
from stream_tsc.pipeline import Pipeline
from stream_tsc.serialization.encoding.samples import encode_samples
from stream_tsc.service.observability.metrics import STAGES
from tests.support.kafka.harness import ServiceProcess

CLIENTS = ("kafka-python", "confluent")
TIMEOUT_SECONDS = 90
SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

type EncodedBatch = tuple[Sequence[str], Sequence[bytes]]  # keys and bodies


class Backlog(NamedTuple):
    device_count: int
    first_windows: EncodedBatch
    steady_state: EncodedBatch
    prediction_count: int  # expected from steady_state


class Cost(NamedTuple):
    cpu_seconds: float
    seconds: float


def create_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--model", type=Path, help="model file; trained if it does not exist")
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    parser.add_argument("--stages", action="store_true", help="also print the time per stage")
    return parser


def ensure_model(path: Path) -> Path:
    if not path.exists():
        train_simulated_model(features=10_000).save(path)
    model = load(path)
    assert (tuple(model.channels), model.window, model.hop) == (CHANNELS, WINDOW, HOP)
    Pipeline(model).warm_up()
    return path


def make_backlog(device_count: int, samples_per_message: int, sample_count: int) -> Backlog:
    values, _ = simulate_fleet(np.random.default_rng(1), device_count, WINDOW + sample_count)
    first = encode_samples(make_sample_batch(values[:WINDOW], 0), CHANNELS, samples_per_message)
    steady_state = encode_samples(
        make_sample_batch(values[WINDOW:], WINDOW), CHANNELS, samples_per_message
    )
    return Backlog(device_count, first[:2], steady_state[:2], device_count * (sample_count // HOP))


def open_producer(address: str, linger_ms: int) -> Producer:
    limits = {"queue.buffering.max.messages": 0, "linger.ms": linger_ms}
    return Producer({"bootstrap.servers": address, "enable.idempotence": True, **limits})


def produce_batch(producer: Producer, topic: str, batch: EncodedBatch) -> None:
    produce = producer.produce
    for key, body in zip(*batch, strict=True):
        produce(topic, body, key, int(key.removeprefix("device-")) % PARTITION_COUNT)
    producer.poll(0)


def fill_topic(pipeline: BenchmarkPipeline, batch: EncodedBatch) -> None:
    producer = open_producer(pipeline.address, linger_ms=20)
    producer.list_topics(pipeline.topic, TIMEOUT_SECONDS)
    produce_batch(producer, pipeline.topic, batch)
    assert not producer.flush(TIMEOUT_SECONDS)


def open_consumer(address: str, topic: str, isolation: str = "read_committed") -> Consumer:
    settings = {"group.id": "benchmark", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
    consumer = Consumer({"bootstrap.servers": address, "isolation.level": isolation, **settings})
    consumer.assign(
        [TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(PARTITION_COUNT)]
    )
    return consumer


def wait_for_predictions(
    consumer: Consumer, expected_count: int, process: subprocess.Popen
) -> None:
    received_count, deadline = 0, time.monotonic() + TIMEOUT_SECONDS
    while received_count < expected_count:
        assert process.poll() is None, f"{process.args} exited with status {process.returncode}"
        assert time.monotonic() < deadline, (
            f"timed out at {received_count:,} of {expected_count:,} predictions"
        )
        received_count += sum(not message.error() for message in consumer.consume(10_000, 0.02))
    assert received_count == expected_count, (
        f"received {received_count:,} predictions, expected {expected_count:,}"
    )


def get_cpu_seconds(process: subprocess.Popen) -> float:
    """Return the user and system CPU time of all threads of `process`. Linux only."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def report_stages(service: ServiceProcess) -> None:
    """Print the wall time of each stage to stderr. The first windows are included."""
    prediction_count = service.get_metric("predictions_total")
    for stage in STAGES:
        if call_count := service.get_metric("stage_seconds_count", stage=stage):
            seconds = service.get_metric("stage_seconds_sum", stage=stage)
            prediction_us, call_ms = seconds / prediction_count * 1e6, seconds / call_count * 1e3
            print(
                f"  {stage}: {prediction_us:.1f} us a prediction, {call_ms:.2f} ms a call",
                file=sys.stderr,
            )


@contextmanager
def run_process(*command: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(list(map(str, command))) as process:
        try:
            yield process
        finally:
            process.kill()


def drain_backlog(pipeline: BenchmarkPipeline, process: subprocess.Popen, backlog: Backlog) -> Cost:
    """Measure the time from the first steady-state message to the last committed prediction."""
    with closing(open_consumer(pipeline.address, pipeline.output_topic)) as consumer:
        fill_topic(pipeline, backlog.first_windows)
        wait_for_predictions(consumer, backlog.device_count, process)
        # Suspend the process, so that it fetches nothing before the measurement starts.
        process.send_signal(SIGSTOP)
        fill_topic(pipeline, backlog.steady_state)
        initial_cpu_seconds, start_time = get_cpu_seconds(process), time.monotonic()
        process.send_signal(SIGCONT)
        wait_for_predictions(consumer, backlog.prediction_count, process)
        cost = Cost(get_cpu_seconds(process) - initial_cpu_seconds, time.monotonic() - start_time)
        assert not consumer.consume(1, 0.3), "received more predictions than expected"
    return cost
