"""Runs Kafka, the service, a replay of the demo's data and Prometheus until interrupted."""

import argparse
import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from deploy.kafka import Broker, BrokerError, describe_missing_tools
from deploy.kafka.broker import HOST
from deploy.stack.child_process import ChildProcess, StackError
from deploy.stack.loopback import check_port_is_free, is_endpoint_ready
from deploy.stack.prometheus import describe_missing_prometheus, run_prometheus

COMMAND = Path(sys.executable).with_name("stream-tsc")
DASHBOARD = Path(__file__).parents[1] / "grafana" / "dashboards" / "stream-tsc.json"
DEFAULT_PORTS = {"--kafka-port": 9092, "--metrics-port": 9464, "--prometheus-port": 9090}
STARTUP_MESSAGE = """
The pipeline "demo" is running. Ctrl-C stops it and deletes its data.

  Prometheus  http://{host}:{prometheus}
  Alerts      http://{host}:{prometheus}/alerts
  Metrics     http://{host}:{metrics}/metrics
  Kafka       {host}:{kafka}, with predictions in demo.predictions
  Logs        {directory}

In a Grafana on this machine, add http://{host}:{prometheus} as a Prometheus data source and import
{dashboard}"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m deploy.stack", description=__doc__)
    for flag, port in DEFAULT_PORTS.items():
        parser.add_argument(flag, type=int, default=port, dest=flag, metavar=str(port))
    ports = vars(parser.parse_args())
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    # Ignore settings that are intended for a real cluster.
    for variable in [name for name in os.environ if name.startswith("STREAM_TSC_")]:
        del os.environ[variable]
    try:
        if missing_tools_message := describe_missing_tools() or describe_missing_prometheus():
            raise StackError(missing_tools_message)
        for flag, port in ports.items():
            check_port_is_free(port, flag)
        with (
            suppress(KeyboardInterrupt),
            tempfile.TemporaryDirectory(prefix="stream-tsc-stack-") as temp_directory,
        ):
            _run_stack(Path(temp_directory), *(ports[flag] for flag in DEFAULT_PORTS))
    except (BrokerError, StackError) as error:
        sys.exit(f"error: {error}")


def _run_stack(directory: Path, kafka_port: int, metrics_port: int, prometheus_port: int) -> None:
    with ExitStack() as stack:

        def start_command(*arguments: object) -> ChildProcess:
            return stack.enter_context(
                ChildProcess(str(arguments[0]), [COMMAND, *arguments], directory)
            )

        print("Training on the demo's recordings, and starting Kafka", flush=True)
        model = directory / "demo.stsc"
        start_command("demo", "--export", directory).wait_for_success()
        training = start_command("train", directory / "train.parquet", "-o", model)
        broker = stack.enter_context(Broker(directory, kafka_port))
        stack.callback(broker.kill)
        training.wait_for_success()

        print("Starting the service, the replay and Prometheus", flush=True)
        connection_flags = [
            "--brokers",
            broker.address,
            "--topic",
            "samples",
            "--labels-topic",
            "labels",
        ]
        _create_topics(broker.address, "samples", "labels")
        service = start_command(
            "run", model, "--name", "demo", "--metrics-port", metrics_port, *connection_flags
        )
        service.wait_until(lambda: is_endpoint_ready(metrics_port, "/readyz"))
        replay = start_command("replay", directory / "test.parquet", "--loop", *connection_flags)
        prometheus = stack.enter_context(run_prometheus(directory, prometheus_port, [metrics_port]))

        ports = {"kafka": kafka_port, "metrics": metrics_port, "prometheus": prometheus_port}
        print(
            STARTUP_MESSAGE.format(host=HOST, directory=directory, dashboard=DASHBOARD, **ports),
            flush=True,
        )
        while True:
            time.sleep(1)
            for child in (service, replay, prometheus):
                child.check_running()


def _create_topics(brokers: str, *topics: str) -> None:
    """Create `topics` first, so that the service can start before the replay, with no backlog."""
    from kafka import KafkaAdminClient

    with KafkaAdminClient(bootstrap_servers=brokers) as admin:
        settings = {topic: {"num_partitions": 1} for topic in topics}
        admin.create_topics(settings, wait_for_metadata=True)


if __name__ == "__main__":
    main()
