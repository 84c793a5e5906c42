"""The files under deploy/ agree with the service and with each other."""

import json
import re
import shlex
import shutil
from urllib.request import urlopen

import pytest
import typer.main
import yaml
from prometheus_client import CollectorRegistry

from benchmarks import sizing
from stream_tsc.cli import app
from stream_tsc.config.loader import resolve_settings
from stream_tsc.config.settings import ServiceSettings
from stream_tsc.kafka.config import SECRET_KEYS, get_environment_variable_name
from stream_tsc.service.observability.health import Health
from stream_tsc.service.observability.http_server import serve_endpoints
from stream_tsc.service.runtime.worker import SHUTDOWN_TIMEOUT_SECONDS
from tests.support.deployment import (
    DEPLOY,
    ROOT,
    load_compose_services,
    parse_dockerfile,
    run_program,
)
from tests.support.kafka.harness import COMMAND

IMAGE = dict(parse_dockerfile())  # the last instruction of each keyword, from the final stage
IMAGE_ENVIRONMENT = dict(pair.split("=") for pair in IMAGE["ENV"].split())
UNIT = (DEPLOY / "systemd/stream-tsc.service").read_text()


def parse_command(arguments):
    """Return the parsed parameters. Raises if the command or a flag does not exist."""
    name, *remainder = arguments
    return typer.main.get_command(app).commands[name].make_context(name, remainder).params


def render_kustomization(directory):
    documents = yaml.safe_load_all(run_program("kubectl", "kustomize", DEPLOY / directory))
    return {document["kind"]: document for document in documents}


@pytest.fixture(scope="module")
def services():
    return load_compose_services()


@pytest.fixture(scope="module")
def manifests():
    return render_kustomization("kubernetes")


@pytest.fixture
def pod(manifests):
    return manifests["Deployment"]["spec"]["template"]["spec"]


def test_every_environment_variable_is_a_non_secret_setting():
    names = [
        "Dockerfile",
        "compose.yaml",
        "kubernetes/*/*",
        "systemd/*",
        "../docs/guides/deployment.md",
    ]
    text = "".join(path.read_text() for name in names for path in DEPLOY.glob(name))
    used = set(re.findall(r"STREAM_TSC_[A-Z_]+", re.sub(r"(?m)^ *#.*", "", text)))
    assert get_environment_variable_name("brokers") in used
    assert used <= {
        get_environment_variable_name(key)
        for key in ServiceSettings.__struct_fields__
        if key not in SECRET_KEYS
    }


def test_build_context_matches_dockerfile_copy_sources():
    copies = [
        remainder
        for keyword, remainder in parse_dockerfile()
        if keyword == "COPY" and "--from" not in remainder
    ]
    sources = {source for remainder in copies for source in remainder.split()[:-1]}
    assert sources == set(re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()))
    assert all((ROOT / source).exists() for source in sources)


def test_compose_publishes_ports_only_on_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}


def test_compose_bind_mounts_exist_and_are_read_only(services):
    volumes = [volume for service in services.values() for volume in service.get("volumes", [])]
    binds = [volume for volume in volumes if volume["type"] == "bind"]
    assert binds
    for bind in binds:
        assert (DEPLOY / bind["source"]).is_dir()
        assert bind["read_only"]


def test_compose_services_use_consistent_paths_topics_and_ports(services):
    parameters = {
        name: parse_command(definition["command"])
        for name, definition in services.items()
        if "build" in definition
    }
    service = services["stream-tsc"]
    settings = resolve_settings(
        ServiceSettings, parameters["stream-tsc"], IMAGE_ENVIRONMENT | service["environment"]
    )
    assert settings.model == str(parameters["train"]["output"])
    assert settings.topic == parameters["replay"]["topic"]
    assert settings.labels_topic == parameters["replay"]["labels_topic"]
    assert f"--topic {settings.topic} " in shlex.join(services["topic"]["command"])
    assert f"//{settings.brokers}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    conditions = {
        name: definition["condition"] for name, definition in service["depends_on"].items()
    }
    assert conditions == dict.fromkeys(["topic", "train"], "service_completed_successfully")

    (job,) = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"][0]["targets"] == [f"stream-tsc:{settings.metrics_port}"]
    assert settings.metrics_host == "0.0.0.0"


def test_grafana_has_no_admin_and_anonymous_role_is_viewer(services):
    environment = services["grafana"]["environment"]
    assert environment["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert environment["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_base_kustomization_has_no_custom_resources_or_secrets():
    kinds = {"ConfigMap", "Deployment", "PersistentVolumeClaim", "PodDisruptionBudget", "Service"}
    assert set(render_kustomization("kubernetes/base")) == kinds


def test_pod_settings_are_valid_and_referenced_files_are_mounted(manifests, pod):
    (container,) = pod["containers"]
    assert (
        container["envFrom"][0]["configMapRef"]["name"]
        == (manifests["ConfigMap"]["metadata"]["name"])
    )
    container_environment = {
        entry["name"]: entry.get("value", "from a secret") for entry in container["env"]
    }
    environment = IMAGE_ENVIRONMENT | manifests["ConfigMap"]["data"] | container_environment
    settings = resolve_settings(ServiceSettings, parse_command(container["args"]), environment)
    assert settings.is_tls_enabled
    assert container["ports"] == [{"name": "metrics", "containerPort": settings.metrics_port}]
    assert pod["enableServiceLinks"] is False
    assert pod["terminationGracePeriodSeconds"] > 2 * SHUTDOWN_TIMEOUT_SECONDS

    mounts = {entry["mountPath"]: entry for entry in container["volumeMounts"]}
    for path in settings.model, settings.sasl_password_file, settings.tls_ca_file:
        assert "subPath" not in mounts[path.rpartition("/")[0]]
    writable = [path for path, mount in mounts.items() if not mount.get("readOnly")]
    assert writable == json.loads(IMAGE["VOLUME"])
    for key in "NUMBA_CACHE_DIR", "TMPDIR":
        assert environment[key].startswith(tuple(writable))


def test_pods_meet_restricted_pod_security_standard(pod):
    for spec in pod, render_kustomization("kubernetes/uploader")["Pod"]["spec"]:
        context = spec["securityContext"]
        assert f"{context['runAsUser']}:{context['runAsGroup']}" == IMAGE["USER"]
        assert context["runAsNonRoot"]
        assert context["seccompProfile"] == {"type": "RuntimeDefault"}
        assert spec["containers"][0]["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }


def test_only_readiness_probe_fails_before_worker_is_ready(pod):
    (container,), health = pod["containers"], Health(stuck_seconds=3600)
    with serve_endpoints("127.0.0.1", 0, CollectorRegistry(), health) as port:

        def get_probe_status(kind):
            path = container[f"{kind}Probe"]["httpGet"]["path"]
            with urlopen(f"http://127.0.0.1:{port}{path}") as response:
                return response.status

        assert get_probe_status("startup") == get_probe_status("liveness") == 200
        with pytest.raises(OSError, match="503"):
            get_probe_status("readiness")
        health.record_heartbeat(serving=True)
        assert get_probe_status("readiness") == 200


def test_selectors_match_worker_labels(manifests):
    labels = manifests["Deployment"]["spec"]["template"]["metadata"]["labels"]
    service, monitor = manifests["Service"], manifests["ServiceMonitor"]["spec"]
    assert manifests["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert service["spec"]["selector"] == labels
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "stream-tsc"


def test_keda_trigger_uses_worker_consumer_group(manifests):
    scaling, data = manifests["ScaledObject"]["spec"], manifests["ConfigMap"]["data"]
    trigger = scaling["triggers"][0]["metadata"]
    assert scaling["scaleTargetRef"]["name"] == manifests["Deployment"]["metadata"]["name"]
    assert "replicas" not in manifests["Deployment"]["spec"]
    assert scaling["minReplicaCount"] > 0
    assert all(isinstance(value, str) for value in trigger.values())
    for field, key in {
        "bootstrapServers": "brokers",
        "consumerGroup": "name",
        "topic": "topic",
    }.items():
        assert trigger[f"{field}FromEnv"] == get_environment_variable_name(key)
        assert get_environment_variable_name(key) in data


def test_systemd_accepts_the_unit(tmp_path):
    program, *arguments = re.search(r"(?m)^ExecStart=(.*)", UNIT)[1].split()
    assert parse_command(arguments)["config"]
    unit = tmp_path / "stream-tsc.service"
    unit.write_text(UNIT.replace(program, str(COMMAND)))
    shutil.copytree(DEPLOY / "systemd", f"{unit}.d")
    assert run_program("systemd-analyze", "verify", unit) == ""


def test_sizing_docs_match_sizing_script_output():
    page = (ROOT / "docs/guides/sizing.md").read_text()
    for rows in sizing.format_rate_rows(), sizing.format_fleet_rows():
        assert "\n".join(rows) in page
