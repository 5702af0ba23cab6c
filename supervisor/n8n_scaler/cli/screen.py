"""A status, drawn for a terminal. Every text is a Text, so none is read as markup."""

from collections.abc import Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from n8n_scaler.control.messages import DaemonStatus, HostStatus, QueueStatus, Status, WorkerStatus
from n8n_scaler.domain import formatting

UNKNOWN = "?"
_STATE_STYLES = {"starting": "cyan", "ready": "green", "draining": "yellow", "stopped": "red"}


def render(status: Status, trends: Mapping[str, str] | None = None) -> RenderableType:
    """`trends` has a sparkline for any of the rows Queue, CPU and Workers."""
    summary = Table.grid(
        Column(style="bold"), *([Column(no_wrap=True)] if trends else []), Column(), padding=(0, 2)
    )
    for name, text in _summary(status).items():
        line = [Text(trends.get(name, ""), "cyan")] if trends else []
        summary.add_row(name, *line, Text(text))
    title = Text.assemble((status.project, "bold"), "  ", _daemon(status.daemon))
    parts: list[RenderableType] = [title, "", summary, "", _table("Worker", status.workers)]
    if status.webhook_processors:
        parts += ["", _table("Webhook processor", status.webhook_processors)]
    for worker in (*status.workers, *status.webhook_processors):
        if worker.note is not None:
            parts.append(Text(f"{worker.name}: {worker.note}", "dim"))
    return Group(*parts, "", _decision(status))


def _daemon(daemon: DaemonStatus) -> Text:
    if daemon.running:
        return Text(f"daemon running for {formatting.span(daemon.uptime_seconds or 0)}", "green")
    if daemon.unresponsive_pid:
        return Text(f"daemon (pid {daemon.unresponsive_pid}) does not answer", "red")
    return Text("daemon not running", "yellow")


def _summary(status: Status) -> dict[str, str]:
    rows = {
        "Queue": _queue(status.queue),
        "CPU": _cpu(status.host),
        "Memory": _memory(status.host),
        "Workers": _worker_count(status),
    }
    if status.daemon.rollout is not None:
        rows["Rollout"] = status.daemon.rollout or "under way"
    return rows


def _queue(queue: QueueStatus) -> str:
    if queue.waiting is None:
        return "unknown"
    oldest = f", oldest {formatting.span(queue.oldest_wait_seconds or 0)}" if queue.waiting else ""
    return f"{queue.waiting:,} waiting, {queue.active:,} running{oldest}"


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


def _table(title: str, workers: Sequence[WorkerStatus]) -> Table:
    names = ["Jobs", "CPU", "Memory", "Up"]
    if any(worker.sidecars for worker in workers):
        names.append("Runners")
    numbers = (Column(name, justify="right", no_wrap=True) for name in names)
    table = Table(Column(title, overflow="fold"), "State", *numbers, box=None, pad_edge=False)
    for worker in workers:
        jobs, cpu, memory = worker.active_jobs, worker.cpu_percent, worker.memory_bytes
        cause = f" ({worker.stop_cause.replace('_', ' ')})" if worker.stop_cause else ""
        slots = f"{UNKNOWN if jobs is None else jobs}/{worker.concurrency}"
        cells = {
            "Jobs": slots if worker.concurrency and not cause else "",
            "CPU": "" if cpu is None else f"{cpu:.0f}%",
            "Memory": "" if memory is None else formatting.size(memory),
            "Up": formatting.span(worker.age_seconds) if worker.age_seconds else "",
            "Runners": "" if cause else str(len(worker.sidecars)),
        }
        state = Text(worker.state + cause, _STATE_STYLES[worker.state])
        table.add_row(Text(worker.name), state, *(cells[name] for name in names))
    return table


def _decision(status: Status) -> Text:
    decision = status.decision
    style = "yellow" if decision.reason.troubling else ""
    text = Text.assemble((decision.message, style), (f" [{decision.reason}]", "dim"))
    if status.daemon.running or status.daemon.rollout is not None:
        return text
    return Text.assemble(("Nothing is scaling. The daemon would say:\n", "dim"), text)
