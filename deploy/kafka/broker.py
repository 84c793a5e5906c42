"""Starts and stops one KRaft node that is both broker and controller."""

import os
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from deploy.kafka.jars import BrokerError, fetch_jars

HOST = "127.0.0.1"
START_TIMEOUT_SECONDS = 120
STOP_TIMEOUT_SECONDS = 30

SINGLE_NODE_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "group.initial.rebalance.delay.ms": 0,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 16 << 20,  # the default is a quarter of the heap
}


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


class Broker:
    """A Kafka node on loopback. As a context manager, it starts on entry and stops on exit.

    Parameters
    ----------
    directory
        Where the node stores its data, configuration and log.
    port
        The client port. By default, a free port is chosen.
    properties
        Server properties that override the single-node defaults.
    cluster_id
        The id of the cluster to join. By default, a new id is generated.
    """

    def __init__(
        self,
        directory: Path,
        port: int | None = None,
        properties: Mapping[str, object] | None = None,
        cluster_id: str | None = None,
    ) -> None:
        self.cluster_id = cluster_id or uuid.uuid4().hex[:22]
        spare_port, controller_port = find_free_ports(2)
        self.port = port or spare_port
        self.address = f"{HOST}:{self.port}"
        self.directory = directory.resolve()
        self.log_path = self.directory / "kafka.log"
        controller = f"{HOST}:{controller_port}"
        self.properties = {
            **SINGLE_NODE_PROPERTIES,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": "data",
            **(properties or {}),
        }
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start the node and wait until it is ready. Existing data in `directory` is kept."""
        try:
            socket.create_server((HOST, self.port)).close()
        except OSError as error:
            raise BrokerError(f"cannot listen on {self.address}: {error.strerror}") from None
        # Plugins, such as a topic policy, are loaded from the node's directory.
        class_path = os.pathsep.join([str(fetch_jars() / "*"), "."])
        java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-cp", class_path]
        self.directory.mkdir(parents=True, exist_ok=True)
        config = self.directory / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in self.properties.items()))
        try:
            if not (self.directory / "data" / "meta.properties").exists():
                format_command = ["-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format"]
                cluster_flags = ["--cluster-id", self.cluster_id, "--config", str(config)]
                if self._start_process([*java, *format_command, *cluster_flags]).wait():
                    raise self._create_error("could not format its storage")
            process = self._start_process(
                [*java, "-Dlog4j2.level=INFO", "kafka.Kafka", str(config)]
            )
            deadline = time.monotonic() + START_TIMEOUT_SECONDS
            while b"Kafka Server started" not in self.log_path.read_bytes():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise self._create_error(
                        f"exited or did not start in {START_TIMEOUT_SECONDS} s"
                    )
                time.sleep(0.05)
        except BaseException:
            self.kill()
            raise

    def wait(self) -> None:
        """Block while the node runs, and raise BrokerError when it exits."""
        if self._process:
            self._process.wait()
            raise self._create_error("exited unexpectedly")

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            try:
                self._process.wait(STOP_TIMEOUT_SECONDS)
            finally:
                self.kill()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _start_process(self, command: list[str]) -> subprocess.Popen[bytes]:
        with self.log_path.open("wb") as log:
            self._process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        return self._process

    def _create_error(self, description: str) -> BrokerError:
        tail = self.log_path.read_text(errors="replace").splitlines()[-20:]
        return BrokerError("\n".join([f"Kafka {description}. Last log lines:", *tail]))
