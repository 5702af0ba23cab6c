"""A status, drawn for a terminal. Every text is a Text, so none is read as markup."""

from collections.abc import Mapping

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from n8n_scaler.control.client import Message
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Reason

UNKNOWN = "?"
_STATE_STYLES = {"starting": "cyan", "ready": "green", "draining": "yellow", "stopped": "red"}


def render(status: Message, trends: Mapping[str, str] | None = None) -> RenderableType:
    """`trends` has a sparkline for any of the rows Queue, CPU and Workers."""
    summary = Table.grid(
        Column(style="bold"), *([Column(no_wrap=True)] if trends else []), Column(), padding=(0, 2)
    )
    for name, text in _summary(status).items():
        line = [Text(trends.get(name, ""), "cyan")] if trends else []
        summary.add_row(name, *line, Text(text))
    title = Text.assemble((status["project"], "bold"), "  ", _daemon(status["daemon"]))
    parts: list[RenderableType] = [title, "", summary, "", _workers("Worker", status["workers"])]
    if status["webhook_processors"]:
        parts += ["", _workers("Webhook processor", status["webhook_processors"])]
    for worker in (*status["workers"], *status["webhook_processors"]):
        # The table says that already.
        if worker["note"] not in ("", "booting"):
            parts.append(Text(f"{worker['name']}: {worker['note']}", "dim"))
    return Group(*parts, "", _decision(status))


def _daemon(daemon: Message) -> Text:
    if daemon["running"]:
        return Text(f"daemon running for {formatting.span(daemon['uptime_seconds'])}", "green")
    if pid := daemon.get("unresponsive_pid"):
        return Text(f"daemon (pid {pid}) does not answer", "red")
    return Text("daemon not running", "yellow")


def _summary(status: Message) -> dict[str, str]:
    queue, host, bounds = status["queue"], status["host"], status["bounds"]
    jobs = "unknown"
    if queue["waiting"] is not None:
        jobs = f"{queue['waiting']:,} waiting, {queue['active']:,} running"
        if queue["waiting"]:
            jobs += f", oldest {formatting.span(queue['oldest_wait_seconds'])}"
    cpu = UNKNOWN if host["cpu_percent"] is None else f"{host['cpu_percent']:.0f}%"
    room = host["memory_spare_bytes"] // max(1, host["worker_budget_bytes"])
    workers = f"{live_workers(status)} (min {bounds['min']}, max {bounds['max']})"
    if bounds["set_by"]:
        workers += f", set by {bounds['set_by']}"
    if status["remote_workers"]:
        workers += f", and {status['remote_workers']} elsewhere"
    return {
        "Queue": jobs,
        "CPU": f"{cpu} of {formatting.count(host['cores'], 'core')} "
        f"(limit {host['cpu_limit_percent']:g}%)",
        "Memory": f"{formatting.size(host['memory_available_bytes'])} available, "
        f"room for {formatting.count(room, 'more worker')}",
        "Workers": workers + (", paused" if status["paused"] else ""),
    }


def live_workers(status: Message) -> int:
    return sum(worker["state"] in ("starting", "ready") for worker in status["workers"])


def _workers(title: str, workers: list[Message]) -> Table:
    numbers = (
        Column(name, justify="right", no_wrap=True) for name in ("Jobs", "CPU", "Memory", "Up")
    )
    table = Table(Column(title, overflow="fold"), "State", *numbers, box=None, pad_edge=False)
    for worker in workers:
        jobs, cpu, memory = worker["active_jobs"], worker["cpu_percent"], worker["memory_bytes"]
        sidecars = f" +{len(worker['sidecars'])}" if worker["sidecars"] else ""
        cause = f" ({worker['stop_cause'].replace('_', ' ')})" if worker["stop_cause"] else ""
        slots = f"{UNKNOWN if jobs is None else jobs}/{worker['concurrency']}"
        table.add_row(
            Text.assemble(worker["name"], (sidecars, "dim")),
            Text(worker["state"] + cause, _STATE_STYLES[worker["state"]]),
            slots if worker["concurrency"] and not cause else "",
            "" if cpu is None else f"{cpu:.0f}%",
            "" if memory is None else formatting.size(memory),
            formatting.span(worker["age_seconds"]) if worker["age_seconds"] else "",
        )
    return table


def _decision(status: Message) -> Text:
    decision = status["decision"]
    style = "yellow" if Reason(decision["reason"]).troubling else ""
    text = Text.assemble((decision["message"], style), (f" [{decision['reason']}]", "dim"))
    if status["daemon"]["running"] or status["daemon"].get("rollout"):
        return text
    return Text.assemble(("Nothing is scaling. The daemon would say:\n", "dim"), text)
