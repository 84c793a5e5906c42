import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from signal import SIGTERM
from time import monotonic

import pytest
from kafka.admin import UserScramCredentialUpsertion

from stream_tsc.config.settings import OUTPUT_TOPIC_SUFFIXES, ServiceSettings
from stream_tsc.kafka.admin import create_connector
from stream_tsc.kafka.config import ConnectionSettings
from stream_tsc.kafka.protocols import AuthorizationError, ConnectorError, RetriableError
from stream_tsc.service.runtime.server import run_server
from tests.support.documentation import DOCS
from tests.support.kafka.harness import (
    CLIENT,
    TIMEOUT_SECONDS,
    ClusterClient,
    ServiceProcess,
    run_stream_tsc,
    wait_until,
)
from tests.support.kafka.samples import compute_window_ends, get_last_sample_indices, make_messages
from tests.support.kafka.secured_broker import (
    PASSWORD,
    create_secured_broker,
    make_acl,
    make_unsigned_token,
    serve_token_endpoint,
)

pytestmark = pytest.mark.kafka

SCRAM = {"sasl_mechanism": "SCRAM-SHA-512", "sasl_username": "root", "sasl_password": PASSWORD}
SCRAM_256 = SCRAM | {"sasl_mechanism": "SCRAM-SHA-256"}
PLAIN = SCRAM | {"sasl_mechanism": "PLAIN"}
PLAINTEXT = {"tls_ca_file": None}


class SecuredCluster:
    def __init__(self, directory, addresses):
        self.directory, self.addresses = directory, addresses
        self.cluster = ClusterClient(addresses["PLAINTEXT"])

    def get_settings(self, listener, **overrides):
        settings = {"client": CLIENT, "tls_ca_file": "ca.pem"} | overrides
        paths = {
            k: str(self.directory / v) for k, v in settings.items() if v and k.endswith("_file")
        }
        return {"brokers": self.addresses[listener]} | settings | paths

    def connect(self, listener, **overrides):
        return closing(
            create_connector(ConnectionSettings(**self.get_settings(listener, **overrides)))
        )

    def add_user(self, user, mechanism="SCRAM-SHA-512", password=PASSWORD):
        credential = UserScramCredentialUpsertion(user, mechanism, password)
        self.cluster.admin.alter_user_scram_credentials([credential])

        def can_log_in():
            login = {"sasl_mechanism": mechanism, "sasl_username": user, "sasl_password": password}
            with suppress(ConnectorError), self.connect("SASL", **login):
                return True

        wait_until(can_log_in)

    def create_output_topics(self, name):
        for kind in OUTPUT_TOPIC_SUFFIXES:
            policy = "compact" if kind == "state" else "delete"
            self.cluster.create_topic(f"{name}.{kind}", configs={"cleanup.policy": policy})


@pytest.fixture(scope="module")
def node(broker, tmp_path_factory):
    directory = tmp_path_factory.mktemp("secured")
    broker_node, addresses = create_secured_broker(directory)
    broker_node.start()
    try:
        node = SecuredCluster(directory, addresses)
        with closing(node.cluster):
            node.add_user("root")
            node.add_user("root", "SCRAM-SHA-256")
            node.cluster.create_topic("known", 2)
            yield node
    finally:
        broker_node.kill()


def parse_documented_acls(name, topic):
    document = (DOCS / "guides/security.md").read_text()
    rows = re.findall(r"^\| (\w+) \| (Topic|Group|Transactional id) \| (.+) \|$", document, re.M)
    return {
        (operation, resource): make_acl(
            name,
            operation.replace("Configs", "_Configs").upper(),
            kind.replace(" ", "_").upper(),
            resource.replace("NAME", name).replace("TOPIC", topic),
            "PREFIXED" if "prefix" in resources else "LITERAL",
        )
        for operation, kind, resources in rows
        for resource in re.findall("`(.+?)`", resources)
    }


def grant_acls(node, name, topic, without=None):
    node.cluster.create_topic(topic)
    acls = parse_documented_acls(name, topic)
    if without:
        del acls[without]
    assert not node.cluster.admin.create_acls(list(acls.values()))["failed"]
    node.add_user(name)  # metadata is applied in order, so the ACLs are now active too


def test_service_runs_with_scram_over_tls_and_documented_acls(
    node, model, model_path, name, topic, tmp_path
):
    node.create_output_topics(name)
    grant_acls(node, name, topic)
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    config = tmp_path / "run.toml"
    config.write_text(f"""
        brokers = "{node.addresses["SASL"]}"
        name = "{name}"
        topic = "{topic}"
        tls_ca_file = "{node.directory / "ca.pem"}"
        sasl_mechanism = "SCRAM-SHA-512"
        sasl_username = "{name}"
        sasl_password_file = "password"
        [client_settings]
        compression_type = "zstd"
        max_poll_records = 50
    """)

    def read_predictions():
        return get_last_sample_indices(node.cluster.read_values(f"{name}.predictions"))

    for first, end in (0, 100), (100, 200):  # the second worker reads the first one's snapshot
        with closing(
            ServiceProcess(model_path, "--config", config, "--summary-seconds", 0.2)
        ) as service:
            node.cluster.send_messages(topic, [*make_messages(model, first, end), b"junk"], b"pump")
            service.wait_until(lambda: read_predictions() == compute_window_ends(model, 0, end))  # noqa: B023
            assert (
                service.get_metric("cold_starts_total")
                == service.get_metric("interruptions_total")
                == 0
            )
            metrics_text = service.http_get("/metrics")[1]
            service.stop(SIGTERM)
            assert "open=1" not in metrics_text + service.read_log()
    assert len(node.cluster.read_records(f"{name}.dead")) == 2


def test_transaction_admin_needs_only_the_documented_acls(node, client, name, topic):
    node.create_output_topics(name)
    grant_acls(node, name, topic)
    transactional_id = f"{name}.0"
    partitions = [(f"{name}.{kind}", 0) for kind in OUTPUT_TOPIC_SUFFIXES]
    with (
        node.connect("SASL", client=client, **SCRAM | {"sasl_username": name}) as connector,
        closing(connector.open_transaction_admin()) as admin,
    ):

        def has_written_markers():
            with suppress(RetriableError):  # while the broker creates its internal topics
                admin.write_markers(transactional_id, partitions, name, commit=True)
                return True

        wait_until(has_written_markers)
        assert admin.is_committed(transactional_id)
        assert admin.get_group_offsets(name) == {}
        end_offsets = connector.get_end_offsets(partitions)
        assert all(end_offsets[partition].last_stable_offset > 0 for partition in partitions)
        assert connector.get_default_replication_factor() is None
        with pytest.raises(AuthorizationError):
            admin.write_markers(transactional_id, [(topic, 0)], None, commit=True)
        with pytest.raises(AuthorizationError):
            admin.is_committed("unauthorized")


def test_password_file_is_reloaded_and_revoked_password_stops_service(
    node, model_path, name, topic
):
    node.create_output_topics(name)
    grant_acls(node, name, topic)
    password_path = node.directory / name
    password_path.write_text(PASSWORD)
    login = {"sasl_mechanism": "SCRAM-SHA-512", "sasl_username": name, "sasl_password_file": name}
    # No summaries: an in-flight write would first be retried for a minute.
    settings = node.get_settings("SASL", name=name, topic=topic, summary_seconds=3600, **login)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    with closing(ServiceProcess(model_path, *flags)) as service:
        service.wait_until_ready()
        password_path.write_text("second secret")
        node.add_user(name, password="second secret")
        service.wait_until(lambda: service.get_metric("interruptions_total") > 0)
        service.wait_until_ready()
        node.add_user(name, password="third secret")
        assert service.process.wait(TIMEOUT_SECONDS) == 1
        assert "wrong user name or password" in service.read_log().splitlines()[-1]
        assert not re.search("Traceback|second secret", service.read_log())


def test_replay_authenticates_and_reports_wrong_password(node, topic, tmp_path, monkeypatch):
    (tmp_path / "recording.csv").write_text("x\n1\n2\n3\n")
    monkeypatch.setenv("STREAM_TSC_BROKERS", node.addresses["SASL"])
    monkeypatch.setenv("SSL_CERT_FILE", str(node.directory / "ca.pem"))  # the system's trust store
    command = ["replay", tmp_path / "recording.csv", "--topic", topic, "--rate", 50]
    command += ["--sasl-mechanism", "PLAIN", "--sasl-username", "root"]
    monkeypatch.setenv("STREAM_TSC_SASL_PASSWORD", "hunter2")
    cause = "wrong user name or password for PLAIN"
    expected = f"error: cannot connect to Kafka at {node.addresses['SASL']}: {cause}\n"
    assert run_stream_tsc(*command).stderr == expected
    monkeypatch.setenv("STREAM_TSC_SASL_PASSWORD", PASSWORD)
    assert run_stream_tsc(*command).stderr == ""
    assert len(node.cluster.read_records(topic)) == 3


@pytest.mark.parametrize(
    ("listener", "overrides"),
    [
        ("TLS", {}),
        ("MTLS", {"tls_cert_file": "client.pem", "tls_key_password": PASSWORD}),
        ("SASL", PLAIN),
        ("SASL", SCRAM_256),
        ("OPEN", SCRAM_256 | PLAINTEXT | {"tls": False}),
    ],
)
def test_each_listener_round_trips_a_large_record(node, client, topic, listener, overrides):
    record = b"key", bytes(range(256)) * 2048
    with node.connect(listener, client=client, **overrides) as connector:
        connector.create_topic(topic, 1)
        with closing(connector.create_producer()) as producer:
            producer.send_and_wait(topic, 0, [record])
        assert list(connector.read_partition(topic, 0, 0)) == [record]


def test_scram_username_is_escaped(node, client):
    node.add_user("cn=pump,ou=plant")
    login = SCRAM | {"client": client, "sasl_username": "cn=pump,ou=plant"}
    with node.connect("SASL", **login) as connector, pytest.raises(AuthorizationError):
        connector.get_partition_count("known")


def test_token_file_is_read_for_each_login(node, client):
    login = {"client": client, "sasl_mechanism": "OAUTHBEARER", "oauth_token_file": "token"}
    (node.directory / "token").write_text(f"{make_unsigned_token()}\n")
    with node.connect("SASL", **login) as connector:
        assert connector.get_partition_count("known") == 2
        (node.directory / "token").write_text(make_unsigned_token(-60))

        def is_rejected():
            with suppress(RetriableError):
                return not connector.get_partition_count("known")
            return True

        wait_until(is_rejected)
    with pytest.raises(ConnectorError, match="refused the OAUTHBEARER token"):
        node.connect("SASL", **login)


def test_client_credentials_fetch_one_token_for_all_clients(node, client):
    token_response = 200, {"access_token": make_unsigned_token(), "expires_in": 600}
    login = {"sasl_mechanism": "OAUTHBEARER", "oauth_client_id": "app", "oauth_scope": "kafka"}
    with serve_token_endpoint(token_response, (401, {})) as (url, requests):
        login |= {"client": client, "oauth_token_url": url, "oauth_client_secret": "a:b"}
        with node.connect("SASL", **login) as connector:
            assert list(connector.read_partition("known", 0, 0)) == []
        assert requests == [("app:a%3Ab", "grant_type=client_credentials&scope=kafka")]
        with pytest.raises(ConnectorError, match=r"rejected the token request \(HTTP 401\)"):
            node.connect("SASL", **login)


def test_each_connection_failure_reports_its_cause(node, client):
    hostname_address = {"brokers": node.addresses["TLS"].replace("127.0.0.1", "localhost")}
    wrong_password = {"sasl_password": "hunter2"}
    cases = [
        ("SASL", SCRAM | wrong_password, ConnectorError, "wrong user name or password"),
        ("SASL", PLAIN | wrong_password, ConnectorError, "wrong user name or password"),
        ("SASL", SCRAM | PLAINTEXT, ConnectorError, "certificate is not trusted"),
        ("TLS", {"tls_ca_file": "other-ca.pem"}, ConnectorError, "certificate is not trusted"),
        ("TLS", hostname_address, ConnectorError, "for another host name"),
        ("MTLS", {}, ConnectorError, "requires a client certificate"),
        (
            "MTLS",
            {"tls_cert_file": "untrusted-client.pem"},
            ConnectorError,
            "not accept the client cert",
        ),
        ("TLS", SCRAM, ConnectorError, "does not use SASL"),
        ("OPEN", PLAIN | PLAINTEXT | {"tls": False}, ConnectorError, "does not offer PLAIN"),
        ("TLS", PLAINTEXT, RetriableError, "if this port uses TLS, give --tls"),
        ("OPEN", SCRAM_256 | PLAINTEXT, RetriableError, "check that this port uses TLS"),
        ("SASL", {}, RetriableError, "may need sasl_mechanism"),
    ]
    with ThreadPoolExecutor(len(cases)) as pool:
        attempts = [
            pool.submit(node.connect, listener, client=client, **overrides)
            for listener, overrides, *_ in cases
        ]
    for attempt, (*_, kind, expected_text) in zip(attempts, cases, strict=True):
        error = attempt.exception()
        assert isinstance(error, kind), (expected_text, error)
        assert expected_text in str(error)
        assert not re.search("hunter2|open=1", str(error))


def test_unresponsive_tls_port_times_out_without_leaking_a_thread(client, unresponsive_address):
    initial_threads = set(threading.enumerate())
    settings = ConnectionSettings(
        client=client,
        brokers=unresponsive_address,
        tls=True,
        client_settings={"bootstrap_timeout_ms": 300},
    )
    with pytest.raises(RetriableError, match="no Kafka broker answered"):
        create_connector(settings)
    wait_until(lambda: set(threading.enumerate()) <= initial_threads)


class DeadlineStopSignal:
    """Replaces the signal handler, so that a service that retries indefinitely fails the test."""

    def __init__(self):
        self._deadline = monotonic() + TIMEOUT_SECONDS / 2

    def is_stopping(self):
        return monotonic() > self._deadline


def get_denied_message(node, model_path, name, topic):
    login = node.get_settings("SASL", **SCRAM | {"sasl_username": name})
    with pytest.raises(AuthorizationError) as caught:
        run_server(
            ServiceSettings(model=str(model_path), name=name, topic=topic, metrics_port=0, **login),
            DeadlineStopSignal(),
        )
    return str(caught.value)


def test_missing_topics_are_listed_with_the_acls(node, model_path, name, topic):
    grant_acls(node, name, topic)
    node.cluster.create_topic(f"{name}.metrics")
    message = (
        get_denied_message(node, model_path, name, topic)
        .replace(topic, "TOPIC")
        .replace(name, "NAME")
    )
    missing = re.findall(r"(\S+): partitions=1", message)
    assert missing == [
        f"NAME.{kind}" for kind in ("predictions", "events", "drift", "dead", "state")
    ]
    assert "cleanup.policy=compact" in message
    listed_acls = re.findall(r"^  (\w+) on .* (\S+)$", message, re.M)
    assert set(listed_acls) == set(parse_documented_acls(name, topic))


@pytest.mark.parametrize(
    ("missing_acl", "expected_text"),
    [
        (("Read", "TOPIC"), "Topic ACL"),
        (("Read", "NAME"), "Group ACL"),
        (("Write", "NAME."), "TransactionalId ACL"),
        (("Write", "NAME.predictions"), "Topic ACL"),
        (("DescribeConfigs", "NAME.state"), "lacks DescribeConfigs"),
    ],
)
def test_missing_acl_stops_service(
    node, model, model_path, name, topic, missing_acl, expected_text
):
    node.create_output_topics(name)
    visible_topics = topic, f"{name}.predictions"  # otherwise their metadata lookup fails first
    node.cluster.admin.create_acls(
        [make_acl(name, "DESCRIBE", "TOPIC", visible_topic) for visible_topic in visible_topics]
    )
    grant_acls(node, name, topic, without=missing_acl)
    node.cluster.send_messages(topic, make_messages(model, 0, 100), b"pump")
    message = get_denied_message(node, model_path, name, topic)
    assert expected_text in message
    assert "at-least-once" not in message
