"""`make check-image`: emulates the Dockerfile and runs the Compose commands without Docker.

Each stage is a directory, and the image's absolute paths are relocated under it. $PYTHON replaces
the base image's interpreter. Under root, the commands run as the image's user, who needs permission
to execute that interpreter.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from deploy.kafka import Broker, find_free_ports
from tests.support.deployment import ROOT, load_compose_services, parse_dockerfile
from tests.support.kafka.harness import ClusterClient, wait_until

IMAGE_PATH = re.compile(r"(?<![\w/.:])(?=/(?:src|opt|var|data)\b)")


class EmulatedImage:
    def __init__(self, directory):
        self.root, self.environment, self.settings = directory / "root", {}, {}
        self._directory, self._stage = directory, None
        self.root.mkdir()
        (directory / "bin").mkdir()
        (directory / "bin/python").symlink_to(
            shutil.which(os.environ.get("PYTHON", sys.executable))
        )
        self._path = f"{directory / 'bin'}:{os.defpath}"
        for keyword, arguments in parse_dockerfile():
            self._run_instruction(keyword, arguments)

    def relocate_paths(self, text):
        return IMAGE_PATH.sub(str(self.root), text)

    def _run_instruction(self, keyword, arguments):
        if keyword == "FROM":
            # A virtual environment stores its absolute path, so all stages use one directory.
            if self._stage:
                self.root.rename(self._directory / self._stage)
                self.root.mkdir()
            self._stage, self.workdir = arguments.split()[-1], self.root
            self.environment = {"PATH": self._path}
        elif keyword == "WORKDIR":
            self.workdir = Path(self.relocate_paths(arguments))
            self.workdir.mkdir(parents=True, exist_ok=True)
        elif keyword == "COPY":
            self._copy_files(*arguments.split())
        elif keyword == "RUN":
            environment = os.environ | self.environment  # with the installer's configuration
            subprocess.run(
                self.relocate_paths(arguments),
                shell=True,
                check=True,
                cwd=self.workdir,
                env=environment,
            )
        elif keyword == "ENV":
            pairs = shlex.split(self.relocate_paths(arguments).replace("$PATH", self._path))
            self.environment |= dict(pair.split("=", 1) for pair in pairs)
        else:
            assert keyword in ("VOLUME", "USER", "EXPOSE", "ENTRYPOINT", "CMD")
            self.settings[keyword] = arguments

    def _copy_files(self, *arguments):
        *sources, target = arguments
        context = ROOT
        if sources[0].startswith("--from="):
            context = self._directory / sources.pop(0).removeprefix("--from=")
        target = self.workdir / self.relocate_paths(target)
        for source in (context / pattern.lstrip("/") for pattern in sources):
            if source.is_dir():
                ignore = shutil.ignore_patterns("__pycache__") if context == ROOT else None
                shutil.copytree(source, target, symlinks=True, ignore=ignore)
            else:
                shutil.copy(source, target)

    def start_process(self, command, environment):
        user = {}
        if os.geteuid() == 0:
            user_id, group_id = map(int, self.settings["USER"].split(":"))
            user = {"user": user_id, "group": group_id, "extra_groups": []}
        return subprocess.Popen(
            list(map(self.relocate_paths, command)),
            cwd=self.workdir,
            env={"HOME": str(self.root), **self.environment, **environment},
            **user,
        )


@pytest.fixture
def image():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        image = EmulatedImage(Path(directory))
        subprocess.run(["chmod", "-R", "a-w", image.root / "opt"], check=True)
        image.root.chmod(0o555)
        yield image


def create_compose_broker(directory, environment):
    """Return a loopback broker with the properties that the image derives from `environment`."""
    ports = dict(zip(("9092", "19092", "9093"), find_free_ports(3), strict=True))
    properties = {
        key.removeprefix("KAFKA_").lower().replace("_", "."): re.sub(
            r"[\w.]*:(\d+)", lambda match: f"127.0.0.1:{ports[match[1]]}", value
        )
        for key, value in environment.items()
    }
    return Broker(directory, ports["19092"], properties | {"log.dirs": "data"})


def test_image_runs_compose_train_serve_and_replay_commands(image, tmp_path):
    services, entrypoint = load_compose_services(), json.loads(image.settings["ENTRYPOINT"])
    port = str(*find_free_ports(1))
    assert not list(image.root.glob("opt/*/lib/*/site-packages/torch"))

    broker = create_compose_broker(tmp_path, services["kafka"]["environment"])
    with broker, closing(ClusterClient(broker.address)) as cluster:
        loopback_environment = {
            "STREAM_TSC_BROKERS": broker.address,
            "STREAM_TSC_METRICS_HOST": "127.0.0.1",
            "STREAM_TSC_METRICS_PORT": port,
        }

        @contextmanager
        def run_container(name):
            service = services[name]
            environment = service.get("environment", {}) | loopback_environment
            with image.start_process([*entrypoint, *service["command"]], environment) as process:
                try:
                    yield process
                finally:
                    process.kill()

        for name in "export", "train":
            with run_container(name) as process:
                assert process.wait() == 0
        # In Compose, each container has an empty kernel cache of its own.
        shutil.rmtree(image.environment["NUMBA_CACHE_DIR"])
        cluster.create_topic("samples", 4)

        with ExitStack() as stack:
            service = stack.enter_context(run_container("stream-tsc"))
            _, *probe = services["stream-tsc"]["healthcheck"]["test"]
            probe[-1] = f"import sys; sys.stderr = None; {probe[-1].replace('9464', port)}"

            def is_ready():
                assert service.poll() is None
                return image.start_process(probe, {}).wait() == 0

            wait_until(is_ready, interval_seconds=1)
            replay = stack.enter_context(run_container("replay"))

            def has_scored_labels():
                assert (service.poll(), replay.poll()) == (None, None)
                return any(summary["accuracy"] for summary in cluster.read_values("demo.metrics"))

            wait_until(has_scored_labels, interval_seconds=1)
            assert cluster.read_values("demo.predictions")
            assert not cluster.read_values("demo.dead")
            assert list(Path(image.environment["NUMBA_CACHE_DIR"]).rglob("*.nbc"))
            service.terminate()
            assert service.wait() == 0
