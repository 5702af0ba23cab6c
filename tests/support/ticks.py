"""Snapshots and decisions for the tests of listeners."""

from n8n_scaler.model import Action, Blueprint, Bounds, Decision, QueueReading, Reason, Snapshot


def tick(now=0.0, reason=Reason.STEADY, *, action=Action.HOLD, message=None, **readings):
    readings = {"queue": QueueReading(0, 0), "host": None, "workers": ()} | readings
    snapshot = Snapshot(now=now, blueprint=Blueprint(10, 2**30), **readings)
    return snapshot, Decision(action, reason, message or f"Because of {reason}.", Bounds(1, 5))
