"""A worker's event log: the one record of which executions run inside which process.

A job's start and end are in the main's log, not here. Of a job, this one says only that the worker
took it. Sub-workflows, and the error workflows that it queues, have their start and end here.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.errors import RuntimeRefused
from n8n_scaler.runtime.interface import Runtime

FIRST_TO_LOG_JOBS = (1, 100)
_SETTING = "N8N_EVENTBUS_LOGWRITER_"
# Prints the file's inode, size and time, the first time in the oldest file if n8n may have deleted
# an older one, and the events since the given inode and size. Only ids and times leave the
# container. Reading starts a little early, in case the last read ended inside a line.
READ = r"""
here=$(stat -c '%i %s %Y' "$0.log") || exit 1
set -- "$@" $here
echo "$here"
head -n 1 "$0-$3.log" 2>/dev/null | grep -oE '20[0-9-]+T[0-9:.+Z-]+' | head -n 1 | tr -d '\n'
echo
if [ "$1" = "$4" ] && [ "$2" -le "$5" ]; then
  tail -c "+$(($2 > 4096 ? $2 - 4096 : 1))" "$0.log"
else
  for n in $(seq "$3" -1 1); do cat "$0-$n.log" 2>/dev/null; done
  cat "$0.log"
fi | grep -F -e '"eventName":"n8n.workflow.' -e '"eventName":"n8n.queue.job.' \
  -e '"eventName":"n8n.audit.workflow.executed"' -e '"nodeType":"n8n-nodes-base.executeWorkflow"' |
  grep -oE '"(ts|eventName|executionId|mode|source)":"[^"]*"' | tr -d '\n'
[ "$(stat -c %i "$0.log")" = "$4" ]
"""
_EVENT = re.compile(
    r'"ts":"([^"]+)""eventName":"n8n\.([\w.]+)"((?:"(?:executionId|mode|source)":"[^"]*")+)'
)
_WORKFLOW_LINE = re.compile(r'^.*"eventName":"n8n\.workflow\..*$', re.MULTILINE)
_KEPT = re.compile(r'"(?:ts|eventName|executionId|mode)":"[^"]*"')
_FIELD = re.compile(r'"(\w+)":"([^"]*)"')


@dataclass(frozen=True, slots=True)
class Started:
    at: float
    # None before n8n logged it.
    mode: str | None


@dataclass(frozen=True)
class EventLog:
    """What has been read so far. Times are Unix seconds."""

    # By execution: those that began in this run of the worker and have logged no end.
    unfinished: Mapping[int, Started] = field(default_factory=dict)
    # Sub-workflows that it has created, and that have not begun.
    starting: Mapping[int, float] = field(default_factory=dict)
    # When it took each of its jobs, and when each of its sub-workflows was made or else ended.
    ran: Mapping[int, float] = field(default_factory=dict)
    # The jobs that it queued itself, which are error workflows.
    queued: Mapping[int, float] = field(default_factory=dict)
    # Its latest Execute Workflow node. Older versions log no more of a child until it has begun.
    last_call: float = 0.0
    names_children: bool = False
    names_jobs: bool = True
    # The second in which the file last changed.
    last_write: float = 0.0
    # What happened before this has been rotated away.
    complete_since: float = 0.0
    # The file's inode and size.
    position: tuple[str, ...] = ("0", "0")


def base_path(worker: Instance) -> str:
    """The log's path without `.log`."""
    if (full := worker.text(f"{_SETTING}LOGFULLPATH")) and not worker.is_before((2, 20)):
        return full.removesuffix(".log")
    return f"{worker.folder}/{worker.choice(f'{_SETTING}LOGBASENAME', 'n8nEventLog')}-worker"


def location(worker: Instance) -> str:
    """The same for two workers that write to one log, whose lines cannot be told apart."""
    path = base_path(worker)
    mounts = [m for m in worker.container.mounts if m.source and path.startswith(f"{m.target}/")]
    mount = max(mounts, key=lambda mount: len(mount.target), default=None)
    return mount.source + path.removeprefix(mount.target) if mount else worker.container.id


def read(runtime: Runtime, worker: Instance, before: EventLog) -> EventLog | None:
    """Reads on from `before`. None if it cannot be read."""
    files = str(max(1, int(worker.number(f"{_SETTING}KEEPLOGCOUNT", 3))))
    command = ["sh", "-c", READ, base_path(worker), *before.position, files]
    try:
        output = runtime.execute(worker.container, command)
        before = replace(before, names_jobs=not worker.is_before(FIRST_TO_LOG_JOBS))
        return None if output.status else _parse(output.text, before, worker.container.started_at)
    except RuntimeRefused, ValueError:
        return None


def read_ended(runtime: Runtime, worker: Instance, since: float) -> EventLog | None:
    """Without entering its container, which may not run. None if it cannot be read."""
    fields = []
    # A restart begins a new file, as does a size of 10 MB.
    for suffix in ("-1.log", ".log"):
        text = None
        with suppress(RuntimeRefused):
            text = runtime.read_file(worker.container, base_path(worker) + suffix)
        fields += [f for line in _WORKFLOW_LINE.findall(text or "") for f in _KEPT.findall(line)]
    with suppress(ValueError):
        return None if text is None else _parse("0 0 0\n\n" + "".join(fields), EventLog(), since)
    return None


def _parse(text: str, before: EventLog, since: float) -> EventLog:
    file, oldest, events = text.split("\n")
    unfinished, starting = dict(before.unfinished), dict(before.starting)
    ran, queued = dict(before.ran), dict(before.queued)
    last_call, names_children = before.last_call, before.names_children
    for stamp, name, rest in _EVENT.findall(events):
        at, fields = datetime.fromisoformat(stamp).timestamp(), dict(_FIELD.findall(rest))
        if at < since or not fields.get("executionId", "").isdecimal():
            continue
        execution = int(fields["executionId"])
        match name:
            case "queue.job.dequeued":
                ran[execution] = at
            case "queue.job.enqueued":
                queued[execution] = at
            case "audit.workflow.executed" if fields.get("source") == "integrated":
                starting[execution], ran[execution], names_children = at, at, True
            case "node.started" | "node.finished":
                last_call = max(last_call, at)
            case "workflow.started":
                starting.pop(execution, None)
                unfinished[execution] = Started(at, fields.get("mode"))
            case _ if name.startswith("workflow."):
                unfinished.pop(execution, None)
                if execution not in queued:
                    ran[execution] = at
    complete_since = datetime.fromisoformat(oldest).timestamp() if oldest else 0.0
    if complete_since <= before.last_write:
        # What has been rotated away was read before it went.
        complete_since = before.complete_since
    inode, size, changed = file.split()
    return replace(
        before,
        unfinished=unfinished,
        starting=starting,
        ran=ran,
        queued=queued,
        last_call=last_call,
        names_children=names_children,
        last_write=float(changed),
        complete_since=complete_since,
        position=(inode, size),
    )
