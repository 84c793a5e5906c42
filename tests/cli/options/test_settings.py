import inspect

import msgspec
import typer

from stream_tsc.cli import app
from stream_tsc.cli.commands.replay import replay_recording
from stream_tsc.cli.commands.run import run_service
from stream_tsc.config.settings import ServiceSettings
from stream_tsc.kafka.config import KEYS_WITHOUT_FLAGS, ConnectionSettings


def test_every_setting_except_secrets_has_flag():
    settings = set(ServiceSettings.__struct_fields__) - {*KEYS_WITHOUT_FLAGS, "input"}
    assert set(inspect.signature(run_service).parameters) == settings | {"context", "config"}
    connection_settings = settings & set(ConnectionSettings.__struct_fields__)
    assert connection_settings <= set(inspect.signature(replay_recording).parameters)


def test_run_flags_default_to_none_and_display_setting_defaults():
    options = {option.name: option for option in typer.main.get_command(app).commands["run"].params}
    defaults = {field.name: field.default for field in msgspec.structs.fields(ServiceSettings)}
    assert all(option.default is None for option in options.values())
    for name in "client", "metrics_port", "commit_seconds", "debounce":
        assert options[name].show_default == str(defaults[name])
