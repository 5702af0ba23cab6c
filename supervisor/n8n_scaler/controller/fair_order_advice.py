"""Notes for the log and the report that fair order would have helped."""

import math
from collections.abc import Sequence

from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.workflows import WorkflowLoad
from n8n_scaler.policy.noisy_neighbor import NoisyNeighbor, noisy_neighbor

AT_MOST_EVERY = 3600.0
# A wait is told when it is over, and so with its length, unless it gets this long.
TOLD_AFTER = 600.0


class FairOrderAdvice:
    def __init__(self) -> None:
        self._worst: NoisyNeighbor | None = None
        self._told_at = -math.inf

    def event(self, workflows: Sequence[WorkflowLoad], now: float) -> Event | None:
        if now - self._told_at < AT_MOST_EVERY:
            return None
        case, worst = noisy_neighbor(workflows), self._worst
        if case and (not worst or worst.wait_seconds <= case.wait_seconds < TOLD_AFTER):
            self._worst = case
        elif worst:
            self._worst, self._told_at = None, now
            return Event(EventKind.FAIR_ORDER_ADVICE, worst.advice)
        return None
