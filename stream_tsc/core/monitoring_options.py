"""User options for events and alarms."""

import math
from dataclasses import dataclass

from stream_tsc.core.events import DEVICE_KINDS, FLEET_KINDS
from stream_tsc.errors import InputError


@dataclass(frozen=True, slots=True)
class MonitoringRules:
    """Thresholds of the debouncer and the detectors.

    Parameters
    ----------
    confidence_floor
        A prediction with a lower confidence counts as the label "unknown" in events.
    debounce
        Multiplies the evidence that an event requires. 0 disables debouncing.
    silent_seconds
        The inactivity timeout. By default it is derived from the model's rate.
    mute
        The alarm kinds that are never raised.
    """

    confidence_floor: float = 0.0
    debounce: float = 1.0
    silent_seconds: float | None = None
    mute: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.confidence_floor <= 1:
            raise InputError(f"confidence_floor must be from 0 to 1, not {self.confidence_floor}")
        if not 0 <= self.debounce < math.inf:
            raise InputError(f"debounce must be 0 or more, not {self.debounce}")
        if self.silent_seconds is not None and not 0 < self.silent_seconds <= 1e10:
            raise InputError(f"silent_seconds must be above 0, not {self.silent_seconds}")
        kinds = (*DEVICE_KINDS, *FLEET_KINDS)
        if unknown := [kind for kind in self.mute if kind not in kinds]:
            raise InputError(f"cannot mute {unknown[0]!r}: the alarms are {', '.join(kinds)}")
