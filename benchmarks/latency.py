"""Compares one worker's latency on Apache Kafka at half of full load with an echo loop's.

Full load is the worker's throughput on a backlog with one sample per message. Latency is measured
from just before the input is sent until a consumer receives the output. The measured process has a
dedicated core. The broker, the load generator and two consumers share the others, so the table
reports the achieved load.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import closing
from datetime import datetime
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks import traffic
from benchmarks.fleet import RATE
from benchmarks.schedule import SLOT_MS, SendSchedule
from benchmarks.service import HOP, BenchmarkPipeline
from deploy.kafka import Broker

WARMUP_SECONDS = 10  # for the broker's JIT compilation
IDLE_SECONDS = 5
# With the default heap, the broker's garbage collection pauses dominate the p99.
LARGE_HEAP_OPTIONS = "-Xms4g -Xmx4g -Xmn3g -XX:+AlwaysPreTouch"
TMPFS_DIRECTORY = "/dev/shm"  # I/O stalls on a shared disk would dominate the p99
DEDICATED_CORE = max(os.sched_getaffinity(0))
ISOLATION_LEVELS = ("read_uncommitted", "read_committed")


def pin_to_dedicated_core(process: subprocess.Popen) -> None:
    for thread in Path(f"/proc/{process.pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {DEDICATED_CORE})


def record_arrival_times(
    address: str, topic: str, isolation: str, after_ms: int, expected_count: int
) -> np.ndarray:
    """Return the sample time and arrival time of each output with a sample time >= `after_ms`."""
    gc.disable()  # GC pauses would be measured as latency
    arrival_times, values, deadline = [], [], time.time() + traffic.TIMEOUT_SECONDS
    with closing(traffic.open_consumer(address, topic, isolation)) as consumer:
        # The echo count depends on partition lengths, so stop only after an empty poll.
        while time.time() < deadline:
            if (first := consumer.poll(1)) is not None:
                messages = [first, *consumer.consume(10_000, 0)]
                arrival_times += [time.time()] * len(messages)
                values += [message.value() for message in messages]
            elif len(values) >= expected_count:
                break
    times = [json.loads(value)["time"] for value in values]
    if isinstance(times[0], str):
        times = [round(datetime.fromisoformat(timestamp).timestamp() * 1000) for timestamp in times]
    return np.array([times, arrival_times])[:, np.array(times) >= after_ms]


def measure_latency(
    pipeline: BenchmarkPipeline, process: subprocess.Popen, schedule: SendSchedule, pool: Executor
) -> tuple[float, list[str]]:
    """Return the read_uncommitted p99 latency in milliseconds, and the table cells."""
    traffic.fill_topic(pipeline, schedule.first_windows)
    with closing(traffic.open_consumer(pipeline.address, pipeline.output_topic)) as consumer:
        assert consumer.poll(traffic.TIMEOUT_SECONDS) is not None
        while consumer.consume(100_000, 0.5):
            pass
    pin_to_dedicated_core(process)
    warmup_slot_count = WARMUP_SECONDS * 1000 // SLOT_MS
    after_ms = schedule.start_ms + warmup_slot_count * SLOT_MS
    message_count = int(schedule.message_counts[warmup_slot_count:].sum())
    futures = [
        pool.submit(
            record_arrival_times,
            pipeline.address,
            pipeline.output_topic,
            isolation,
            after_ms,
            message_count // HOP,
        )
        for isolation in ISOLATION_LEVELS
    ]
    time.sleep(0.5)
    initial_cpu_seconds, start_time = traffic.get_cpu_seconds(process), time.time()
    send_times = schedule.send_in_real_time(pipeline)
    cpu_utilization = (traffic.get_cpu_seconds(process) - initial_cpu_seconds) / (
        time.time() - start_time
    )
    latencies = []
    for future in futures:
        times, arrival_times = future.result()
        assert abs(len(times) - message_count / HOP) <= 0.001 * message_count / HOP + HOP, len(
            times
        )
        slot = (times.astype(np.int64) - schedule.start_ms) // SLOT_MS
        latencies.append((arrival_times - send_times[slot]) * 1000)
    achieved_rate = message_count / (
        send_times[-1] - send_times[warmup_slot_count] + SLOT_MS / 1000
    )
    median, p99 = np.percentile(latencies[0], [50, 99])
    cells = [f"{median:.1f} ms", f"{p99:.1f} ms", f"{np.percentile(latencies[1], 99):.0f} ms"]
    return p99, [f"{achieved_rate:,.0f}", f"{cpu_utilization:.0%}", *cells]


def measure_max_throughput(pipeline: BenchmarkPipeline, client: str) -> float:
    backlog = traffic.make_backlog(device_count=1_000, samples_per_message=1, sample_count=400)
    with closing(pipeline.producer), pipeline.start_worker("--client", client) as service:
        service.wait_until_ready()
        pin_to_dedicated_core(service.process)
        return (
            len(backlog.steady_state[0])
            / traffic.drain_backlog(pipeline, service.process, backlog).seconds
        )


def compare_with_echo(
    pipelines: list[BenchmarkPipeline],
    client: str,
    options: Namespace,
    schedule: SendSchedule,
    pool: Executor,
) -> list[list[str]]:
    pipeline = pipelines[0]
    echo = sys.executable, "-m", "benchmarks.peers.kafka_echo", client
    with (
        closing(pipeline.producer),
        traffic.run_process(
            *echo, pipeline.address, pipeline.topic, pipeline.output_topic, HOP
        ) as process,
    ):
        echo_p99, echo_cells = measure_latency(pipeline, process, schedule, pool)
    pipeline, flags = pipelines[1], ("--client", client, "--guarantee", options.guarantee)
    with closing(pipeline.producer), pipeline.start_worker(*flags) as service:
        service.wait_until_ready()
        p99, cells = measure_latency(pipeline, service.process, schedule, pool)
        initial_cpu_seconds = traffic.get_cpu_seconds(service.process)
        time.sleep(IDLE_SECONDS)
        idle_utilization = (
            traffic.get_cpu_seconds(service.process) - initial_cpu_seconds
        ) / IDLE_SECONDS
        assert not service.get_metric("interruptions_total"), service.read_log()
        if options.stages:
            traffic.report_stages(service)
    return [
        ["Echo", *echo_cells, "", ""],
        ["Worker", *cells, f"{p99 - echo_p99:+.1f} ms", f"{idle_utilization:.1%}"],
    ]


def main() -> None:
    parser = traffic.create_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--full", type=float, help="full load in messages/s (default: measured)")
    parser.add_argument("--share", type=float, default=0.5, help="fraction of full load")
    parser.add_argument("--guarantee", default="exactly-once", help="worker's processing guarantee")
    options = parser.parse_args()
    os.environ.update(traffic.SINGLE_THREAD_ENVIRONMENT)
    os.environ["_JAVA_OPTIONS"] = LARGE_HEAP_OPTIONS
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {DEDICATED_CORE})
    print(
        "| Client | Full load, messages a second | Loop | Load reached | CPU | Median | p99 "
        "| p99, read_committed | p99 over echo | CPU when idle |\n|---|--:|---|" + "--:|" * 7
    )
    with (
        tempfile.TemporaryDirectory(dir=TMPFS_DIRECTORY) as temp_directory,
        Broker(Path(temp_directory) / "kafka") as broker,
        ProcessPoolExecutor(len(ISOLATION_LEVELS), get_context("spawn")) as pool,
    ):
        list(pool.map(time.sleep, [0.1] * len(ISOLATION_LEVELS)))  # spawns the pool's processes
        model = traffic.ensure_model(options.model or Path(temp_directory) / "model.stsc")
        for client in options.clients:
            max_throughput = options.full or measure_max_throughput(
                BenchmarkPipeline(broker, model, f"{client}-full"), client
            )
            schedule = SendSchedule(
                round(max_throughput * options.share / RATE), WARMUP_SECONDS + options.seconds
            )
            pipelines = [
                BenchmarkPipeline(broker, model, f"{client}-{loop}") for loop in ("echo", "worker")
            ]
            for cells in compare_with_echo(pipelines, client, options, schedule, pool):
                print(f"| {client} | {max_throughput:,.0f} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
