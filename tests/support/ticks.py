"""Snapshots and decisions for the tests of listeners."""

from n8n_scaler.domain.decision import Action, Bounds, Decision, Reason
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import WorkerCost


def tick(now=0.0, reason=Reason.STEADY, *, action=Action.HOLD, message=None, **readings):
    """`workers` and `processors` are each a Pool, or only its members."""
    readings = {"queue": QueueReading(0, 0), "host": None, "workers": ()} | readings
    for name, role in (("workers", Role.WORKER), ("processors", Role.WEBHOOK)):
        if isinstance(readings.get(name), tuple):
            readings[name] = Pool(role, readings[name], WorkerCost(10, 2**30))
    snapshot = Snapshot(now=now, **readings)
    return snapshot, Decision(action, reason, message or f"Because of {reason}.", Bounds(1, 5))
