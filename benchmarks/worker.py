"""Compares one worker's predictions per CPU-second on Apache Kafka with a hand-written loop.

The worker uses its default guarantee and monitors a trained MiniRocket. Each process consumes a
backlog, and a read_committed consumer checks that it produced exactly the expected predictions.
"""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import traffic
from benchmarks.fleet import PEER_PYTHON
from benchmarks.markdown import print_row
from benchmarks.monitoring import simulate_fleet
from benchmarks.service import WINDOW, BenchmarkPipeline
from deploy.kafka import Broker

# Maps samples per message to samples per device. The baseline loop is slow, so it gets fewer.
WORKER_SAMPLE_COUNTS, LOOP_SAMPLE_COUNTS = {1: 640, 50: 2_400}, {1: 192, 50: 200}
LIBRARIES = ("sktime-cython", "aeon")  # benchmarks.minirocket: first is faster at this shape
TARGETS = {"kafka-python": {1: 3.5, 50: 10}, "confluent": {1: 10, 50: 18}}


def measure_loop_throughput(
    pipeline: BenchmarkPipeline,
    library: str,
    examples_path: Path,
    device_count: int,
    samples_per_message: int,
) -> float:
    backlog = traffic.make_backlog(
        device_count, samples_per_message, LOOP_SAMPLE_COUNTS[samples_per_message]
    )
    arguments = (
        pipeline.address,
        pipeline.topic,
        pipeline.output_topic,
        library,
        examples_path,
        samples_per_message,
    )
    with traffic.run_process(
        PEER_PYTHON, "-m", "benchmarks.peers.kafka_loop", *arguments
    ) as process:
        return (
            backlog.prediction_count / traffic.drain_backlog(pipeline, process, backlog).cpu_seconds
        )


def measure_worker_throughput(
    pipeline: BenchmarkPipeline, client: str, backlog: traffic.Backlog, print_stages: bool
) -> float:
    with closing(pipeline.producer), pipeline.start_worker("--client", client) as service:
        service.wait_until_ready()
        cost = traffic.drain_backlog(pipeline, service.process, backlog)
        assert not service.get_metric("interruptions_total"), service.read_log()
        if print_stages:
            traffic.report_stages(service)
    return backlog.prediction_count / cost.cpu_seconds


def main() -> None:
    parser = traffic.create_parser(__doc__)
    parser.add_argument("--devices", type=int, default=1_000)
    parser.add_argument(
        "--packs", type=int, nargs="+", choices=WORKER_SAMPLE_COUNTS, default=WORKER_SAMPLE_COUNTS
    )
    parser.add_argument(
        "--library", choices=LIBRARIES, default=LIBRARIES[0], help="for the baseline"
    )
    options = parser.parse_args()
    os.environ.update(traffic.SINGLE_THREAD_ENVIRONMENT)
    with tempfile.TemporaryDirectory() as temp_directory:
        model = traffic.ensure_model(options.model or Path(temp_directory) / "model.stsc")
        examples_path = Path(temp_directory) / "windows.npy"
        values, _ = simulate_fleet(np.random.default_rng(0), 256, WINDOW)
        np.save(examples_path, np.ascontiguousarray(values.transpose(1, 2, 0)))
        print("| Samples a message | Loop | Predictions a CPU-second | Speed-up | Target |")
        print("|--:|---|--:|--:|--:|")
        with Broker(Path(temp_directory) / "kafka") as broker:
            for samples_per_message in options.packs:
                pipeline = BenchmarkPipeline(broker, model, f"loop-{samples_per_message}")
                with closing(pipeline.producer):
                    loop_throughput = measure_loop_throughput(
                        pipeline,
                        options.library,
                        examples_path,
                        options.devices,
                        samples_per_message,
                    )
                loop_cells = f"By hand, with {options.library}", f"{loop_throughput:,.0f}", "", ""
                print_row(samples_per_message, *loop_cells)
                backlog = traffic.make_backlog(
                    options.devices, samples_per_message, WORKER_SAMPLE_COUNTS[samples_per_message]
                )
                for client in options.clients:
                    pipeline = BenchmarkPipeline(broker, model, f"{client}-{samples_per_message}")
                    worker_throughput = measure_worker_throughput(
                        pipeline, client, backlog, options.stages
                    )
                    print_row(
                        samples_per_message,
                        f"stream-tsc on {client}",
                        f"{worker_throughput:,.0f}",
                        f"{worker_throughput / loop_throughput:.1f}x",
                        f"{TARGETS[client][samples_per_message]}x",
                    )


if __name__ == "__main__":
    main()
