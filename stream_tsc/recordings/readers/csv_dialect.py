"""Detection of the separator and header of a delimited text file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from stream_tsc.errors import InputError
from stream_tsc.recordings.name_matching import format_names
from stream_tsc.recordings.readers.cell_parsing import MISSING_VALUE_TOKENS

# In order of preference, since commas and spaces also occur within cells.
_SEPARATORS = "\t;|, "
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}
_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_VALUE = re.compile(r"[-+\u2212]?([.,]?\d|inf(inity)?$)|(true|false)$", re.IGNORECASE)
_UNIT = re.compile(
    r"|-|[(\[].*[)\]]|units?|%|°.*|deg.?|rpm|ppm|lux|sec|m?bar|\w{1,3}/\S{1,4}"
    r"|[numkh\u00b5\u03bc]?(s|g|m|V|A|W|N|T|Pa|Hz)"
)


@dataclass(frozen=True, slots=True)
class Dialect:
    """The separator, header and data offset of a delimited text file."""

    separator: str  # a space matches any sequence of spaces and tabs
    header: list[str]  # "" for a column with no name; empty if the file has no header
    column_count: int
    first_row: int  # index of the line on which the data starts


class _Row(NamedTuple):
    start: int  # the row spans lines[start:end]
    end: int
    cells: list[str]


def detect_dialect(lines: Sequence[str], separator: str | None) -> Dialect:
    """Return the dialect of the best-scoring separator, or of `separator` if it is set."""
    start_line = 0
    if lines and (match := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # Excel's sep= line
        start_line, separator = 1, separator or match[1]
    separators = _SEPARATORS if separator is None else _SEPARATOR_ALIASES.get(separator, separator)
    if separator is not None and (
        len(separators) != 1 or not separators.isascii() or separators in '"\r\n'
    ):
        raise InputError(f"--separator must be one character, tab or space, got {separator!r}")
    candidates = [_DialectCandidate(lines, start_line, candidate) for candidate in separators]
    return max(candidates, key=_DialectCandidate.compute_score).to_dialect()


class _DialectCandidate:
    """The rows, column count and header obtained by splitting the lines at one separator."""

    def __init__(self, lines: Sequence[str], start_line: int, separator: str) -> None:
        self.lines, self.separator = lines, separator
        self.rows = _split_rows(lines, start_line, separator)
        value_rows = [row.cells for row in self.rows if any(map(_VALUE.match, row.cells))]
        widths = Counter(map(len, value_rows or [row.cells for row in self.rows]))
        self.column_count = max(widths, key=lambda width: (widths[width], width), default=0)
        self.data_rows = [cells for cells in value_rows if len(cells) == self.column_count]
        self.numeric_columns = [
            column
            for column, cells in enumerate(zip(*self.data_rows, strict=True))
            if sum(map(_is_text, cells)) < _count_values(cells)
        ]
        self.preamble = list(takewhile(lambda row: not self._is_data(row.cells), self.rows))
        headers = [row for row in reversed(self.preamble) if self._is_header(row.cells)]
        self.header = max(headers, key=_score_header, default=None)

    def compute_score(self) -> tuple[bool, bool, int]:
        number_count = sum(
            bool(_NUMBER.fullmatch(cell)) for cells in self.data_rows for cell in cells
        )
        has_header = self.header is not None and min(len(self.header.cells), self.column_count) > 1
        return self.column_count > 1 and (has_header or number_count > 0), has_header, number_count

    def to_dialect(self) -> Dialect:
        if not self.data_rows:
            raise InputError("the file has no samples: its first rows contain no numeric value")
        if self.header is None:
            titles = [row for row in self.preamble if not row.cells[0].startswith("#")]
            if titles:
                raise self._make_header_error(titles[-1])
            return Dialect(
                self.separator, [], self.column_count, self.rows[len(self.preamble)].start
            )
        header = self._fit_header(self.header.cells)
        if len(header) != self.column_count:
            raise self._make_header_error(self.header)
        last = self.header
        for row in self.preamble[: self.preamble.index(last)][-1:]:
            if (
                self.column_count > 1
                and self._is_header(row.cells)
                and _score_header(row) == _score_header(last)
            ):
                raise InputError(
                    f"ambiguous header: {format_names(row.cells)} or {format_names(last.cells)}; "
                    "remove one, or skip the first with --skip-rows"
                )
        for row in self.preamble[self.preamble.index(last) + 1 :][:1]:
            if _is_units(row.cells):
                last = row
                units = (
                    row.cells if len(row.cells) == self.column_count else [""] * self.column_count
                )
                header = list(map(_append_unit, header, units, strict=False))
        return Dialect(self.separator, header, self.column_count, last.end)

    def _make_header_error(self, row: _Row) -> InputError:
        return InputError(
            f"the row {format_names(row.cells)} does not match the {self.column_count} columns "
            "of the data rows. If it is a title, skip it with --skip-rows; if the separator is "
            "wrong, set --separator"
        )

    def _fit_header(self, header: list[str]) -> list[str]:
        """Pad or trim `header` to the column count where the difference has a known cause."""
        if len(header) != self.column_count - 1:
            return header if any(header[self.column_count :]) else header[: self.column_count]
        if not any(cells[-1] for cells in self.data_rows):
            return [*header, ""]
        # R writes no header cell for row names, which are quoted or numbered from 1.
        names = [cells[0] for cells in self.data_rows]
        is_sequential = len(names) > 1 < len(header) and _is_sequence(names, start=1)
        is_quoted = self.lines[self.rows[-1].start].startswith('"') and all(map(str.isdigit, names))
        return ["", *header] if is_sequential or is_quoted else header

    def _is_header(self, cells: list[str]) -> bool:
        fitted = self._fit_header(cells)
        if len(fitted) != self.column_count:
            return len(cells) > self.column_count and all(map(_is_text, cells))
        if cells is self.rows[0].cells and self._is_numbered_header(cells):
            return True
        numeric_cells = [fitted[column] for column in self.numeric_columns]
        return sum(map(_is_text, numeric_cells)) > _count_values(numeric_cells)

    def _is_numbered_header(self, cells: list[str]) -> bool:
        """Return whether `cells` is a pandas default header, with channels named 0, 1, 2."""
        numbers = [cell for cell in cells if _VALUE.match(cell)]
        has_role_column = not {"time", "label", "device"}.isdisjoint(map(str.lower, cells))
        text_cells = [cell for cell in cells if _is_text(cell)]
        is_sequential = len(numbers) > 1 and _is_sequence(numbers, start=0) and not text_cells
        return is_sequential or (has_role_column and all(map(str.isdigit, numbers)))

    def _is_data(self, cells: list[str]) -> bool:
        if len(cells) != self.column_count or self._is_header(cells):
            return False
        numeric_cells = [cells[column] for column in self.numeric_columns]
        value_count, text_count = _count_values(numeric_cells), sum(map(_is_text, numeric_cells))
        # A row with one value may be a padded title such as `Rate,50,,,`.
        return 2 * value_count > len(self.numeric_columns) or (
            value_count > text_count and not _is_text(cells[0])
        )


def _split_rows(lines: Sequence[str], start_line: int, separator: str) -> list[_Row]:
    text = [" ".join(line.split()) for line in lines] if separator == " " else lines
    reader = csv.reader(text[start_line:], delimiter=separator, skipinitialspace=True)
    rows, start = [], start_line
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(start, start_line + reader.line_num, stripped))
            start = start_line + reader.line_num
    except csv.Error:  # with the wrong separator, a wide row exceeds the field size limit
        return []
    return rows


def _is_sequence(cells: list[str], start: int) -> bool:
    return cells == [str(start + index) for index in range(len(cells))]


def _count_values(cells: Sequence[str]) -> int:
    return sum(bool(_VALUE.match(cell)) for cell in cells)


def _is_text(cell: str) -> bool:
    return cell.lower() not in MISSING_VALUE_TOKENS and not _VALUE.match(cell)


def _is_units(cells: list[str]) -> bool:
    return all(map(_UNIT.fullmatch, cells))


def _append_unit(name: str, unit: str) -> str:
    unit = unit.strip("()[]-")
    return f"{name} ({unit})" if name and unit else name


def _score_header(row: _Row) -> tuple[bool, int]:
    """Rank a header candidate: names before units, then by the number of distinct cells."""
    return not _is_units(row.cells), len(set(row.cells) - {""})
