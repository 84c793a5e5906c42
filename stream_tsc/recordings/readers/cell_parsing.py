"""Parsing of table columns as strings or numbers, with errors that identify the invalid cell."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import polars as pl

from stream_tsc.errors import InputError

_MISSING_LABEL_TOKENS = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"]
MISSING_VALUE_TOKENS = [*_MISSING_LABEL_TOKENS, "none", "?", "-", "--", "."]

# Patterns of numbers with thousands separators, keyed by decimal mark.
_GROUPED_NUMBER_PATTERNS = {
    "point": r"^[-+]?[1-9]\d{0,2}([, '\x{a0}\x{202f}]\d{3})+(\.\d*)?$",
    "comma": r"^[-+]?[1-9]\d{0,2}([. '\x{a0}\x{202f}]\d{3})+(,\d*)?$",
}


class NumberFormat(NamedTuple):
    mark: str  # point or comma
    grouped: bool = False  # thousands separators are allowed


class InvalidCellError(InputError):
    """A cell that cannot be parsed. `parse_column` adds the column name and the row number."""

    def __init__(self, column: pl.Series, row: int, expected: str) -> None:
        cell = column[row : row + 1].cast(pl.String)[0]
        self.actual = "no value" if cell is None else repr(cell[:80])
        self.row, self.expected = row, expected


def validate_cells(column: pl.Series, is_invalid: pl.Series, expected: str) -> None:
    """Raise InvalidCellError for the first cell where `is_invalid` is true."""
    if is_invalid.any():
        raise InvalidCellError(column, is_invalid.arg_true()[0], expected)


def parse_column[Converted](
    column: pl.Series, parse: Callable[..., Converted], *arguments: object, row_offset: int = 0
) -> Converted:
    """Call `parse(column, *arguments)`, adding the column name and row number to any error."""
    try:
        # Alias the column, because polars treats a name such as `*` or `^a$` as a pattern.
        return parse(column.alias("cells"), *arguments)
    except InvalidCellError as cell:
        location = f"data row {row_offset + cell.row + 1:,}"
        problem = f"has {cell.actual} in {location}; expected {cell.expected}"
    except InputError as error:
        problem = str(error)
    raise InputError(f"column {column.name!r} {problem}")


def parse_device_ids(column: pl.Series) -> pl.Series:
    names = parse_strings(column)
    validate_cells(names, names.is_null(), "a device ID")
    return names


def parse_labels(column: pl.Series) -> pl.Series:
    """Parse labels, with null where unlabeled. `1.0` becomes `1`, and `None` is a valid class."""
    names = parse_strings(column)
    distinct = names.drop_nulls().unique()
    labels = _nullify_tokens(distinct, _MISSING_LABEL_TOKENS).str.replace(r"^(-?\d+)[.,]0$", "${1}")
    return names if labels.equals(distinct) else names.replace(distinct, labels)


def parse_strings(column: pl.Series) -> pl.Series:
    """Convert `column` to stripped strings, with null for empty cells."""
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        raise InputError(f"has type {column.dtype}; expected strings or numbers")
    if column.dtype.is_float():
        # pandas converts an integer column with missing values to floats.
        return parse_strings(column.fill_nan(None).cast(pl.String).str.strip_suffix(".0"))
    return column.cast(pl.String).str.strip_chars().replace("", None)


def parse_numbers(column: pl.Series, number_format: NumberFormat) -> pl.Series:
    """Convert `column` to Float32, with null for missing values."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float32)
    if column.dtype == pl.String and number_format.mark == "point":
        numbers = column.cast(pl.Float32, strict=False)
        if numbers.null_count() == column.null_count():
            return numbers
    text = _nullify_tokens(parse_strings(column), MISSING_VALUE_TOKENS)
    normalized = (
        normalize_number_text(text, number_format)
        .str.to_lowercase()
        .replace({"true": "1", "false": "0"})
    )
    numbers = normalized.cast(pl.Float32, strict=False)
    validate_cells(
        text,
        numbers.is_null() & text.is_not_null(),
        f"a number with a decimal {number_format.mark} (see --decimal). "
        "If this column is not a channel, list the channels with --channels",
    )
    return numbers


def normalize_number_text(text: pl.Series, number_format: NumberFormat) -> pl.Series:
    """Convert numeric strings to Python syntax: a decimal point and no thousands separators."""
    text = text.str.replace("\u2212", "-", literal=True)
    mark = number_format.mark
    if number_format.grouped:
        ungrouped = text.str.replace_all(r"[^-+\d.]" if mark == "point" else r"[^-+\d,]", "")
        text = ungrouped.zip_with(text.str.contains(_GROUPED_NUMBER_PATTERNS[mark]), text)
    if mark == "comma":
        return text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return text


def detect_number_format(columns: Iterable[pl.Series], decimal_mark: str | None) -> NumberFormat:
    """Detect the decimal mark of `columns`, unless `decimal_mark` specifies it.

    Thousands separators are accepted only if `decimal_mark` is set or a cell contains both marks.
    """
    if decimal_mark is not None:
        if decimal_mark not in _GROUPED_NUMBER_PATTERNS:
            raise InputError(f"--decimal must be point or comma, got {decimal_mark!r}")
        return NumberFormat(decimal_mark, grouped=True)
    texts = [column.alias("cells") for column in columns if column.dtype == pl.String]
    cells = pl.concat([pl.Series("cells", [], pl.String), *texts])
    with_comma = cells.filter(cells.str.contains(",", literal=True)).str.strip_chars()
    with_comma = with_comma.filter(
        with_comma.str.contains(r"^[-+\x{2212}]?[\d.,]+([eE][-+]?\d+)?$")
    )
    if with_comma.is_empty():
        return NumberFormat("point")
    with_both_marks = with_comma.filter(with_comma.str.contains(".", literal=True))
    for mark, pattern in _GROUPED_NUMBER_PATTERNS.items():
        if len(with_both_marks) and with_both_marks.str.contains(pattern).all():
            return NumberFormat(mark, grouped=True)
    if (
        with_comma.str.contains(_GROUPED_NUMBER_PATTERNS["point"]).all()
        or cells.str.contains(r"^[^:]*\.[^:]*$").any()
    ):
        raise InputError(
            f"the comma in {with_comma[0][:80]!r} may be a decimal mark or a thousands separator; "
            "set --decimal comma or --decimal point"
        )
    return NumberFormat("comma")


def _nullify_tokens(text: pl.Series, tokens: list[str]) -> pl.Series:
    return text.set(text.str.to_lowercase().is_in(tokens).fill_null(False), None)
