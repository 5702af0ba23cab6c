"""Sharing the host's memory and cores with the daemons of its other stacks.

A daemon publishes a start before it makes it, and then reads the others' promises again. Of two
that decide at once, at least one sees the other's start, and decides anew at its next tick.
"""

import math
from dataclasses import replace
from pathlib import Path

from n8n_scaler.control import promises, registry
from n8n_scaler.control.promises import Promise
from n8n_scaler.domain.decision import Decision
from n8n_scaler.domain.formatting import MIB
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.policy.admission import promised_memory
from n8n_scaler.policy.boots import HEAD_START

SEARCH_EVERY = 10.0
# Promises are rounded up to this, so that an idle daemon seldom writes.
STEP = 16 * MIB
RENEW_EVERY = 30.0
# A boot that is later than this may hang, and must not hold other stacks up.
LATEST_BOOT = 20.0
OF_CONTAINER = "container-"


class OtherStacks:
    def __init__(self, own_folder: Path, project: str) -> None:
        mounted = registry.HOST_PLACE.is_dir()
        self._place = registry.HOST_PLACE if mounted else registry.ROOT_PLACE
        self._places = (self._place, registry.USER_PLACE)
        as_container = self._place / f"{OF_CONTAINER}{project}"
        self._own, self._published = as_container if mounted else own_folder, Promise()
        self._ours = {own_folder, as_container}
        self._folders: set[Path] = set()
        self._searched_at = -math.inf

    def share(self, snapshot: Snapshot) -> Snapshot:
        """Publishes our promise, and adds the others' to the reading of the host."""
        if snapshot.host is None:
            return snapshot
        self._publish(snapshot, adding=0)
        memory, boots, late = self._read(snapshot.now, SEARCH_EVERY)
        host = replace(
            snapshot.host,
            memory_promised_elsewhere=memory,
            boots_elsewhere=boots,
            late_boots_elsewhere=late,
        )
        return replace(snapshot, host=host)

    def agree(self, snapshot: Snapshot, decision: Decision) -> bool:
        """False if the decision must wait for the next tick."""
        if not decision.add or (host := snapshot.host) is None:
            return True
        self._publish(snapshot, adding=len(decision.add))
        memory, boots, _ = self._read(snapshot.now, 0)
        if memory <= host.memory_promised_elsewhere and boots <= host.boots_elsewhere:
            return True
        self._publish(snapshot, adding=0)
        return False

    def _publish(self, snapshot: Snapshot, adding: int) -> None:
        cost, members = snapshot.workers.cost, snapshot.workers.members
        memory = promised_memory(snapshot) + adding * cost.memory_bytes
        ages = [0.0] * adding + [w.age_seconds for w in members if w.state is WorkerState.STARTING]
        left = (HEAD_START * cost.boot_seconds - age for age in ages)
        turns = tuple(snapshot.now + seconds for seconds in left if seconds > -LATEST_BOOT)
        lapses_at = (snapshot.now // RENEW_EVERY + 2) * RENEW_EVERY
        promise = Promise(math.ceil(memory / STEP) * STEP, turns, lapses_at)
        if promise != self._published:
            self._published = promise
            promises.publish(self._own, promise)

    def _read(self, now: float, search_after: float) -> tuple[int, int, int]:
        if now - self._searched_at >= search_after:
            self._searched_at = now
            alive = {entry.folder for entry in registry.entries(*self._places) if entry.is_alive()}
            self._folders = {*alive, *self._place.glob(f"{OF_CONTAINER}*")} - self._ours
        found = [promises.read(folder, now) for folder in self._folders]
        left = [until - now for promise in found for until in promise.turns_until]
        boots, late = sum(s > 0 for s in left), sum(-LATEST_BOOT < s <= 0 for s in left)
        return sum(promise.memory_bytes for promise in found), boots, late
