"""A status, drawn for a terminal. Every text is a Text, so none is read as markup."""

from collections.abc import Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from n8n_scaler.control.messages import (
    DaemonStatus,
    HostStatus,
    MainStatus,
    QueueStatus,
    Status,
    WorkerStatus,
)
from n8n_scaler.domain import formatting
from n8n_scaler.domain.health import Health
from n8n_scaler.domain.workflows import label

UNKNOWN = "?"
MOST_ROWS = 10
# Percent of a memory limit.
NEAR_LIMIT = 80
_HEALTH = {
    None: "not asked yet",
    Health.UP: "up",
    Health.STARTING: "starting",
    Health.STOPPING: "stopping",
    Health.HUNG: "does not answer",
    Health.CRASH_LOOPING: "keeps crashing",
    Health.DOWN: "down",
}
_RUNNER = {None: Text(), True: Text("connected"), False: Text("not connected", "red")}
_STATE_STYLES = {"starting": "cyan", "ready": "green", "draining": "yellow", "stopped": "red"}


def render(status: Status, trends: Mapping[str, str] | None = None) -> RenderableType:
    """`trends` has a sparkline for any of the rows Queue, CPU and Workers."""
    summary = Table.grid(
        Column(style="bold"), *([Column(no_wrap=True)] if trends else []), Column(), padding=(0, 2)
    )
    for name, text in _summary(status).items():
        line = [Text(trends.get(name, ""), "cyan")] if trends else []
        summary.add_row(name, *line, Text.assemble(text))
    title = Text.assemble((status.project, "bold"), "  ", _daemon(status.daemon))
    parts: list[RenderableType] = [title, "", summary]
    if status.workflows:
        parts += ["", _workflows(status)]
    if status.advice:
        parts.append(Text(status.advice, "yellow"))
    parts += ["", _table("Worker", status.workers)]
    if status.webhook_processors:
        parts += ["", _table("Webhook processor", status.webhook_processors)]
    for worker in (*status.workers, *status.webhook_processors):
        parts += _notes(worker)
    return Group(*parts, "", _decision(status), *_incidents(status))


def _daemon(daemon: DaemonStatus) -> Text:
    if daemon.running:
        return Text(f"daemon running for {formatting.span(daemon.uptime_seconds or 0)}", "green")
    if daemon.unresponsive_pid:
        return Text(f"daemon (pid {daemon.unresponsive_pid}) does not answer", "red")
    return Text("daemon not running", "yellow")


def _summary(status: Status) -> dict[str, str | Text]:
    rows: dict[str, str | Text] = {"Main": _main(status.main)} if status.main else {}
    rows |= {
        "Queue": _queue(status.queue),
        "CPU": _cpu(status.host),
        "Memory": _memory(status.host),
        "Workers": _worker_count(status),
    }
    if load := status.forecast:
        when = f"in {formatting.span(load.in_seconds)}" if load.in_seconds else "now"
        rows["Forecast"] = f"about {load.jobs:,} jobs {when}; they come {load.recurs}"
    if status.daemon.rollout is not None:
        rows["Rollout"] = status.daemon.rollout or "under way"
    return rows


def _main(main: MainStatus) -> Text:
    state = main.state
    text = Text(_HEALTH[state], "red" if state and state.troubling else "")
    if main.memory_bytes is not None:
        text.append(f", uses {formatting.size(main.memory_bytes)}")
    if (main.memory_limit_percent or 0) >= NEAR_LIMIT:
        text.append(f", which is {main.memory_limit_percent}% of its memory limit", "yellow")
    return text


def _queue(queue: QueueStatus) -> str | Text:
    if queue.waiting is None:
        return "unknown"
    oldest = f", oldest {formatting.span(queue.oldest_wait_seconds or 0)}" if queue.waiting else ""
    lost = f", {queue.lost:,} lost with a dead worker" if queue.lost else ""
    return Text.assemble(
        f"{queue.waiting:,} waiting, {queue.active:,} running{oldest}", (lost, "red")
    )


def _cpu(host: HostStatus) -> str:
    if host.cores is None:
        return "unknown"
    used = UNKNOWN if host.cpu_percent is None else f"{host.cpu_percent:.0f}%"
    return f"{used} of {formatting.count(host.cores, 'core')} (limit {host.cpu_limit_percent:g}%)"


def _memory(host: HostStatus) -> str:
    if host.memory_available_bytes is None or host.memory_spare_bytes is None:
        return "unknown"
    room = host.memory_spare_bytes // max(1, host.worker_budget_bytes)
    return (
        f"{formatting.size(host.memory_available_bytes)} available, "
        f"room for {formatting.count(room, 'more worker')}"
    )


def _worker_count(status: Status) -> str:
    text = f"{status.live_workers} (min {status.bounds.min}, max {status.bounds.max})"
    if status.bounds.set_by:
        text += f", set by {status.bounds.set_by}"
    if status.remote_workers:
        text += f", and {status.remote_workers} elsewhere"
    return text + (", paused" if status.paused else "")


def _workflows(status: Status) -> Table:
    numbers = (
        Column(name, justify="right", no_wrap=True)
        for name in ("Running", "Waiting", "Oldest wait")
    )
    table = Table(Column("Workflow", overflow="fold"), *numbers, box=None, pad_edge=False)
    for each in status.workflows[:MOST_ROWS]:
        oldest = (
            "" if each.oldest_wait_seconds is None else formatting.span(each.oldest_wait_seconds)
        )
        name = Text(formatting.printable(each.name or each.id))
        table.add_row(name, f"{each.running:,}", f"{each.waiting:,}", oldest)
    if others := status.workflows[MOST_ROWS:]:
        running, waiting = sum(w.running for w in others), sum(w.waiting for w in others)
        table.add_row(Text(f"{len(others):,} more", "dim"), f"{running:,}", f"{waiting:,}")
    # A deep backlog is counted in part, or was counted a while ago.
    if (uncounted := (status.queue.waiting or 0) - sum(w.waiting for w in status.workflows)) > 1000:
        table.add_row(Text("not counted yet", "dim"), "", f"{uncounted:,}")
    return table


def _notes(worker: WorkerStatus) -> list[Text]:
    notes = [] if worker.note is None else [Text(f"{worker.name}: {worker.note}", "dim")]
    if worker.state == "draining" and worker.executions:
        notes = notes or [Text(f"{worker.name} waits for:", "dim")]
        for each in worker.executions[:MOST_ROWS]:
            name, took = label(each.workflow_id, each.workflow_name), each.running_seconds or 0
            line = f"  execution {each.id} of {name}, running for {formatting.span(took)}"
            notes.append(Text(line, "dim"))
        if more := len(worker.executions[MOST_ROWS:]):
            notes.append(Text(f"  and {more:,} more", "dim"))
    if (worker.memory_limit_percent or 0) >= NEAR_LIMIT:
        line = f"{worker.name} uses {worker.memory_limit_percent}% of its memory limit."
        notes.append(Text(line, "yellow"))
    return notes


def _incidents(status: Status) -> list[RenderableType]:
    if not status.incidents:
        return []
    table = Table.grid(Column(no_wrap=True, style="red"), Column(overflow="fold"), padding=(0, 2))
    for incident in reversed(status.incidents):
        age = formatting.span(incident.age_seconds)
        table.add_row(f"{age} ago", Text(formatting.printable(" ".join(incident.message.split()))))
    heading = Text.assemble(
        ("Latest incidents", "bold"), (" (`n8n-scaler history --problems` has all)", "dim")
    )
    return ["", heading, table]


def _table(title: str, workers: Sequence[WorkerStatus]) -> Table:
    names = ["Jobs", "CPU", "Memory", "Up"]
    if any(worker.runner_connected is not None for worker in workers):
        names.append("Runner")
    numbers = (Column(name, justify="right", no_wrap=True) for name in names)
    table = Table(Column(title, overflow="fold"), "State", *numbers, box=None, pad_edge=False)
    for worker in workers:
        jobs, cpu, memory = worker.active_jobs, worker.cpu_percent, worker.memory_bytes
        cause = f" ({worker.stop_cause.replace('_', ' ')})" if worker.stop_cause else ""
        slots = f"{UNKNOWN if jobs is None else jobs}/{worker.concurrency}"
        cells: dict[str, str | Text] = {
            "Jobs": slots if worker.concurrency and not cause else "",
            "CPU": "" if cpu is None else f"{cpu:.0f}%",
            "Memory": "" if memory is None else formatting.size(memory),
            "Up": formatting.span(worker.age_seconds) if worker.age_seconds else "",
            "Runner": _RUNNER[worker.runner_connected],
        }
        state = Text(worker.state + cause, _STATE_STYLES[worker.state])
        if worker.health in (Health.HUNG, Health.CRASH_LOOPING):
            state = Text(_HEALTH[worker.health], "red")
        elif worker.health is Health.STARTING:
            state = Text("starting", _STATE_STYLES["starting"])
        table.add_row(Text(worker.name), state, *(cells[name] for name in names))
    return table


def _decision(status: Status) -> Text:
    decision = status.decision
    style = "yellow" if decision.reason.troubling else ""
    text = Text.assemble((decision.message, style), (f" [{decision.reason}]", "dim"))
    if status.daemon.running or status.daemon.rollout is not None:
        return text
    return Text.assemble(("Nothing is scaling. The daemon would say:\n", "dim"), text)
