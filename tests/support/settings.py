"""Settings shared by the configuration and authentication tests."""

from stream_tsc.config.loader import resolve_settings
from stream_tsc.kafka.config import ConnectionSettings

REQUIRED_SETTINGS = {"model": "m.stsc", "name": "har", "brokers": "kafka:9092", "topic": "samples"}
SECRET = "hunter2"
OAUTH_CONFIG = 'sasl_mechanism = "OAUTHBEARER"\noauth_client_id = "app"\n'
CLIENT_SECRET_ENVIRONMENT = {"STREAM_TSC_OAUTH_CLIENT_SECRET": SECRET}


def load_connection_settings(directory, config_text, environment):
    """Write `config_text` to a config file in `directory`, and resolve it with `environment`."""
    (directory / "run.toml").write_text(config_text)
    environment = {"STREAM_TSC_BROKERS": "127.0.0.1:0"} | environment
    return resolve_settings(ConnectionSettings, {"config": directory / "run.toml"}, environment)
