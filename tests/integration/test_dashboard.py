"""Runs the dashboard's queries against a real Prometheus that scrapes real workers."""

import json
import math
import re
import subprocess
from urllib.parse import urlencode

import numpy as np
import pytest

from deploy.grafana.dashboard import DASHBOARD_PATH
from deploy.kafka import find_free_ports
from deploy.stack.loopback import http_get
from deploy.stack.prometheus import describe_missing_prometheus, run_prometheus
from stream_tsc.pipeline import Pipeline
from tests.support.deployment import skip_or_fail_in_ci
from tests.support.kafka.harness import wait_until
from tests.support.kafka.samples import EPOCH_MS, encode_message, make_messages
from tests.support.simulated_devices import make_monitored_model, simulate_device

pytestmark = pytest.mark.kafka

SAMPLE_COUNT = 1_000
# The shipped rules have `for` durations of several minutes.
IMMEDIATE_ALERT_RULE = {"alert": "Scale", "expr": 'stream_tsc_open_alarms{kind="scale"} > 0'}


@pytest.fixture
def installed_prometheus():
    if missing_tools_message := describe_missing_prometheus():
        skip_or_fail_in_ci(missing_tools_message)


class DashboardClient:
    """Runs the dashboard's queries for `pipeline` against the Prometheus on `port`."""

    def __init__(self, port, pipeline):
        self._port = port
        text = DASHBOARD_PATH.read_text().replace("${pipeline:percentencode}", pipeline)
        panels = json.loads(text.replace("$__rate_interval", "1m"))["panels"]
        self.queries = {
            panel["title"]: [target["expr"] for target in panel["targets"]]
            for panel in panels
            if panel["type"] != "row"
        }

    def run_query(self, query):
        status, body = http_get(self._port, f"/api/v1/query?{urlencode({'query': query})}")
        assert status == 200, (query, body)
        values = [float(result["value"][1]) for result in json.loads(body)["data"]["result"]]
        return [value for value in values if not math.isnan(value)]

    def query_panel(self, title):
        return self.run_query(self.queries[title][0])

    def find_empty_queries(self):
        """Also queries each metric alone, since `or vector(0)` would hide a misspelled name."""
        queries = {query for panel in self.queries.values() for query in panel}
        metrics = set(re.findall(r"stream_tsc_\w+\{.*?\}", " ".join(queries)))
        return [query for query in queries | metrics if not self.run_query(query)]


@pytest.mark.usefixtures("installed_prometheus")
def test_every_query_returns_data_after_drift_dead_letter_and_labels(
    cluster, start_service, name, topic, tmp_path
):
    model, rng = make_monitored_model(), np.random.default_rng(1)
    labels_topic = f"{name}-labels"
    path = tmp_path / "monitored.stsc"
    rules_path = tmp_path / "rules.yml"
    model.save(path)
    Pipeline(model).warm_up()
    rules_path.write_text(
        json.dumps({"groups": [{"name": "immediate", "rules": [IMMEDIATE_ALERT_RULE]}]})
    )
    cluster.create_topic(topic, 2)
    cluster.create_topic(labels_topic)
    workers = [start_service("--labels-topic", labels_topic, path=path) for _ in range(2)]
    (port,) = find_free_ports(1)
    dashboard = DashboardClient(port, name)

    def send_samples(device, partition, gain=1):
        time = EPOCH_MS + 20 * np.arange(SAMPLE_COUNT)
        message = encode_message(model, device, time, simulate_device(rng, SAMPLE_COUNT) * gain)
        cluster.send_messages(topic, [message], partition=partition)

    def wait_for_dashboard(condition):
        wait_until(
            condition, lambda: "\n".join(dashboard.find_empty_queries()), interval_seconds=0.2
        )

    with run_prometheus(tmp_path, port, [worker.port for worker in workers], "250ms", rules_path):
        wait_for_dashboard(lambda: dashboard.query_panel("Partitions by worker") == [1, 1])
        wait_for_dashboard(lambda: dashboard.query_panel("Workers serving") == [1])
        send_samples("healthy-0", 0)
        send_samples("healthy-1", 1)
        wait_for_dashboard(lambda: dashboard.query_panel("Devices") == [2])
        wait_for_dashboard(
            lambda: (
                dashboard.query_panel("Suspect input")
                == dashboard.query_panel("Firing alerts")
                == [0]
            )
        )
        assert dashboard.query_panel("Live accuracy") == []

        send_samples("wrong-units", 0, gain=np.array([9.81, 9.81, 9.81, 1]))
        cluster.send_messages(topic, [b"not a sample"])
        label = {"start": EPOCH_MS, "end": EPOCH_MS + 20 * SAMPLE_COUNT, "label": model.classes[0]}
        for device in (b"healthy-0", b"healthy-1"):
            cluster.send_messages(labels_topic, [json.dumps(label).encode()], device)
        wait_for_dashboard(lambda: not dashboard.find_empty_queries())
        wait_for_dashboard(
            lambda: (
                dashboard.query_panel("Firing alerts") == [1]
                and dashboard.query_panel("Devices") == [3]
            )
        )
        wait_for_dashboard(
            lambda: (
                dashboard.query_panel("Suspect input") > [0]
                and dashboard.query_panel("Messages refused") > [0]
            )
        )
        assert "scale" in {alarm["kind"] for alarm in cluster.read_values(f"{name}.drift")}
        assert sum(dashboard.query_panel("Class mix")) == pytest.approx(1)
        assert dashboard.query_panel("Workers by model") == [2]

        workers[0].process.kill()
        wait_for_dashboard(lambda: dashboard.query_panel("Workers serving") == [0.5])
        workers[1].process.kill()
        wait_for_dashboard(lambda: dashboard.query_panel("Workers serving") == [0])


@pytest.mark.usefixtures("installed_prometheus")
def test_metrics_pass_promtool_and_cardinality_is_independent_of_device_count(
    cluster, start_service, model, topic
):
    def get_series_keys(device_count):
        service.wait_until(lambda: service.get_metric("active_devices") == device_count)
        service.wait_until(lambda: service.get_metric("predictions_total") == device_count)
        service.wait_until(lambda: "consumer_lag_seconds{" in service.http_get("/metrics")[1])
        return {
            (sample.name, *sorted(sample.labels.items())) for sample in service.scrape_metrics()
        }

    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, model.window))
    service = start_service()
    single_device_keys = get_series_keys(1)
    time = EPOCH_MS + 20 * np.arange(model.window)
    values = np.ones((model.window, len(model.channels)))
    cluster.send_messages(
        topic, [encode_message(model, f"pump-{n}", time, values) for n in range(499)]
    )
    assert get_series_keys(500) == single_device_keys
    assert all("pipeline" in sample.labels for sample in service.scrape_metrics())
    text = service.http_get("/metrics")[1].encode()
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
