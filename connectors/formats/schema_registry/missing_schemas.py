"""Decides whether a registry's "schema not found" response may still be replication lag."""

GRACE_PERIOD_SECONDS = 10.0
COOLDOWN_SECONDS = 60.0
MAX_ID_GAP = 10_000
MAX_TRACKED_IDS = 100_000


class MissingSchemaTracker:
    """Gives each missing schema id one grace period.

    When a grace period expires, new ids get none until `COOLDOWN_SECONDS` pass without a new
    missing id, so invalid input delays a partition once and not once per id. A registry allocates
    ids in increasing order, so ids more than `MAX_ID_GAP` above the highest one found have a
    separate cooldown: random bytes cannot cancel the grace period of a new schema.
    """

    def __init__(self) -> None:
        self._deadlines: dict[int, float] = {}
        self._confirmed_ids: set[int] = set()
        self._max_found_id = 0
        self._cooldown_end_by_plausibility = {True: 0.0, False: 0.0}

    def record_found(self, schema_id: int) -> None:
        self._deadlines.pop(schema_id, None)
        self._confirmed_ids.discard(schema_id)
        self._max_found_id = max(self._max_found_id, schema_id)

    def confirm_missing(self, schema_id: int, now: float) -> bool:
        """Record a "not found" response, and return False while `schema_id` must be retried."""
        if schema_id in self._confirmed_ids:
            return True
        for tracked_ids in self._deadlines, self._confirmed_ids:
            if len(tracked_ids) >= MAX_TRACKED_IDS:
                tracked_ids.clear()
        is_plausible = schema_id <= self._max_found_id + MAX_ID_GAP
        in_cooldown = now < self._cooldown_end_by_plausibility[is_plausible]
        new_deadline = now if in_cooldown else now + GRACE_PERIOD_SECONDS
        if now < self._deadlines.setdefault(schema_id, new_deadline):
            return False
        del self._deadlines[schema_id]
        self._confirmed_ids.add(schema_id)
        self._cooldown_end_by_plausibility[is_plausible] = now + COOLDOWN_SECONDS
        return True
