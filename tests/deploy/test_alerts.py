import re
import shutil
import subprocess
import sys

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from stream_tsc.service.observability.health import Health
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.runtime.server import create_metrics_registry
from tests.support.deployment import DEPLOY, skip_or_fail_in_ci
from tests.support.documentation import DOCS, get_anchors, read_section
from tests.support.models import make_random_model

PROMETHEUS_DIRECTORY = DEPLOY / "prometheus"
RULES = (PROMETHEUS_DIRECTORY / "alerts.yml").read_text()
RULE_TESTS = (PROMETHEUS_DIRECTORY / "alerts.test.yml").read_text()
ALERTS = dict(re.findall(r"- alert: (\w+)\n((?: {8}.*\n)+)", RULES))


@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool_accepts_config_and_rule_tests(command):
    if not shutil.which("promtool"):
        skip_or_fail_in_ci("install Prometheus for promtool")
    result = subprocess.run(
        ["promtool", *command.split()],
        cwd=PROMETHEUS_DIRECTORY,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_firing_and_inactive_test_cases():
    firing = re.findall(
        r"alertname: (\w+)\s+eval_time: \w+\s+exp_alerts:\s+- exp_labels", RULE_TESTS
    )
    inactive = re.findall(r"alertname: (\w+), eval_time: \w+, exp_alerts: \[\]", RULE_TESTS)
    assert len(ALERTS) == RULES.count("alert:")
    assert set(firing) == set(inactive) == set(ALERTS)


@pytest.mark.parametrize("name", ALERTS)
def test_alert_has_severity_summary_and_runbook_entry(name):
    rule, anchor = ALERTS[name], name.lower()
    assert re.search(r"summary: \S", rule)
    assert f"runbook: docs/guides/runbook.md#{anchor}\n" in rule
    parts = re.findall(r"^\*\*(.+?):\*\* \S", read_section("guides/runbook.md", name), re.MULTILINE)
    assert parts == ["Meaning", "Diagnosis", "Action"]
    column = {"critical": 2, "warning": 3}[re.search(r"severity: (\w+)", rule)[1]]
    rows = [
        line
        for line in read_section("guides/runbook.md", "Runbook").splitlines()
        if line.startswith("|")
    ]
    assert any(f"(#{anchor})" in row.split("|")[column] for row in rows)


def test_every_runbook_entry_has_an_alert():
    entries = {
        anchor
        for anchor in get_anchors(DOCS / "guides/runbook.md")
        if anchor.startswith("streamtsc")
    }
    assert entries == set(map(str.lower, ALERTS))


def scrape_metrics(metrics, health):
    text = generate_latest(create_metrics_registry(metrics, health)).decode()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


@pytest.mark.skipif(sys.platform != "linux", reason="process metrics come from /proc")
def test_every_metric_and_label_value_in_alert_rules_is_exported():
    metrics = Metrics("har", make_random_model())
    metrics.lag, metrics.lag_seconds = {0: 0}, {0: 0.0}
    samples = scrape_metrics(metrics, Health(180))
    selectors = re.findall(r"(stream_tsc_\w+)(?:\{(.*?)\})?", RULES)
    assert selectors
    for name, matchers in selectors:
        series = [sample.labels for sample in samples if sample.name == name]
        assert series, name
        for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
            assert set(values.split("|")) <= {labels[label] for labels in series}, name


def test_health_gauges_expire_without_heartbeats(monkeypatch):
    def get_gauges_at_time(now):
        monkeypatch.setattr("stream_tsc.service.observability.health.monotonic", lambda: now)
        values = {sample.name: sample.value for sample in scrape_metrics(metrics, health)}
        return values["stream_tsc_healthy"], values["stream_tsc_ready"]

    monkeypatch.setattr("stream_tsc.service.observability.health.monotonic", lambda: 0)
    metrics, health = Metrics("har", make_random_model()), Health(180)
    assert get_gauges_at_time(0) == (1, 0)
    health.record_heartbeat(serving=True)
    assert [get_gauges_at_time(now) for now in (1, 60, 200)] == [(1, 1), (1, 0), (0, 0)]
