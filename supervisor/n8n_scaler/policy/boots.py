"""The pace of the loop and of boots."""

import math

from n8n_scaler.domain.readings import HostReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.policy.members import is_booting

BUSY_TICK, IDLE_TICK = 0.25, 1.5
# The next boot may overlap one that has run for this share of the usual boot time.
HEAD_START = 0.7


def boots_at_once(host: HostReading | None) -> int:
    """A boot keeps about two cores busy. Started together, none is ready until all are."""
    return max(1, host.cores // 2) if host else 1


def free_turns(snapshot: Snapshot, host: HostReading) -> int:
    head_start = HEAD_START * snapshot.workers.cost.boot_seconds
    # In a rollout, one that is down may have long to wait for its replacement.
    booting = [
        worker
        for worker in filter(is_booting, snapshot.workers.members)
        if worker.live or snapshot.rollout is None
    ]
    early = sum(not worker.live or worker.age_seconds < head_start for worker in booting)
    turns = boots_at_once(host)
    # Only one overlap for each turn. Where boots take twice the usual time, more would pile up.
    overlaps = 2 * turns - len(booting) - host.late_boots_elsewhere
    return max(0, min(turns - early, overlaps) - host.boots_elsewhere)


def forecast_lead(boots: int, host: HostReading | None, boot_seconds: float) -> float:
    """How long before a burst that many boots must begin, to be over when it comes."""
    return 2 + math.ceil(boots / boots_at_once(host)) * boot_seconds


def schedule_lead(boot_seconds: float) -> float:
    """How early a window's workers are started. The default maximum takes four turns to boot."""
    return 10 + 4 * boot_seconds
