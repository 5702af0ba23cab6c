"""Picks the decisions worth a line: changes, not heartbeats or flickers."""

from n8n_scaler.domain.decision import Action, Decision, Reason
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.snapshot import Snapshot

_ROUTINE = {
    Reason.STEADY,
    Reason.BOOTING,
    Reason.BACKLOG_BRIEF,
    Reason.COOLING_DOWN,
    Reason.FORECAST,
    Reason.SURPLUS,
    Reason.ROLLOUT,
}
# How long a hold must last before it is announced.
ROUTINE_DWELL, OTHER_DWELL = 5.0, 0.5


class Announcer:
    def __init__(self, dry_run: bool) -> None:
        self._dry_run = dry_run
        self._current: tuple[object, float] = (None, 0.0)
        self._announced: object = None

    def event(self, snapshot: Snapshot, decision: Decision) -> Event | None:
        key = (decision.action, decision.reason, decision.target, len(decision.add))
        if key != self._current[0]:
            self._current = (key, snapshot.now)
        if decision.action is Action.HOLD:
            dwell = ROUTINE_DWELL if decision.reason in _ROUTINE else OTHER_DWELL
            settled = self._announced is None or snapshot.now - self._current[1] >= dwell
            news = key != self._announced and settled
        else:
            # A drain that is put off is decided again every few seconds. Any other action is
            # news, the taking back of a cordoned worker included.
            retry = self._announced == (Action.HOLD, Reason.DRAIN_DEFERRED, None, 0)
            retry = retry and decision.action is Action.SCALE_IN
            news = not retry and not (self._dry_run and key == self._announced)
        if not news:
            return None
        self._announced = key
        level = Level.WARNING if decision.reason.troubling else Level.INFO
        message = decision.message
        if self._dry_run and decision.action is not Action.HOLD:
            message = f"(dry run) {message}"
        return Event(EventKind.DECISION, message, level, None, decision, snapshot)
