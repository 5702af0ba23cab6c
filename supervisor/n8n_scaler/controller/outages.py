"""One event when the main, or every webhook processor, stops serving, and one when it is back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from n8n_scaler.controller.members import Member
from n8n_scaler.controller.observer import Observer
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.formatting import span
from n8n_scaler.domain.health import Health
from n8n_scaler.domain.lifecycle import State
from n8n_scaler.domain.pool import Role
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.runtime.container import Status

# Long enough to tell a slow answer from a hang, and one crash from a loop.
GRACE = 15.0
# How long it must have been up again. In a crash loop it may serve for a while each time.
CALM, CALM_AFTER_CRASH = 5.0, 60.0
_KINDS = {Role.MAIN: EventKind.MAIN_DOWN, Role.WEBHOOK: EventKind.PROCESSORS_DOWN}
_HARM = {
    Role.MAIN: "Until it is back, schedules do not fire and the editor does not open.",
    Role.WEBHOOK: "Until one is back, the webhooks that are sent to them fail.",
}


@dataclass
class _Outage:
    # Monotonic seconds.
    since: float
    crashes: int = 0
    up_since: float | None = None
    told: bool = False
    told_of_loop: bool = False


class Outages:
    """Of the mains, or of the webhook processors."""

    def __init__(self, role: Role, observer: Observer, tell: Callable[[Event], None]) -> None:
        self._role, self._observer, self._tell = role, observer, tell
        self._outage: _Outage | None = None
        self._restarts: dict[str, int] = {}

    def tick(self, snapshot: Snapshot) -> None:
        processors = snapshot.processors.members if snapshot.processors else ()
        workers = snapshot.mains if self._role is Role.MAIN else processors
        members, now = self._observer.members[self._role], snapshot.now
        if self._observer.watcher.view.problem or self._is_meant(snapshot, members):
            self._outage = self._outage if self._outage and self._outage.told else None
            return
        crashes = self._count_crashes(members)
        # A main that has been removed is down. Processors may have been given up.
        troubled = all(w.health and w.health.troubling for w in workers)
        troubled &= bool(workers or (self._role is Role.MAIN and self._restarts))
        up = any(worker.health is Health.UP for worker in workers) or not (workers or troubled)
        if not self._outage and (troubled or (crashes and not up)):
            self._outage = _Outage(now)
        if not (outage := self._outage):
            return
        outage.crashes += crashes
        outage.up_since = (outage.up_since or now) if up else None
        if not (outage.told or outage.crashes or troubled):
            self._outage = None
        elif not outage.told or (outage.crashes > 1 and not outage.told_of_loop):
            if now - outage.since >= GRACE:
                self._report(outage, members)
        elif outage.up_since and now - outage.up_since >= (
            CALM_AFTER_CRASH if outage.crashes else CALM
        ):
            what = "The main is" if self._role is Role.MAIN else "Webhook processors are"
            message = f"{what} serving again, after {span(outage.up_since - outage.since)}."
            self._outage = None
            self._tell(Event(EventKind.RECOVERED, message))

    def _is_meant(self, snapshot: Snapshot, members: Sequence[Member]) -> bool:
        """Whether their owner has stopped the stack, or is changing it."""
        reason = snapshot.no_starts and snapshot.no_starts.reason
        stopped = reason is Reason.STACK_STOPPED and all(m.state is State.STOPPED for m in members)
        return stopped or reason is Reason.STACK_CHANGING

    def _count_crashes(self, members: Sequence[Member]) -> int:
        before = self._restarts
        self._restarts = {m.container.id: m.container.restart_count for m in members} or before
        return sum(max(0, n - before.get(id_, n)) for id_, n in self._restarts.items())

    def _report(self, outage: _Outage, members: Sequence[Member]) -> None:
        facts = [self._describe(member, outage) for member in members]
        if self._role is Role.WEBHOOK:
            facts.insert(
                0,
                "No webhook processor was ready."
                if outage.up_since
                else "No webhook processor is ready.",
            )
        elif not members:
            facts = ["The main's container has been removed."]
        facts.append("It is serving again." if outage.up_since else _HARM[self._role])
        if members:
            facts.append(f"`docker logs {members[0].container.name}` may show why.")
        outage.told, outage.told_of_loop = True, outage.crashes > 1
        name = members[0].name if members else None
        self._tell(Event(_KINDS[self._role], " ".join(facts), Level.ERROR, name))

    def _describe(self, member: Member, outage: _Outage) -> str:
        container = member.container
        name = f"The main, {member.name}," if self._role is Role.MAIN else member.name
        ended = self._observer.watcher.last_exit(container).describe(container.memory_limit)
        if outage.crashes > 1:
            return f"{name} keeps crashing. The last of {outage.crashes} times, it {ended}."
        if outage.crashes or member.state.failed:
            return f"{name} {ended}."
        if not container.running:
            return f"{name} has been stopped."
        if container.status is Status.PAUSED:
            return f"{name} is paused; `docker unpause {container.name}` lets it go on."
        return f"{name} runs but does not answer: it is hung, or cannot use its database."
