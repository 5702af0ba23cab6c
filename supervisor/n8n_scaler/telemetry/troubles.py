"""Which troubles a tick shows. Pure, but for a short memory of the backlog."""

from collections import deque
from enum import Enum

from n8n_scaler.config import schema
from n8n_scaler.domain.decision import Decision, Reason
from n8n_scaler.domain.formatting import count, span
from n8n_scaler.domain.snapshot import Snapshot


class Trouble(Enum):
    """The title when it starts, and when it clears."""

    TOO_SMALL = "the server is too small", "the server has room again"
    AT_MAX = "at the maximum with a growing backlog", "no longer short of workers"
    OLD_JOB = "jobs wait too long", "jobs no longer wait too long"
    STUCK = "workers are stuck", "workers are no longer stuck"
    CRASH_LOOP = "workers keep crashing", "workers have stopped crashing"
    REDIS_LOST = "Redis is unreachable", "Redis is back"
    DOCKER_LOST = "Docker is unreachable", "Docker is back"


# A description of each trouble that is present, and None for each that is absent.
# One that can't be judged is left out: losing Redis does not mean that the backlog has cleared.
Findings = dict[Trouble, str | None]

_BY_REASON = {
    Trouble.TOO_SMALL: {Reason.CPU_PEGGED, Reason.MEMORY_LOW, Reason.DATABASE_FULL},
    Trouble.AT_MAX: {Reason.AT_MAX},
    Trouble.STUCK: {Reason.WORKERS_STUCK},
}
# With these reasons the policy did not get as far as judging the workers.
_UNJUDGED = {
    Reason.PAUSED,
    Reason.QUEUE_PAUSED,
    Reason.QUEUE_UNREADABLE,
    Reason.HOST_UNREADABLE,
    Reason.DOCKER_UNREACHABLE,
    Reason.STACK_STOPPED,
    Reason.STACK_CHANGING,
}


def find(snapshot: Snapshot, decision: Decision, settings: schema.Alerts) -> Findings:
    blockers = (snapshot.blind, snapshot.no_starts, snapshot.no_drains, decision)
    said = {blocker.reason: blocker.message for blocker in blockers if blocker}
    findings: Findings = {Trouble.DOCKER_LOST: said.get(Reason.DOCKER_UNREACHABLE)}
    if decision.reason not in _UNJUDGED:
        for trouble, reasons in _BY_REASON.items():
            findings[trouble] = decision.message if decision.reason in reasons else None
        findings[Trouble.CRASH_LOOP] = said.get(Reason.CRASH_LOOP)
    if queue := snapshot.queue:
        findings[Trouble.REDIS_LOST] = findings[Trouble.OLD_JOB] = None
        if queue.waiting and queue.oldest_wait_seconds >= settings.oldest_wait:
            findings[Trouble.OLD_JOB] = (
                f"The oldest of {count(queue.waiting, 'waiting job')} has waited "
                f"{span(queue.oldest_wait_seconds)} (limit {span(settings.oldest_wait)}). "
                f"{decision.message}"
            )
    elif Reason.QUEUE_UNREADABLE in said:
        findings[Trouble.REDIS_LOST] = said[Reason.QUEUE_UNREADABLE]
    elif not snapshot.blind and Reason.STACK_STOPPED not in said:
        findings[Trouble.REDIS_LOST] = "The queue cannot be read. Check that Redis is running."
    return findings


class Backlog:
    """Tells a backlog that grows from a burst that is being worked off."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def grows(self, snapshot: Snapshot, over_seconds: float) -> bool:
        if not snapshot.queue:
            return False
        self._samples.append((snapshot.now, snapshot.queue.waiting))
        while len(self._samples) > 1 and self._samples[1][0] <= snapshot.now - over_seconds:
            self._samples.popleft()
        return snapshot.queue.waiting > self._samples[0][1]
