"""JSON encoding of samples as input messages."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from stream_tsc.core.batches import Int64Array, SampleBatch
from stream_tsc.core.timestamps import MIN_INFERRED_EPOCH_SECONDS
from stream_tsc.errors import InputError

if TYPE_CHECKING:
    import polars as pl


def encode_samples(
    samples: SampleBatch, channels: Sequence[str], samples_per_message: int = 1
) -> tuple[list[str], list[bytes], Int64Array]:
    """Return each message's device, body and last timestamp, sorted by that timestamp.

    A device's samples keep their order even if its timestamps decrease. Every timestamp and finite
    value survives a round trip exactly.
    """
    import polars as pl

    for name in "device", "time":
        if name in channels:
            raise InputError(f"channel name {name!r} conflicts with the message field {name!r}")
    if samples_per_message < 1:
        raise InputError(f"samples per message must be at least 1, got {samples_per_message}")
    if not len(samples):
        return [], [], np.empty(0, np.int64)

    columns = {"time": _format_timestamps(samples.time)}
    columns |= {f"cell_{n}": _format_values(pl.Series(v)) for n, v in enumerate(samples.values.T)}
    names = pl.Series(samples.names, dtype=pl.String)
    quoted = pl.Series([_quote_string(name) for name in samples.names])
    table = pl.DataFrame(columns).with_columns(
        name=names.gather(samples.device), quoted=quoted.gather(samples.device), last=samples.time
    )
    if samples_per_message > 1:
        table = (
            table.with_columns(message=pl.int_range(pl.len()).over("name") // samples_per_message)
            .group_by("name", "message", maintain_order=True)
            .agg(pl.col("quoted", "last").last(), pl.col(*columns).str.join(","))
        )

    opening, closing = ("[", "]") if samples_per_message > 1 else ("", "")
    pieces = [pl.lit('{"device":'), pl.col("quoted")]
    for key, column in zip(["time", *channels], columns, strict=True):
        pieces += [pl.lit(f",{_quote_string(key)}:{opening}"), pl.col(column), pl.lit(closing)]
    messages = table.select(
        "name",
        "last",
        body=pl.concat_str(*pieces, pl.lit("}")).cast(pl.Binary),
        send_time=pl.col("last").cum_max().over("name"),
    ).sort("send_time", maintain_order=True)
    last_times = messages["last"].to_numpy(writable=True)
    return messages["name"].to_list(), messages["body"].to_list(), last_times


def _quote_string(text: str) -> str:
    return msgspec.json.encode(text).decode()


def _format_timestamps(time: Int64Array) -> pl.Series:
    """Use epoch milliseconds if lossless, as they are shorter and faster to parse than RFC 3339."""
    import polars as pl

    milliseconds, remainder = np.divmod(time, 1000)
    if not remainder.any() and milliseconds.min() >= MIN_INFERRED_EPOCH_SECONDS * 1000:
        return pl.Series(milliseconds).cast(pl.String)
    return pl.Series(time).cast(pl.Datetime("us")).dt.to_string('"%Y-%m-%dT%H:%M:%S%.6fZ"')


def _format_values(values: pl.Series) -> pl.Series:
    import polars as pl

    text = values.cast(pl.String)
    # JSON parsers produce float64, and double rounding can change the shortest float32 form.
    inexact_indices = (text.cast(pl.Float64).cast(pl.Float32) != values).arg_true()
    text = text.scatter(
        inexact_indices, values.gather(inexact_indices).cast(pl.Float64).cast(pl.String)
    )
    return text.set(~values.is_finite(), "null")
