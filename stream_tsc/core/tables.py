"""Growable arrays with one row per device index."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def ensure_row_capacity[Table: NDArray[Any]](table: Table, row_count: int | np.integer) -> Table:
    """Return `table`, or a zero-padded copy if it has fewer than `row_count` rows.

    The capacity at least doubles. Unused rows are not resident in memory until they are written.
    """
    if row_count <= len(table):
        return table
    grown = np.zeros((max(row_count, 2 * len(table)), *table.shape[1:]), table.dtype)
    grown[: len(table)] = table
    return grown  # type: ignore[return-value]
