"""`stream-tsc inspect`: print the metadata of a model file."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from typer import echo

from stream_tsc.cli.options.common import JsonOption, ModelArgument
from stream_tsc.core.formatting import escape_text


def inspect_model(model: ModelArgument, json: JsonOption = False) -> None:
    """Print a model's input specification, memory use and training metadata."""
    from stream_tsc.models.model import load
    from stream_tsc.pipeline import Pipeline

    classifier = load(model)
    metadata = {
        "id": classifier.id,
        "kind": classifier.kind,
        **msgspec.structs.asdict(classifier.spec),
        "bytes_per_device": Pipeline(classifier).stream.bytes_per_device,
        "drift_reference": classifier.reference is not None,
        "scorer": classifier.scorer.get_summary(),
        "training": classifier.training,
    }
    if json:
        echo(msgspec.json.encode(metadata))
        return
    rate = classifier.rate
    metadata["rate"] = f"{rate:g} Hz" if rate else "none: samples count in order of arrival"
    for name, length in ("window", classifier.window), ("hop", classifier.hop):
        metadata[name] = f"{length:,} ({length / rate:g} s)" if rate else length
    print(*_format_lines(metadata), sep="\n")


def _format_lines(metadata: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    width = max(map(len, metadata), default=0)
    for name, value in metadata.items():
        if not isinstance(value, Mapping):
            yield f"{indent}{_format_value(name):{width}}  {_format_value(value)}"
        elif value:
            yield f"{indent}{_format_value(name)}"
            yield from _format_lines(value, indent + "  ")


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:g}"
    return "-" if value is None else escape_text(str(value))
