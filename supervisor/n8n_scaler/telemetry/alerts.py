"""One message when a trouble starts, and one when it clears."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from n8n_scaler.config import schema
from n8n_scaler.domain.decision import Action, Decision
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.formatting import count, span
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.workflows import describe_executions
from n8n_scaler.telemetry import troubles
from n8n_scaler.telemetry.outbox import Outbox
from n8n_scaler.telemetry.sender import Message, Tone
from n8n_scaler.telemetry.troubles import Trouble

SHORTEST_CALM = 5.0
LONGEST_CALM = 3600.0
# A trouble that returns this soon must stay away twice as long before it clears again.
RELAPSE = 900.0
# Deaths, and drains that end badly, within this time of the first share one message.
DIGEST_SECONDS = 300.0
# What is counted in such a message's title, and what became of it.
_DIGEST_TITLES = {
    EventKind.WORKER_CRASHED: ("n8n container", "died"),
    EventKind.EXECUTIONS_LOST: ("worker", "stopped while busy"),
    EventKind.FORCED_KILL: ("worker", "killed by force"),
    EventKind.DRAIN_FAILED: ("drain", "failed"),
}
_TITLES = {
    EventKind.MAIN_DOWN: ("the main is in trouble", Tone.FAILURE),
    EventKind.PROCESSORS_DOWN: ("no webhook processor is ready", Tone.FAILURE),
    EventKind.OTHER_SCALER: ("another tool is scaling the workers", Tone.FAILURE),
    EventKind.RECOVERED: ("back to normal", Tone.SUCCESS),
}
# Chat services cut long messages off.
MOST_LINES = 30


@dataclass
class _Alarm:
    # Seconds present less seconds absent, so that a brief gap does not restart the wait.
    evidence: float = 0.0
    calm: float = 0.0
    was_present: bool = False
    relapses: int = 0
    firing_since: float | None = None
    cleared_at: float = -math.inf

    def observe(self, present: bool, elapsed: float, after: float) -> None:
        if self.was_present:
            self.evidence = min(self.evidence + elapsed, after)
        else:
            self.evidence = max(self.evidence - elapsed, 0.0)
        self.calm = 0.0 if present or self.was_present else self.calm + elapsed
        self.was_present = present

    def fire(self, now: float) -> None:
        self.relapses = self.relapses + 1 if now - self.cleared_at < RELAPSE else 0
        self.firing_since = now

    def has_settled(self, after: float) -> bool:
        backoff = 1 << min(self.relapses, 10)
        return self.calm >= min(max(after, SHORTEST_CALM) * backoff, LONGEST_CALM)

    def clear(self, now: float) -> None:
        self.evidence, self.firing_since, self.cleared_at = 0.0, None, now


class Alerts:
    def __init__(self, settings: schema.Alerts, project: str, warn: Callable[[str], None]) -> None:
        """`warn` hears of failed deliveries, from within `tick` and never from another thread."""
        self._project, self._warn = project, warn
        self._outbox = Outbox()
        self._alarms = {trouble: _Alarm() for trouble in Trouble}
        self._backlog = troubles.Backlog()
        self._now: float | None = None
        self._rollout_failed = False
        self._digests: dict[EventKind, list[str]] = {kind: [] for kind in _DIGEST_TITLES}
        self._next_digest = dict.fromkeys(_DIGEST_TITLES, -math.inf)
        self.configure(settings)

    def configure(self, settings: schema.Alerts) -> None:
        self._settings = settings
        self._outbox.configure(settings.urls)

    def tick(self, snapshot: Snapshot, decision: Decision) -> None:
        for problem in self._outbox.problems():
            self._warn(problem)
        now, after = snapshot.now, self._settings.after
        elapsed, self._now = 0.0 if self._now is None else now - self._now, now
        if not self._settings.urls:
            return
        growing = self._backlog.grows(snapshot, min(max(after / 2, 5), 300))
        for trouble, description in troubles.find(snapshot, decision, self._settings).items():
            alarm, (start_title, end_title) = self._alarms[trouble], trouble.value
            alarm.observe(description is not None, elapsed, after)
            if description is None:
                if alarm.firing_since is not None and alarm.has_settled(after):
                    body = f"Cleared {span(now - alarm.firing_since)} after the alert."
                    self._post(end_title, f"{body} {decision.message}", Tone.SUCCESS)
                    alarm.clear(now)
                continue
            # A replacement shows for one tick, and has already waited `workers.stuck_after`.
            replacing = trouble is Trouble.STUCK and decision.action is Action.REPLACE
            due = replacing or alarm.evidence >= after
            if alarm.firing_since is None and due and (growing or trouble is not Trouble.AT_MAX):
                alarm.fire(now)
                self._post(start_title, description, Tone.FAILURE)
        for kind, due_at in self._next_digest.items():
            if now >= due_at:
                self._post_digest(kind)

    def event(self, event: Event) -> None:
        if not self._settings.urls:
            return
        if event.kind in self._digests:
            lines = [event.message, *describe_executions(event.executions)]
            self._digests[event.kind].append("\n".join(lines))
        elif event.kind in _TITLES:
            title, tone = _TITLES[event.kind]
            self._post(title, event.message, tone)
        elif event.kind is EventKind.ROLLOUT_FAILED and not self._rollout_failed:
            self._rollout_failed = True
            self._post("a rollout failed", event.message, Tone.FAILURE)
        elif event.kind is EventKind.ROLLOUT_FINISHED and self._rollout_failed:
            self._rollout_failed = False
            self._post("a rollout succeeded", event.message, Tone.SUCCESS)

    def close(self) -> None:
        for kind in self._digests:
            self._post_digest(kind)
        self._outbox.close()

    def _post_digest(self, kind: EventKind) -> None:
        if messages := self._digests[kind]:
            noun, fate = _DIGEST_TITLES[kind]
            title = f"{count(len(messages), noun)} {fate}"
            lines = "\n".join(messages).splitlines()
            if len(lines) > MOST_LINES:
                lines[MOST_LINES:] = ["`n8n-scaler history --problems` lists the rest."]
            self._post(title, "\n".join(lines), Tone.FAILURE)
            messages.clear()
            self._next_digest[kind] = (self._now or 0.0) + DIGEST_SECONDS

    def _post(self, title: str, body: str, tone: Tone) -> None:
        self._outbox.post(Message(f"{self._project}: {title}", body, tone))
