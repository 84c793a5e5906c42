"""Measures one worker on Apache Kafka: throughput, restore time and long-run memory use.

python -m benchmarks.service scale
python -m benchmarks.service soak [--minutes 20]
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np

from benchmarks.fleet import simulate_sensor_values
from deploy.kafka import Broker
from stream_tsc import Stream
from stream_tsc.kafka.admin import connect_plaintext
from stream_tsc.kafka.config import DEFAULT_CLIENT
from tests.support.kafka.harness import ServiceProcess
from tests.support.models import make_random_model

CHANNELS, WINDOW, HOP, PARTITION_COUNT = 6, 128, 16, 4
EPOCH_MS, PERIOD_MS = 1_800_000_000_000, 20


class BenchmarkPipeline:
    """The input and output topics of pipeline `name`, a producer, and a factory for workers."""

    def __init__(self, broker: Broker, model: Path, name: str) -> None:
        self._flags = (model, "--name", name, "--brokers", broker.address, "--topic", f"{name}-in")
        self.address = broker.address
        self.topic = f"{name}-in"
        self.output_topic = f"{name}.predictions"
        self.message_count = 0
        with closing(connect_plaintext(DEFAULT_CLIENT, broker.address)) as connector:
            connector.create_topic(self.topic, PARTITION_COUNT)
            connector.create_topic(self.output_topic, PARTITION_COUNT)
            self.producer = connector.create_producer()

    def send_samples(
        self, devices: Iterable[int], first_sample_index: int, sample_count: int
    ) -> None:
        """Send each device one message of `sample_count` samples, keyed by device id."""
        columns = {
            "time": EPOCH_MS
            + PERIOD_MS * np.arange(first_sample_index, first_sample_index + sample_count)
        }
        values = simulate_sensor_values(CHANNELS, sample_count).astype(float).round(3)
        columns |= {f"c{index}": column for index, column in enumerate(values)}
        fields = {
            key: (column_values if sample_count > 1 else column_values[0]).tolist()
            for key, column_values in columns.items()
        }
        body, keys = json.dumps(fields).encode(), [b"device-%d" % device for device in devices]
        for start in range(0, len(keys), 5_000):
            batch_keys = keys[start : start + 5_000]
            self.producer.send(self.topic, batch_keys, [body] * len(batch_keys))
            self.producer.flush()
        self.message_count += len(keys)

    def start_worker(self, *flags: object) -> closing[ServiceProcess]:
        return closing(ServiceProcess(*self._flags, *flags))


def wait_for_messages(service: ServiceProcess, message_count: int) -> None:
    while service.get_metric("messages_total") < message_count:
        assert service.process.poll() is None, service.read_log()
        time.sleep(0.2)


def get_resident_megabytes(service: ServiceProcess) -> float:
    return service.get_metric("process_resident_memory_bytes") / 1e6


def get_assignment_time(service: ServiceProcess) -> float:
    service.wait_until(lambda: "assigned partitions" in service.read_log())
    line = next(line for line in service.read_log().splitlines() if "assigned partitions" in line)
    return datetime.fromisoformat(json.loads(line)["time"]).timestamp()


def run_scale_benchmark(
    pipeline: BenchmarkPipeline,
    device_count: int,
    samples_per_message: int,
    messages_per_device: int,
) -> str:
    """Process a backlog, kill the worker and time the restore. Return a table row."""
    pipeline.send_samples(range(device_count), 0, WINDOW)
    for index in range(messages_per_device):
        pipeline.send_samples(
            range(device_count), WINDOW + index * samples_per_message, samples_per_message
        )
    with pipeline.start_worker("--session-seconds", 6) as first:
        first.wait_until(lambda: first.http_get("/metrics")[0])
        start_time = get_assignment_time(first)
        wait_for_messages(first, pipeline.message_count)
        seconds = time.time() - start_time
        snapshot_fraction = first.get_metric("stage_seconds_sum", stage="snapshot") / seconds
        snapshot_count = first.get_metric("snapshots_total")
        memory_megabytes = get_resident_megabytes(first)
        samples_per_second = first.get_metric("samples_total") / seconds
        time.sleep(1.5)  # wait for the final commit
    with pipeline.start_worker() as second:
        start_time = get_assignment_time(second)
        second.wait_until_ready()
        restore_seconds = time.time() - start_time
        second.wait_until(lambda: second.get_metric("active_devices") == device_count)
        assert second.get_metric("cold_starts_total") == 0
    return (
        f"| {device_count:,} | {samples_per_message} | {samples_per_second:,.0f} "
        f"| {memory_megabytes:,.0f} MB | {snapshot_fraction:.1%} ({snapshot_count:.0f}) "
        f"| {restore_seconds:.1f} s |"
    )


def run_soak_test(pipeline: BenchmarkPipeline, minutes: float) -> None:
    """Each second, 1,000 devices send one hop, and 50 of them are replaced by new devices."""
    print("| Minute | Memory | Devices held | Evicted | Predictions |\n|--:|--:|--:|--:|--:|")
    with pipeline.start_worker("--idle-seconds", 30) as service:
        service.wait_until_ready()
        start_time = time.monotonic()
        for second in range(1, round(minutes * 60) + 1):
            pipeline.send_samples(range(50 * second, 50 * second + 1_000), second * HOP, HOP)
            time.sleep(max(start_time + second - time.monotonic(), 0))
            if second % 120 == 0:
                names = ("active_devices", "evicted_devices_total", "predictions_total")
                counts = " | ".join(f"{service.get_metric(name):,.0f}" for name in names)
                print(
                    f"| {second // 60} | {get_resident_megabytes(service):.1f} MB | {counts} |",
                    flush=True,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", choices=["scale", "soak"])
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        Broker(Path(temp_directory) / "kafka") as broker,
    ):
        path = Path(temp_directory) / "model.stsc"
        model = make_random_model(CHANNELS, WINDOW, HOP, classes=12, features=10_000)
        model.save(path)
        Stream(model).warm_up()
        if options.run == "soak":
            pipeline = BenchmarkPipeline(broker, path, "soak")
            with closing(pipeline.producer):
                run_soak_test(pipeline, options.minutes)
            return
        print("| Devices | Samples a message | Samples a second | Memory | Snapshots | Restore |")
        print("|--:|--:|--:|--:|--:|--:|")
        for device_count, samples_per_message, messages_per_device in (
            (10_000, 1, 96),
            (10_000, 16, 24),
            (100_000, 16, 6),
        ):
            pipeline = BenchmarkPipeline(
                broker, path, f"scale-{device_count}-{samples_per_message}"
            )
            with closing(pipeline.producer):
                print(
                    run_scale_benchmark(
                        pipeline, device_count, samples_per_message, messages_per_device
                    ),
                    flush=True,
                )


if __name__ == "__main__":
    main()
