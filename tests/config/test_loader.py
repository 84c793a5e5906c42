import re

import pytest

from stream_tsc.config.loader import resolve_settings
from stream_tsc.config.settings import ServiceSettings
from stream_tsc.errors import InputError
from tests.support.settings import REQUIRED_SETTINGS


def test_flag_overrides_variable_and_variable_overrides_file(tmp_path):
    config = tmp_path / "run.toml"
    config.write_text('hop = 1\nmetrics_port = 1\nstart = "latest"\n')
    environment = {"STREAM_TSC_HOP": "2", "STREAM_TSC_METRICS_PORT": "2", "STREAM_TSC_START": ""}
    settings = resolve_settings(
        ServiceSettings,
        REQUIRED_SETTINGS | {"hop": None, "metrics_port": 0, "config": config},
        environment,
    )
    assert (settings.metrics_port, settings.hop, settings.start) == (0, 2, "latest")
    assert settings.metrics_host == "127.0.0.1"


def test_config_file_from_variable_supplies_required_settings(tmp_path):
    config = tmp_path / "run.toml"
    config.write_text("".join(f'{key} = "{value}"\n' for key, value in REQUIRED_SETTINGS.items()))
    settings = resolve_settings(ServiceSettings, {}, {"STREAM_TSC_CONFIG": str(config)})
    assert settings == ServiceSettings(**REQUIRED_SETTINGS | {"model": str(tmp_path / "m.stsc")})


@pytest.mark.parametrize(
    ("flags", "environment", "text", "message"),
    [
        ({"name": None}, {}, "", "the setting name is missing: set --name, STREAM_TSC_NAME"),
        ({"hop": 0}, {}, "", "--hop cannot be 0"),
        ({"name": "my model"}, {}, "", "'my model.predictions' is not a valid Kafka topic name"),
        ({"topic": "har.dead"}, {}, "", "input topic har.dead is also an output topic"),
        ({"labels_topic": "har.events"}, {}, "", "input topic har.events is also an output topic"),
        ({"labels_topic": "samples"}, {}, "", "--labels-topic must differ from --topic"),
        ({"mute": "stuck, loud"}, {}, "", "cannot mute 'loud'"),
        ({}, {}, "confidence_floor = 80", "confidence_floor must be from 0 to 1"),
        ({}, {"STREAM_TSC_METRICS_PORT": "http"}, "", "STREAM_TSC_METRICS_PORT cannot be 'http'"),
        ({}, {}, 'start = "now"', "run.toml cannot be 'now'"),
        ({}, {}, "metrics-port = 1", "unknown setting 'metrics-port'; did you mean metrics_port?"),
        ({}, {}, "hop =", "run.toml is not valid TOML"),
    ],
)
def test_invalid_setting_error_names_setting_and_source(
    tmp_path, flags, environment, text, message
):
    config = tmp_path / "run.toml"
    config.write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        resolve_settings(
            ServiceSettings, REQUIRED_SETTINGS | flags | {"config": config}, environment
        )
