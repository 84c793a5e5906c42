"""The sensor faults that are tested for, derived from the channel names only.

Model files and snapshots store one row per fault in this order, so a change needs a migration.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

MAX_SWAP_DISTANCE = 2  # maximum list distance between two single-channel sensors tested for a swap


class Fault(NamedTuple):
    kind: str
    channels: tuple[int, ...]


def group_channels_by_sensor(channels: Sequence[str]) -> dict[str, list[int]]:
    """Map each sensor to its channel indices. Axes differ only in a final x, y or z."""
    sensors: dict[str, list[int]] = {}
    for index, name in enumerate(channels):
        sensors.setdefault(re.sub(r"[xyzXYZ]$", "*", name), []).append(index)
    return {stem if len(axes) > 1 else channels[axes[0]]: axes for stem, axes in sensors.items()}


@lru_cache(maxsize=16)
def list_faults(channels: tuple[str, ...]) -> list[Fault]:
    """List the "stuck" faults of all `channels`, then the "clipped" ones, then the drift faults."""
    kinds = ("stuck", "clipped", "offset", "noise", "flipped", "scale")
    faults = [Fault(kind, (index,)) for kind in kinds for index in range(len(channels))]
    sensors = group_channels_by_sensor(channels).values()
    for axes in sensors:
        faults += [Fault("scale", tuple(axes))] if len(axes) > 1 else []
        faults += [Fault("swapped", pair) for pair in combinations(axes, 2)]
    single_channels = [axes[0] for axes in sensors if len(axes) == 1]
    for next_index, first in enumerate(single_channels, 1):
        faults += [
            Fault("swapped", (first, other))
            for other in single_channels[next_index:][:MAX_SWAP_DISTANCE]
        ]
    return faults
