"""Connection error messages that all adapters share."""

from stream_tsc.kafka.protocols import Connection, SaslConfig

SASL_NOT_ENABLED = "this port does not use SASL; check the port, or unset sasl_mechanism"
TLS_NOT_ENABLED = "the TLS handshake was interrupted; check that this port uses TLS"
SASL_REQUIRED = "the broker closed the connection; it may need sasl_mechanism"
TLS_REQUIRED = "the broker closed the connection immediately; if this port uses TLS, give --tls"


def describe_timeout(connection: Connection, timeout_seconds: float) -> str:
    return (
        f"no Kafka broker answered at {','.join(connection.brokers)} within {timeout_seconds:g} s; "
        "check --brokers and that the cluster is running"
    )


def describe_authentication_failure(sasl: SaslConfig) -> str:
    if sasl.token_provider:
        return "the broker refused the OAUTHBEARER token; check its expiry, audience and scope"
    return f"wrong user name or password for {sasl.mechanism}"


def describe_unsupported_mechanism(sasl: SaslConfig) -> str:
    return f"the broker does not offer {sasl.mechanism}; check sasl_mechanism"


def describe_client_certificate_failure(connection: Connection, evidence: str) -> str:
    """`evidence` is the TLS alert, or another symptom of the failure."""
    if connection.tls and connection.tls.cert_file:
        return f"the broker does not accept the client certificate in tls_cert_file ({evidence})"
    return f"the broker requires a client certificate; set tls_cert_file ({evidence})"
