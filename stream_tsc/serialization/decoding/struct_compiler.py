"""Compiles field paths to nested msgspec structs, so one call parses and validates a message."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from stream_tsc.errors import InputError
from stream_tsc.serialization.mapping import FieldPath, format_field_path

_INVALID_KEY_CHARACTERS = re.compile(r'["\\\x00-\x1f]')


class LeafField(NamedTuple):
    role: str  # the field's name in error messages
    path: FieldPath
    type: Any
    default: Any = None  # the value if the path is absent from a message


class StructCompiler:
    """Gives a path step the same attribute name in every struct, so they can share getters."""

    def __init__(self) -> None:
        self._attributes: dict[str | int, str] = {}

    def get_attribute_path(self, path: FieldPath) -> str:
        """Return the dotted attribute name of `path`, for `attrgetter`."""
        attributes = self._attributes
        return ".".join(attributes.setdefault(step, f"step_{len(attributes)}") for step in path)

    def compile_struct(self, leaves: Iterable[LeafField], depth: int = 0) -> Any:
        by_step: dict[Any, list[LeafField]] = {}
        for leaf in leaves:
            if not leaf.path:
                raise InputError(f"the path of {leaf.role} is empty")
            by_step.setdefault(leaf.path[depth], []).append(leaf)
        by_step_type = {type(step): group[0] for step, group in by_step.items()}
        if len(by_step_type) > 1:
            raise _create_conflict_error(*by_step_type.values())
        steps = range(max(by_step) + 1) if int in by_step_type else by_step
        fields = [
            (self.get_attribute_path((step,)), *self._compile_field(by_step.get(step), depth))
            for step in steps
        ]
        keys = {
            self.get_attribute_path((step,)): _escape_key(step)
            for step in steps
            if isinstance(step, str)
        }
        return msgspec.defstruct(
            "Part", fields, rename=keys, array_like=int in by_step_type, frozen=True, gc=False
        )

    def _compile_field(self, leaves: list[LeafField] | None, depth: int) -> tuple[Any, Any]:
        """Return the type and default value of the field that `leaves` share at `depth`."""
        if not leaves:
            return Any, None
        terminal_leaf = next((leaf for leaf in leaves if len(leaf.path) == depth + 1), None)
        if terminal_leaf is None:
            nested_struct = self.compile_struct(leaves, depth + 1)
            return nested_struct, nested_struct()
        for leaf in leaves:
            if (leaf.path, leaf.type) != (terminal_leaf.path, terminal_leaf.type):
                raise _create_conflict_error(terminal_leaf, leaf)
        return terminal_leaf.type, terminal_leaf.default

    def create_parser(self, root_type: Any) -> Callable[[Any], Any]:
        """Return a parser from JSON to `root_type` that also accepts quoted numbers."""
        parse = msgspec.json.Decoder(root_type, strict=False).decode
        if all(_escape_key(step) == step for step in self._attributes if isinstance(step, str)):
            return parse
        return lambda body: parse(msgspec.json.encode(_escape_keys(msgspec.json.decode(body))))


def _create_conflict_error(first: LeafField, second: LeafField) -> InputError:
    return InputError(
        f"{first.role} at {format_field_path(first.path)!r} conflicts with {second.role} at "
        f"{format_field_path(second.path)!r}; change one of the paths in [input]"
    )


def _escape_key(key: str) -> str:
    """Escape quotes, backslashes and control characters, which msgspec rejects in field names."""
    return _INVALID_KEY_CHARACTERS.sub(lambda match: f"<U+{ord(match[0]):04X}>", key)


def _escape_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escape_key(key): _escape_keys(item) for key, item in value.items()}
    return list(map(_escape_keys, value)) if isinstance(value, list) else value
