"""Detects stuck, clipped and drifting channels from each device's blocks of samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.core.events import Alarm
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.models.drift_reference import (
    FEATURES_PER_CHANNEL,
    MEAN,
    NOISE,
    STANDARD_DEVIATION,
    DriftReference,
)
from stream_tsc.models.fault_catalog import list_faults
from stream_tsc.models.spec import ModelSpec
from stream_tsc.monitoring.alarms import AlarmTracker, round_measurement
from stream_tsc.monitoring.device.base import DetectorInput, DetectorOutput, DeviceDetector
from stream_tsc.monitoring.device.block_features import (
    SATURATION,
    compute_block_features,
    summarize_blocks,
)
from stream_tsc.monitoring.device.cusum import CUSUM_DTYPE, update_cusum
from stream_tsc.streaming.state_store import DeviceStateStore
from stream_tsc.streaming.windower import BlockBatch

EVIDENCE_FIELDS = {"level": MEAN, "spread": STANDARD_DEVIATION, "noise": NOISE}


class SensorFaultDetector(DeviceDetector):
    """Runs a CUSUM test for each device and fault, against the model's drift reference.

    The stored check id of a fault is "input INDEX". After a model change, open alarms stay open
    until the new reference clears them.
    """

    def __init__(
        self, state: DeviceStateStore, tracker: AlarmTracker, spec: ModelSpec, timing: TimingRules
    ) -> None:
        self._tracker, self._channels = tracker, spec.channels
        self._faults = list_faults(spec.channels)
        width = max(len(fault.channels) for fault in self._faults)
        self._affected = np.array([(fault.channels * width)[:width] for fault in self._faults])
        self._is_held = np.array([name in timing.hold for name in spec.channels])
        self._tests = state.add_table(
            "evidence", CUSUM_DTYPE, len(self._faults), bounds={"is_open": (0, 1)}
        )

    def sync_with_alarms(self, open_indices: Mapping[str, Int64Array]) -> None:
        for index, fault in enumerate(self._faults):
            tests, devices = self._tests.rows[:, index], open_indices.get(f"input {index}")
            is_raised = self._tracker.compute_raised_flags(tests["is_open"], devices, fault.kind)
            changed = np.flatnonzero(is_raised != tests["is_open"])
            tests[changed] = 0
            tests["is_open"][changed] = is_raised[changed]

    def detect_alarms(self, inputs: DetectorInput) -> DetectorOutput:
        blocks, reference, alarms = inputs.blocks, inputs.model.reference, []
        if blocks is None:
            return DetectorOutput()
        if reference is None:
            return DetectorOutput(self._clear_stale_alarms(blocks))
        summaries = summarize_blocks(blocks.windows)
        features = compute_block_features(
            summaries, reference.mean, reference.deviation, reference.constant_magnitude_axes
        )
        scores, devices = np.zeros(summaries.shape[:2], np.float32), blocks.device_index
        for block, fault, is_raised, component in update_cusum(
            reference,
            self._affected,
            self._is_held,
            devices,
            summaries,
            features,
            self._tests.rows,
            scores,
        ):
            check, trigger = f"input {fault}", (int(blocks.time[block]), int(blocks.row[block]))
            if not is_raised:
                alarms += self._tracker.clear_alarms(devices[block], check, *trigger)
                continue
            kind, channels = self._faults[fault]
            for channel in channels:
                evidence = _build_evidence(
                    reference, kind, channel, summaries[block, channel], component
                )
                if others := [self._channels[other] for other in channels if other != channel]:
                    evidence["with"] = others
                alarms += self._tracker.raise_alarm(
                    devices[block], check, kind, self._channels[channel], *trigger, **evidence
                )
        return DetectorOutput(alarms, [scores])

    def _clear_stale_alarms(self, blocks: BlockBatch) -> list[Alarm]:
        """Clear a previous model's alarms, which cannot be tested without a drift reference."""
        tests, devices, alarms = self._tests.rows, blocks.device_index, []
        for block in np.flatnonzero(self._tracker.has_open_alarms(devices)):
            device, trigger = devices[block], (int(blocks.time[block]), int(blocks.row[block]))
            for fault in np.flatnonzero(tests["is_open"][device]):
                alarms += self._tracker.clear_alarms(
                    device, f"input {fault}", *trigger, no_reference=True
                )
            tests[device] = 0
        return alarms


def _build_evidence(
    reference: DriftReference, kind: str, channel: int, summary: Float32Array, component: int
) -> dict[str, Any]:
    """Return the block's `summary` of `channel`, and the baseline from the mixture `component`."""
    evidence = {name: summary[index] for name, index in EVIDENCE_FIELDS.items()}
    if kind == "clipped":
        evidence["pinned_share"] = summary[SATURATION] / 100
    elif kind != "stuck":
        baseline = reference.rows[FEATURES_PER_CHANNEL * channel :, 0, component]
        scale = reference.deviation[channel]
        evidence["usual_level"] = reference.mean[channel] + scale * baseline[MEAN]
        evidence["usual_spread"] = scale * np.exp(baseline[STANDARD_DEVIATION])
        evidence["usual_noise"] = scale * np.exp(baseline[NOISE])
    return {name: round_measurement(value) for name, value in evidence.items()}
