"""Runs one Apache Kafka node on loopback until interrupted."""

import argparse
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from deploy.kafka import Broker, BrokerError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m deploy.kafka", description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--data", type=Path, help="directory that persists topics between runs")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            suppress(KeyboardInterrupt),
            tempfile.TemporaryDirectory(prefix="stream-tsc-kafka-") as temp_directory,
            Broker(options.data or Path(temp_directory), options.port) as broker,
        ):
            print(f"Kafka is ready on {broker.address}. Ctrl-C stops it.", flush=True)
            broker.wait()
    except BrokerError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
