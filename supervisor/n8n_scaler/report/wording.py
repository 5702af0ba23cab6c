"""The report's sentences and table cells, which the terminal and the page share."""

import time

from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.formatting import count, size, span
from n8n_scaler.domain.workflows import label
from n8n_scaler.report.report import Report, Spread
from n8n_scaler.report.verdict import Verdict
from n8n_scaler.report.workflows import MemoryPeak, leading

SERVER_QUESTION = "Do you need a bigger server?"
FAIR_ORDER_TITLE = "Fair order is off, and would have helped"
PEAKS_TITLE = "The largest worker's memory peaks, and what was running"
HOLDS_TITLE = "What the scaler was doing between its actions"
WORKFLOW_COLUMNS = ("Slot time", "Share", "Jobs", "Mean wait", "Worst wait", "Workflow")
_HOLDS: dict[str, str] = {
    Reason.STEADY: "Nothing: the workers matched the load",
    Reason.BOOTING: "Waiting for a worker to boot",
    Reason.BACKLOG_BRIEF: "Letting a brief backlog pass",
    Reason.COOLING_DOWN: "Keeping spare workers in case load came back",
    Reason.FORECAST: "Keeping workers ready for load that it expected",
    Reason.DRAIN_DEFERRED: "Waiting for a safe moment to stop a worker",
    Reason.ROLLOUT: "Restarting or deploying",
    Reason.CPU_PEGGED: "Adding no worker: CPU was full",
    Reason.MEMORY_LOW: "Adding no worker: memory was short",
    Reason.DATABASE_FULL: "Adding no worker: Postgres had no connection to spare",
    Reason.AT_MAX: "Adding no worker: the maximum was reached",
    Reason.CRASH_LOOP: "Adding no worker: new ones kept failing",
    Reason.VERSION_MISMATCH: "Adding no worker: the main ran another n8n version",
    Reason.CANNOT_COPY: "Adding no worker: none could be copied",
    Reason.WORKERS_STUCK: "Watching a worker that took no jobs",
    Reason.WORKER_CRASHED: "Waiting to replace a worker that had died",
    Reason.STACK_STOPPED: "Standing by: the workers had been stopped",
    Reason.STACK_CHANGING: "Standing by: someone was changing the stack",
    Reason.QUEUE_PAUSED: "Standing by: someone had paused the queue",
    Reason.OTHER_SCALER: "Standing by: another tool was changing the number of workers",
    Reason.PAUSED: "Standing by: scaling was paused",
    Reason.JOBS_STRANDED: "Waiting for jobs that an interrupted drain had left",
    Reason.QUEUE_UNREADABLE: "Waiting for Redis to answer",
    Reason.HOST_UNREADABLE: "Standing by: CPU and memory could not be read",
    Reason.DOCKER_UNREACHABLE: "Waiting for Docker to answer",
}


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def period(report: Report) -> str:
    return (
        f"{moment(report.start)} to {moment(report.end)}, {span(report.observed_seconds)} observed"
    )


def incidents(report: Report, most_shown: int) -> str:
    if report.incidents is None:
        return "None is known: only a running daemon records them."
    if not report.incidents:
        return "None."
    lost = {each.id for entry in report.incidents for each in entry.executions or ()}
    text = count(len(report.incidents), "incident")
    text += f", which cost {count(len(lost), 'execution')}." if lost else "."
    if len(report.incidents) > most_shown:
        text += f" These are the latest {most_shown}; `n8n-scaler history --problems` has more."
    return text


def workflow_rows(report: Report) -> list[tuple[str, ...]]:
    all_seconds = sum(total.slot_seconds for total in report.workflows)
    return [
        (
            span(total.slot_seconds),
            f"{total.slot_seconds / (all_seconds or 1):.0%}",
            f"{total.jobs:,}",
            "-" if total.mean_wait_seconds is None else span(total.mean_wait_seconds),
            span(total.worst_wait_seconds),
            label(total.id, total.name),
        )
        for total in leading(report.workflows)
    ]


def workflow_notes(report: Report) -> list[str]:
    if not (totals := report.workflows):
        return ["No job was recorded with its workflow."]
    notes = []
    if len(totals) > 1:
        busiest = max(totals, key=lambda total: total.jobs)
        slowest = max(totals, key=lambda total: total.worst_wait_seconds)
        notes.append(f"Most jobs: {label(busiest.id, busiest.name)}.")
        notes.append(f"Longest wait: {label(slowest.id, slowest.name)}.")
    if others := len(totals) - len(leading(totals)):
        notes.append(f"{count(others, 'more workflow')} ran. The option --json lists them all.")
    if (unnamed := report.jobs - sum(total.jobs for total in totals)) > 0.01 * report.jobs:
        notes.append(
            f"Not counted here: {count(unnamed, 'job')} that had not ended, ended too fast to "
            "see, or ran under an earlier release."
        )
    return notes


def fair_order(report: Report) -> str | None:
    advice = report.fair_order_advice
    return f"{moment(advice.at)}: {advice.message}" if advice else None


def peak(peak: MemoryPeak) -> tuple[str, str, str]:
    running = ", ".join(f"{each.running} of {label(each.id, each.name)}" for each in peak.workflows)
    return moment(peak.at), size(peak.worker_bytes), running or "no workflow was seen"


def figures(report: Report) -> dict[str, str]:
    rows = {
        "Jobs": f"{report.jobs:,}",
        "Queue wait": _spread(report.wait),
        "Execution time": _spread(report.execution),
    }
    hours, at_max, memory = (
        report.worker_hours,
        report.worker_hours_at_max,
        report.memory_saved_bytes,
    )
    if hours is not None and at_max is not None:
        share = f" ({1 - hours / at_max:.0%} saved)" if at_max > hours else ""
        rows["Worker-hours"] = f"{hours:,.1f}, against {at_max:,.1f} always at the maximum{share}"
        rows["Memory saved"] = "not measured" if memory is None else f"{size(memory)} on average"
    if expected := (hits := report.forecast.hits) + (misses := report.forecast.misses):
        rows["Forecast"] = f"{count(expected, 'load')} expected: {hits:,} came, {misses:,} did not"
    return rows


def _spread(spread: Spread | None) -> str:
    if spread is None:
        return "no job finished"
    return (
        f"median {span(spread.median_seconds)}, 95% within {span(spread.p95_seconds)}, "
        f"worst {span(spread.worst_seconds)}"
    )


def holds(report: Report) -> list[tuple[str, str]]:
    """A later release may have recorded a reason that this one does not know."""
    return [
        (span(seconds), _HOLDS.get(reason) or reason.replace("_", " ").capitalize())
        for reason, seconds in report.hold_seconds.items()
        if seconds >= 1
    ]


def further_answers(report: Report) -> dict[str, Verdict]:
    return {
        "What limits the work?": report.bottleneck,
        "Is the load predictable?": report.calendar,
        "How long must a shutdown wait?": report.shutdown,
    }
