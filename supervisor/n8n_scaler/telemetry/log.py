"""Writes events to stderr, for a person, the journal or a log shipper."""

import contextlib
import dataclasses
import json
import os
import sys
from datetime import UTC, datetime

from n8n_scaler.domain.decision import Decision
from n8n_scaler.domain.events import Event, Level
from n8n_scaler.domain.formatting import printable
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.workflows import describe_executions

_SYSLOG_PRIORITY = {Level.INFO: 6, Level.WARNING: 4, Level.ERROR: 3}
# ValueError: the stream is closed. AttributeError: it was closed at the start, and is None.
_NO_STDERR = (OSError, ValueError, AttributeError)


def event_lines(event: Event) -> list[str]:
    """With a container's last log lines, which may hold anything. Not for all users to read."""
    heading = " Its last log lines:" if event.log_tail else ""
    lines = (event.message.rstrip() + heading).split("\n")
    lines += [f"  | {line}" for line in event.log_tail]
    lines += [f"  {line}" for line in describe_executions(event.executions)]
    return [printable(line) for line in lines]


class Log:
    def __init__(self, format: str) -> None:
        self._json = format == "json"
        self._journal = _stderr_is_journal()

    def tick(self, snapshot: Snapshot, decision: Decision) -> None:
        """A decision is logged when it changes, which is an event."""

    def event(self, event: Event) -> None:
        lines = [_as_json(event)] if self._json else _as_text(event)
        prefix = self._prefix(event)
        with contextlib.suppress(*_NO_STDERR):
            sys.stderr.write("".join(f"{prefix}{line}\n" for line in lines))
            sys.stderr.flush()

    def close(self) -> None:
        """Nothing is buffered."""

    def _prefix(self, event: Event) -> str:
        if self._journal:
            return f"<{_SYSLOG_PRIORITY[event.level]}>"
        if self._json:
            return ""
        return f"{datetime.fromtimestamp(event.at):%Y-%m-%d %H:%M:%S} {event.level.upper():7} "


def _stderr_is_journal() -> bool:
    # The variable alone proves nothing: a process with a redirected stderr inherits it too.
    try:
        stream = os.fstat(sys.stderr.fileno())
    except _NO_STDERR:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def _as_text(event: Event) -> list[str]:
    code = f"[{event.decision.reason}] " if event.decision else ""
    first, *rest = event_lines(event)
    return [code + first, *rest]


def _as_json(event: Event) -> str:
    record: dict[str, object] = {
        "time": datetime.fromtimestamp(event.at, UTC).isoformat(timespec="milliseconds"),
        "level": event.level,
        "event": event.kind,
        "message": "\n".join(event_lines(event)) if event.log_tail else event.message,
    }
    if event.worker:
        record["worker"] = event.worker
    if event.executions:
        record["executions"] = [dataclasses.asdict(each) for each in event.executions]
    if decision := event.decision:
        record |= {"action": decision.action, "reason": decision.reason, "wanted": decision.wanted}
    if snapshot := event.snapshot:
        record |= {
            "workers": sum(worker.live for worker in snapshot.workers.members),
            "queue": snapshot.queue and dataclasses.asdict(snapshot.queue),
            "host": snapshot.host and dataclasses.asdict(snapshot.host),
        }
    return json.dumps(record)
