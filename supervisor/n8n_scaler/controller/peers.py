"""Agreeing with the daemons of other servers on the same queue.

Each tells the others how many slots it has, those still booting included. A change is announced
before it is made, and only if the others' numbers are still those that it was decided on.
"""

import math

from n8n_scaler.controller.observer import Observer
from n8n_scaler.domain.decision import Action, Decision
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.n8n.queue import QueueError

REPEAT_EVERY = 3.0


class Peers:
    def __init__(self, observer: Observer, owner: str) -> None:
        self._observer, self._owner = observer, owner
        self._told: tuple[tuple[int, int], float] = ((-1, -1), -math.inf)

    def agree(self, snapshot: Snapshot, decision: Decision) -> bool:
        """False if the decision must wait for the next tick. A lone server writes nothing."""
        observer, state = self._observer, self._observer.state
        alone = observer.watcher.view.stack.mains and not snapshot.remote_workers
        if state is None or (alone and not observer.peers):
            return True
        workers = snapshot.workers.members
        leaving = decision.target if decision.action is Action.SCALE_IN else None
        slots = sum(w.slots for w in workers if w.live and w.name != leaving)
        if decision.action is Action.SCALE_OUT:
            slots += sum(w.slots for w in workers if w.name == decision.target)
        numbers = (slots + sum(filter(None, decision.add)), len(observer.consumers.ready))
        if numbers == self._told[0] and snapshot.now - self._told[1] < REPEAT_EVERY:
            return True
        changing = decision.action in (Action.SCALE_OUT, Action.SCALE_IN)
        expected = sum(peer.slots for peer in observer.peers) if changing else None
        try:
            agreed = observer.queue.announce(
                self._owner, *numbers, observer.seconds_clear(), expected
            )
        except QueueError:
            # A full Redis must not stop us from working its queue off.
            return True
        if agreed:
            self._told = (numbers, snapshot.now)
        return agreed
