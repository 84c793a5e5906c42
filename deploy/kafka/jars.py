"""Downloads Apache Kafka's jars with Maven, and caches them in the user's cache directory."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")


class BrokerError(Exception):
    """The local Kafka node could not be downloaded or started, or has exited."""


def describe_missing_tools() -> str | None:
    """Return installation instructions if Java or Maven is missing, or else None."""
    if shutil.which("java") and (_get_cache_directory().is_dir() or shutil.which("mvn")):
        return None
    return (
        "the local Kafka node needs Java 25 and Maven: "
        "`apt install openjdk-25-jdk-headless maven` or `brew install maven`"
    )


def fetch_jars() -> Path:
    """Return the directory of the jars, downloading them if they are not cached."""
    if missing_tools_message := describe_missing_tools():
        raise BrokerError(missing_tools_message)
    cache = _get_cache_directory()
    if cache.is_dir():
        return cache
    print(f"Fetching Apache Kafka into {cache}", file=sys.stderr)
    cache.parent.mkdir(parents=True, exist_ok=True)
    # Rename on completion, so that an interrupted download never appears in the cache.
    with tempfile.TemporaryDirectory(dir=cache.parent) as temp_directory:
        download_directory = Path(temp_directory, "jars")
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={download_directory}"]
        maven = subprocess.run(
            ["mvn", "--batch-mode", "--quiet", "--file", shutil.copy(POM, temp_directory), *goal],
            capture_output=True,
            text=True,
        )
        if maven.returncode:
            raise BrokerError(f"Maven could not fetch Apache Kafka:\n{maven.stdout}{maven.stderr}")
        if not cache.is_dir():
            download_directory.rename(cache)
    return cache


def _get_cache_directory() -> Path:
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache_root / "stream-tsc" / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
