"""Notices another tool that keeps changing the number of workers, and gives way to it."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from n8n_scaler.controller.observer import Observer
from n8n_scaler.domain.decision import Action, Decision, Reason
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.formatting import span
from n8n_scaler.domain.lifecycle import State
from n8n_scaler.domain.pool import Role
from n8n_scaler.domain.snapshot import Snapshot

# This many changes within this time are no person's doing. It must then stay away as long.
CHANGES, WITHIN = 3, 1800.0
_WHY = (
    f"something else has changed the number of workers {CHANGES} times within {span(WITHIN)}, "
    "such as another autoscaler or a repeated `docker compose up`. Two would work against each "
    f"other, so n8n-scaler leaves the number alone until {span(WITHIN)} after the last change. "
    "Turn the other off, then run `n8n-scaler resume`."
)


class OtherScaler:
    def __init__(self, observer: Observer, tell: Callable[[Event], None]) -> None:
        self._observer, self._tell = observer, tell
        self._changes: deque[float] = deque(maxlen=CHANGES)
        self._giving_way = False
        # How many workers Compose had made, when nobody was changing the stack.
        self._replicas = 0
        self._stopped_extras = observer.watcher.extras_stopped_by_others

    def forget(self) -> None:
        self._changes.clear()
        self._giving_way = False

    def restrain(self, snapshot: Snapshot, decision: Decision) -> Decision:
        """Workers are still healed, our extras still leave, and one is woken if none is left."""
        self._watch(snapshot.now)
        workers = snapshot.workers.members
        adds = decision.action is Action.SCALE_OUT and any(worker.live for worker in workers)
        own = any(worker.name == decision.target and not worker.extra for worker in workers)
        if not self._giving_way or not (adds or (decision.action is Action.SCALE_IN and own)):
            return decision
        return replace(
            decision,
            action=Action.HOLD,
            reason=Reason.OTHER_SCALER,
            message=f"Holding: {_WHY}",
            add=(),
            target=None,
        )

    def _watch(self, now: float) -> None:
        watcher, members = self._observer.watcher, self._observer.members[Role.WORKER]
        if watcher.changing():
            return
        stopped_extras = watcher.extras_stopped_by_others
        own = [m for m in members if not (m.container.temporary or m.superseded)]
        # A stack that is stopped or started as a whole is not being scaled.
        replicas = len(own) if any(member.state is not State.STOPPED for member in own) else 0
        changed = (replicas, stopped_extras) != (self._replicas, self._stopped_extras)
        if changed and self._replicas and replicas:
            self._changes.append(now)
        self._replicas, self._stopped_extras = replicas, stopped_extras
        if self._giving_way and now - self._changes[-1] > WITHIN:
            self.forget()
            self._tell(
                Event(
                    EventKind.RECOVERED,
                    "Nothing else changes the number of workers any more. Scaling goes on.",
                )
            )
        elif (
            not self._giving_way
            and len(self._changes) == CHANGES
            and now - self._changes[0] <= WITHIN
        ):
            self._giving_way = True
            self._tell(Event(EventKind.OTHER_SCALER, _WHY[0].upper() + _WHY[1:], Level.ERROR))
