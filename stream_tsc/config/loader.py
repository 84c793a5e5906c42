"""Loads settings from flags, STREAM_TSC_* variables and a TOML file, in that precedence order."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.errors import InputError
from stream_tsc.kafka.config import (
    KEYS_WITHOUT_FLAGS,
    REDACTED_KEYS,
    SECRET_KEYS,
    ConnectionSettings,
    get_environment_variable_name,
)
from stream_tsc.serialization.mapping import FieldMapping

CONFIG_FILE_KEYS = [key for key in ServiceSettings.__struct_fields__ if key not in SECRET_KEYS]


def resolve_settings[T: ConnectionSettings](
    settings_class: type[T], flags: Mapping[str, Any], environment: Mapping[str, str]
) -> T:
    """Build `settings_class` from `flags`, `environment` and the config file that they name.

    A flag of None and an empty variable count as unset. All commands share one config file, so it
    may contain settings that `settings_class` does not have.
    """
    config_path = flags.get("config") or environment.get(get_environment_variable_name("config"))
    file_values = _read_config_file(Path(config_path)) if config_path else {}
    values = {}
    for field in msgspec.structs.fields(settings_class):
        key = field.name
        flag, variable = format_flag(key), get_environment_variable_name(key)
        sources = {
            flag: None if key in KEYS_WITHOUT_FLAGS else flags.get(key),
            variable: environment.get(variable) or None,
            f"{key} in {config_path}": file_values.get(key),
        }
        source = next((source for source, value in sources.items() if value is not None), None)
        if source is not None:
            values[key] = _convert_value(sources[source], field, source)
        elif field.required:
            raise InputError(
                f"the setting {key} is missing: set {flag}, {variable}, "
                f"or {key} in the --config file"
            )
    return settings_class(**values)


def format_flag(key: str) -> str:
    """Return the command-line spelling of the setting `key`."""
    return "MODEL" if key == "model" else f"--{key.replace('_', '-')}"


def _convert_value(value: Any, field: msgspec.structs.FieldInfo, source: str) -> Any:
    if field.name == "input":
        return _convert_field_mapping(value, source)
    is_table = field.name == "client_settings"
    try:
        if is_table and isinstance(value, str):
            return msgspec.json.decode(value, type=field.type)
        return msgspec.convert(value, field.type, strict=False)
    except ValueError as error:
        if field.name in REDACTED_KEYS:
            expected = "a table (a JSON object in a variable)" if is_table else "UTF-8 text"
            raise InputError(f"{source} must be {expected}") from None
        description = "a table or list" if isinstance(value, dict | list) else repr(value)
        raise InputError(f"{source} cannot be {description}: {error}") from None


def _convert_field_mapping(value: Any, source: str) -> FieldMapping:
    try:
        table = msgspec.json.decode(value) if isinstance(value, str) else value
        for key in table if isinstance(table, dict) else ():
            _validate_key(key, FieldMapping.__struct_fields__, source)
        return msgspec.convert(table, FieldMapping)
    except msgspec.DecodeError as error:
        raise InputError(f"{source} is not a valid mapping: {error}") from None


def _validate_key(key: str, valid_keys: Sequence[str], source: object) -> None:
    if key not in valid_keys:
        matches = get_close_matches(key, valid_keys, n=1)
        hint = f"did you mean {matches[0]}?" if matches else f"valid: {', '.join(valid_keys)}"
        if key in CONFIG_FILE_KEYS:
            hint = "move it above the [input] line"
        raise InputError(f"{source} has an unknown setting {key!r}; {hint}")


def _read_config_file(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path`, resolving file settings relative to its directory."""
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        # Report only the position: the parser's message can quote a secret from the file.
        position = "".join(re.findall(r" \(at [\w ,]+\)$", str(error)))
        raise InputError(f"{path} is not valid TOML{position}") from None
    for key in config:
        if key in SECRET_KEYS:
            variable = get_environment_variable_name(key)
            raise InputError(f"{path} must not contain {key}; set {variable} or {key}_file")
        _validate_key(key, CONFIG_FILE_KEYS, path)
    for table in [config, config["input"]] if isinstance(config.get("input"), dict) else [config]:
        for key, value in table.items():
            if (key == "model" or key.endswith("_file")) and isinstance(value, str):
                table[key] = str(path.parent / value)
    return config
