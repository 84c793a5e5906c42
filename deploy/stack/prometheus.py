"""A Prometheus on loopback that scrapes local workers."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from deploy.kafka.broker import HOST
from deploy.stack.child_process import ChildProcess
from deploy.stack.loopback import is_endpoint_ready

ALERT_RULES_PATH = Path(__file__).parents[1] / "prometheus" / "alerts.yml"


def describe_missing_prometheus() -> str | None:
    """Return installation instructions if prometheus or promtool is missing, or else None."""
    if shutil.which("prometheus") and shutil.which("promtool"):
        return None
    return "Prometheus is not installed: `apt install prometheus` or `brew install prometheus`"


@contextmanager
def run_prometheus(
    directory: Path,
    port: int,
    worker_ports: Sequence[int],
    interval: str = "5s",
    rules_path: Path = ALERT_RULES_PATH,
) -> Iterator[ChildProcess]:
    """Run Prometheus on `port`, scraping `worker_ports`. Its data and log are in `directory`."""
    targets = [f"{HOST}:{worker_port}" for worker_port in worker_ports]
    settings = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [str(rules_path.resolve(strict=True))],
        "scrape_configs": [{"job_name": "stream-tsc", "static_configs": [{"targets": targets}]}],
    }
    config = directory / "prometheus.yml"
    config.write_text(json.dumps(settings))  # JSON is YAML
    command = [
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={directory / 'prometheus'}",
        f"--web.listen-address={HOST}:{port}",
    ]
    with ChildProcess("prometheus", command, directory) as child:
        child.wait_until(lambda: is_endpoint_ready(port, "/-/ready"))
        yield child
