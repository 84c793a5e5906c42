import os
import socket
import uuid
from contextlib import ExitStack, closing

import pytest

from deploy.kafka import Broker, describe_missing_tools
from deploy.kafka.broker import HOST
from stream_tsc.pipeline import Pipeline
from tests.support.deployment import skip_or_fail_in_ci
from tests.support.kafka.chaos import PARTITION_COUNT, SEED, ChaosHarness
from tests.support.kafka.harness import (
    CLIENTS,
    SHORT_TIMEOUT_PROPERTIES,
    ClusterClient,
    ServiceProcess,
)
from tests.support.kafka.load_generator import LoadGenerator
from tests.support.models import make_random_model

# These brokers are too short-lived to benefit from the JVM's optimizing compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")


@pytest.fixture(params=CLIENTS)
def client(request):
    """The name of each client, for tests of behavior that the adapters implement."""
    return request.param


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if missing_tools_message := describe_missing_tools():
        skip_or_fail_in_ci(missing_tools_message)
    with Broker(tmp_path_factory.mktemp("kafka"), properties=SHORT_TIMEOUT_PROPERTIES) as node:
        yield node


@pytest.fixture(scope="session")
def cluster(broker):
    with closing(ClusterClient(broker.address)) as clients:
        yield clients


@pytest.fixture(scope="session")
def model():
    model = make_random_model()
    Pipeline(model).warm_up()  # populates the numba cache for the workers
    return model


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.stsc"
    model.save(path)
    return path


@pytest.fixture
def closed_address():
    """A reserved port that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        yield f"{HOST}:{reserved.getsockname()[1]}"


@pytest.fixture
def unresponsive_address():
    """A port that accepts connections and never responds."""
    with socket.create_server((HOST, 0)) as server:
        yield f"{HOST}:{server.getsockname()[1]}"


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def topic(name):
    return f"{name}-samples"


@pytest.fixture
def start_service(broker, model_path, name, topic):
    with ExitStack() as stack:

        def start_service(*flags, path=model_path, **options):
            connection_flags = ["--name", name, "--brokers", broker.address, "--topic", topic]
            service = ServiceProcess(path, *connection_flags, *flags, **options)
            return stack.enter_context(closing(service))

        yield start_service


@pytest.fixture
def chaos(cluster, start_service, model, name, topic):
    cluster.create_topic(topic, PARTITION_COUNT)
    with closing(LoadGenerator(cluster.address, topic, model.channels, SEED)) as load_generator:
        yield ChaosHarness(cluster, name, load_generator, start_service)
