"""Converts drift statuses to fleet alarms, each of which is raised once and cleared once."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from stream_tsc.core.events import Alarm

type FleetAlarmKey = tuple[str, str | None]  # alarm kind, and channel if the kind has one


class DriftStatus(NamedTuple):
    """The latest detector result for one alarm key."""

    is_drifting: bool
    time: int  # in microseconds; 0 before the first prediction
    evidence: dict[str, Any]


def update_fleet_alarms(
    open_alarms: dict[FleetAlarmKey, int],
    statuses: Mapping[FleetAlarmKey, DriftStatus],
    channels: Collection[str],
) -> list[Alarm]:
    """Apply `statuses` to `open_alarms` in place, and return the transitions to publish.

    `open_alarms` maps each open alarm to the time at which it was raised. An alarm without a
    status stays open, unless its channel is not in `channels`.
    """
    obsolete: dict[FleetAlarmKey, DriftStatus] = {
        (kind, channel): DriftStatus(False, since, {"reason": "the model has no such channel"})
        for (kind, channel), since in open_alarms.items()
        if channel is not None and channel not in channels
    }
    alarms = []
    for key, (is_drifting, time, evidence) in {**statuses, **obsolete}.items():
        if is_drifting and key not in open_alarms:
            open_alarms[key] = time
            alarms.append(Alarm(None, time, *key, "raised", time, evidence))
        elif not is_drifting and key in open_alarms:
            since = open_alarms.pop(key)
            # With clock skew between devices, `time` can precede `since`.
            alarms.append(Alarm(None, max(time, since), *key, "cleared", since, evidence))
    return alarms
