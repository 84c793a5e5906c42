"""An Apache Kafka node with TLS, SASL and ACLs, and a mock OAuth token endpoint."""

import base64
import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import trustme
from cryptography.hazmat.primitives import serialization
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from deploy.kafka import Broker, find_free_ports

PASSWORD = "sésame, open=1"
SECURITY_PACKAGE = "org.apache.kafka.common.security"
LISTENERS = {
    "PLAINTEXT": "PLAINTEXT",
    "TLS": "SSL",
    "MTLS": "SSL",
    "SASL": "SASL_SSL",
    "OPEN": "SASL_PLAINTEXT",
}


def create_secured_broker(directory):
    """Return the broker and its addresses by listener. Unauthenticated clients are superusers."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    trustme.CA().cert_pem.write_to_path(directory / "other-ca.pem")
    _write_key_and_certificate(authority.issue_cert("127.0.0.1"), directory / "broker.pem")
    _write_key_and_certificate(authority.issue_cert("worker"), directory / "client.pem", PASSWORD)
    _write_key_and_certificate(
        trustme.CA().issue_cert("worker"), directory / "untrusted-client.pem"
    )
    ports = dict(zip([*LISTENERS, "CONTROLLER"], find_free_ports(len(LISTENERS) + 1), strict=True))
    addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
    protocols = LISTENERS | {"CONTROLLER": "PLAINTEXT"}
    scram = f"{SECURITY_PACKAGE}.scram.ScramLoginModule required;"
    plain = f"{SECURITY_PACKAGE}.plain.PlainLoginModule required"
    oauth = f"{SECURITY_PACKAGE}.oauthbearer.OAuthBearerLoginModule required"
    broker_token_claim = 'unsecuredLoginStringClaim_sub="root"'
    escaped = PASSWORD.replace("é", "\\u00e9")
    properties = {
        "listeners": ",".join(f"{name}://{address}" for name, address in addresses.items()),
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "controller.quorum.voters": f"1@{addresses['CONTROLLER']}",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:root;User:worker",
        "ssl.principal.mapping.rules": "RULE:^.*$/worker/",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "ca.pem",
        "listener.name.mtls.ssl.client.auth": "required",
        "connections.max.reauth.ms": 2_000,
        "listener.name.open.sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.open.scram-sha-256.sasl.jaas.config": scram,
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.sasl.plain.sasl.jaas.config": f'{plain} user_root="{escaped}";',
        "listener.name.sasl.oauthbearer.sasl.jaas.config": f"{oauth} {broker_token_claim};",
    }
    return Broker(directory / "node", ports["PLAINTEXT"], properties), addresses


def _write_key_and_certificate(certificate, path, password=None):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    encryption = (
        serialization.BestAvailableEncryption(password.encode())
        if password
        else serialization.NoEncryption()
    )
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    )
    path.write_bytes(pem + certificate.cert_chain_pems[0].bytes())


def make_acl(user, operation, resource_type, name, pattern="LITERAL"):
    resource = ResourcePattern(ResourceType[resource_type], name, ACLResourcePatternType[pattern])
    return ACL(f"User:{user}", "*", ACLOperation[operation], ACLPermissionType.ALLOW, resource)


def make_unsigned_token(lifetime_seconds=600):
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": "root", "iat": now - 3600, "exp": now + lifetime_seconds}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
    return "".join(part.decode().rstrip("=") + "." for part in encoded)


@contextmanager
def serve_token_endpoint(*responses):
    """Yield the endpoint's URL and the list of requests received.

    `responses` are (status, body) pairs, returned in order. The last one repeats.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = responses[min(len(requests), len(responses) - 1)]
            form = self.rfile.read(int(self.headers["Content-Length"])).decode()
            requests.append((base64.b64decode(self.headers["Authorization"][6:]).decode(), form))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/token", requests
        finally:
            server.shutdown()
