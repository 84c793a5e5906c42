"""Per-device state: an index for each device, and tables with one row per index.

A component registers its tables with `DeviceStateStore.add_table` and keeps the returned handles.
No other component can access them. Snapshots include every durable table automatically.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import Int64Array
from stream_tsc.core.tables import ensure_row_capacity
from stream_tsc.errors import InputError

type Migration = Callable[[memoryview], NDArray[Any]]


@dataclass(slots=True)
class StateTable[Row: np.generic]:
    """The handle of one table. See `DeviceStateStore.add_table` for the attributes.

    Do not retain `rows`: registering a device may reallocate it. Unassigned rows are zero.
    """

    rows: NDArray[Row]
    default: Any
    version: int
    migrations: Mapping[int, Migration]
    bounds: Mapping[str | None, tuple[float, float]]
    durable: bool

    def restore_rows(self, name: str, version: int, indices: Int64Array, data: memoryview) -> None:
        """Load the rows at `indices` from `data`, the stored table `name` in `version`."""
        if version == self.version:
            rows = np.frombuffer(data, self.rows.dtype)
        elif version in self.migrations:
            rows = self.migrations[version](data)
        else:
            raise ValueError(f"state table {name!r} has version {version}, expected {self.version}")
        self.rows[indices] = rows.reshape(len(indices), *self.rows.shape[1:])
        for field, bounds in self.bounds.items():
            validate_range(
                f"{field or 'a value'} in {name}", rows[field] if field else rows, *bounds
            )


class DeviceStateStore:
    """Assigns each device an index, which is its row in `names` and in every table."""

    def __init__(self) -> None:
        self.names = np.zeros(0, object)
        self._tables: dict[str, StateTable[Any]] = {}
        self._index_by_name: dict[str, int] = {}
        self._free_indices: list[int] = []

    def add_table[Row: np.generic](
        self,
        name: str,
        dtype: type[Row] | np.dtype[Row],
        *shape: int,
        default: Any = 0,
        version: int = 1,
        migrations: Mapping[int, Migration] = {},
        bounds: Mapping[str | None, tuple[float, float]] = {},
        durable: bool = True,
    ) -> StateTable[Row]:
        """Register a table and return its handle. Call this before registering any device.

        Parameters
        ----------
        name
            The table's key in snapshots. It must be unique, and must never change.
        dtype, shape
            The type and shape of one device's row.
        default
            The row of a new device, and of a device from a snapshot that lacks the table.
        version
            Increment it when the layout or the meaning of a row changes.
        migrations
            For each earlier version, a function from its bytes to rows of the current version.
        bounds
            The inclusive range that a restored field must be in, since kernels do not check
            indices. The key None stands for the values of an unstructured table.
        durable
            Whether snapshots include the table.
        """
        rows = np.zeros((0, *shape), dtype)
        self._tables[name] = StateTable(rows, default, version, migrations, bounds, durable)
        return self._tables[name]

    def __len__(self) -> int:
        return len(self._index_by_name)

    @property
    def bytes_per_device(self) -> int:
        return sum(
            table.rows.itemsize * math.prod(table.rows.shape[1:]) for table in self._tables.values()
        )

    @property
    def allocated_count(self) -> int:
        """The number of rows ever assigned. Removing a device does not release its memory."""
        return len(self) + len(self._free_indices)

    def get_active_indices(self) -> Int64Array:
        """Return the indices of all registered devices, in order of registration."""
        return np.fromiter(self._index_by_name.values(), np.int64, len(self))

    def find_indices(self, names: Sequence[str]) -> Int64Array:
        """Return the index of each of `names`, or -1 for an unregistered device."""
        return np.fromiter(map(self._index_by_name.get, names, repeat(-1)), np.int64, len(names))

    def register_devices(self, names: Sequence[str]) -> Int64Array:
        """Return the index of each of `names`, assigning one to each new device."""
        try:
            return np.fromiter(map(self._index_by_name.__getitem__, names), np.int64, len(names))
        except KeyError:
            new_names = [name for name in dict.fromkeys(names) if name not in self._index_by_name]
        for name in new_names:
            if not isinstance(name, str):
                raise InputError(f"device names must be strings, not {name!r}")
        start = self.allocated_count
        indices = [self._free_indices.pop() for _ in new_names[: len(self._free_indices)]]
        end = start + len(new_names) - len(indices)
        indices += range(start, end)
        for table in self._tables.values():
            table.rows = ensure_row_capacity(table.rows, end)
            if table.default != 0:  # writing zeros would make unused pages resident
                table.rows[indices] = table.default
        self.names = ensure_row_capacity(self.names, end)
        self.names[indices] = np.array(new_names, object)
        self._index_by_name.update(zip(new_names, indices, strict=True))
        return self.find_indices(names)

    def remove_devices(self, indices: Int64Array) -> None:
        """Zero the rows at `indices` and make those indices available for reuse."""
        for name in self.names[indices]:
            del self._index_by_name[name]
        self.names[indices] = None
        for table in self._tables.values():
            table.rows[indices] = 0
        self._free_indices += indices.tolist()

    def export_tables(self) -> tuple[list[str], dict[str, memoryview]]:
        """Return the device names, and the bytes of their rows in each durable table.

        A table's key is `NAME@VERSION`, or `NAME` for version 1.
        """
        indices = self.get_active_indices()
        return self.names[indices].tolist(), {
            f"{name}@{table.version}".removesuffix("@1"): table.rows[indices]
            .ravel()
            .view("u1")
            .data
            for name, table in self._tables.items()
            if table.durable
        }

    def import_tables(self, names: Sequence[str], tables: Mapping[str, memoryview]) -> None:
        """Load the result of `export_tables`, or raise ValueError.

        A table that is absent keeps its default. An unknown one, from another release, is ignored.
        """
        indices = self.register_devices(names)
        for key, data in tables.items():
            name, _, version = key.partition("@")
            if (table := self._tables.get(name)) and table.durable:
                table.restore_rows(name, int(version or 1), indices, data)


def validate_range(name: str, values: NDArray[Any], low: float, high: float) -> None:
    """Raise ValueError unless all `values` are from `low` to `high`, inclusive. NaN is invalid."""
    if len(invalid := values[~((low <= values) & (values <= high))]):
        raise ValueError(f"{name} is out of range: {invalid[0]} is not from {low} to {high}")
