"""What the history says to do. The codes are public: scripts match on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import tomli_w

from n8n_scaler.domain import formatting
from n8n_scaler.history.sample import DAY, MINUTE, Sample
from n8n_scaler.policy.timers import timeout_needed
from n8n_scaler.report import patterns

FEWEST_JOBS = 20
# Covering the minutes in which this share of the jobs arrives is enough.
ENOUGH = 0.99
# Fixed workers will do if scaling could give back no more than a fifth of their time.
WELL_USED = 0.8
# A backlog this long, in total, shows what the host does under strain.
SHORTEST_BACKLOG = 60.0
# Below this share of a pegged host's CPU, the workers have a rival.
WORKERS_OWN = 0.65


class VerdictCode(StrEnum):
    TOO_LITTLE_DATA = "too_little_data"
    NO_LOAD = "no_load"
    AT_MAX = "at_max"
    FIXED = "fixed"
    SCHEDULE = "schedule"
    UNPREDICTABLE = "unpredictable"
    CPU_BOUND = "cpu_bound"
    CPU_SHARED = "cpu_shared"
    NETWORK = "network"
    TIMEOUT = "timeout"


@dataclass(frozen=True)
class Verdict:
    code: VerdictCode
    message: str
    # Lines to paste.
    snippet: str | None = None
    # The figure that the message recommends: workers, concurrency or seconds.
    value: int | None = None


def calendar(minutes: Sequence[Sample]) -> Verdict:
    minutes = [minute for minute in minutes if minute.observed_seconds]
    seen = sum(minute.observed_seconds for minute in minutes)
    if seen < patterns.FEWEST_DAYS * DAY * ENOUGH:
        return Verdict(
            VerdictCode.TOO_LITTLE_DATA,
            f"Too little data: a pattern takes {patterns.FEWEST_DAYS} days to show, and this "
            f"period has {formatting.span(seen)} recorded by the minute.",
        )
    if not any(minute.arrivals or minute.peak_demand for minute in minutes):
        return Verdict(
            VerdictCode.NO_LOAD,
            "No job was queued. 1 fixed worker would do, and the scaler isn't needed. If "
            "workflows did run, `n8n-scaler doctor` shows why they bypass the queue.",
            value=1,
        )
    needs = [max(1, minute.needed_workers) for minute in minutes]
    enough = _enough_workers(minutes, needs)
    used = sum(min(need, enough) for need in needs) / (enough * len(needs))
    if used >= WELL_USED:
        workers = formatting.count(enough, "fixed worker")
        capped = sum(m.arrivals for m in minutes if m.peak_demand > m.max_workers * m.concurrency)
        if capped > (1 - ENOUGH) * sum(minute.arrivals for minute in minutes):
            return Verdict(
                VerdictCode.AT_MAX,
                f"{workers} would do what the scaler does: load often outgrows the maximum, and "
                "there is little to give back. Raise workers.max if the server has room.",
                value=enough,
            )
        why = "Load is steady" if enough > 1 else "Load hardly ever outgrows one worker"
        message = f"{why}: {workers} would do, and the scaler isn't needed."
        return Verdict(VerdictCode.FIXED, message, value=enough)
    quiet = sorted(needs)[len(needs) // 10]
    if found := patterns.recurrences(minutes, quiet):
        return Verdict(
            VerdictCode.SCHEDULE,
            "Load follows the calendar. Paste this into the config to have the workers ready "
            "when it comes. Times are this host's.",
            "\n".join(map(_window, found)).rstrip(),
            max(recurrence.workers for recurrence in found),
        )
    return Verdict(
        VerdictCode.UNPREDICTABLE,
        "Load follows no calendar that this period shows. Keep the scaler: matching it takes "
        f"{formatting.count(enough, 'fixed worker')}, idle {1 - used:.0%} of the time.",
        value=enough,
    )


def _enough_workers(minutes: Sequence[Sample], needs: list[int]) -> int:
    arrivals: Counter[int] = Counter()
    for minute, need in zip(minutes, needs, strict=True):
        arrivals[need] += minute.arrivals
    allowed = (1 - ENOUGH) * arrivals.total()
    return next(
        workers
        for workers in sorted(arrivals)
        if sum(jobs for need, jobs in arrivals.items() if need > workers) <= allowed
    )


def _window(recurrence: patterns.Recurrence) -> str:
    hours, minutes = divmod(recurrence.minutes, MINUTE)
    duration = " ".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minutes, "m")) if n)
    table = {"cron": recurrence.cron, "duration": duration, "min": recurrence.workers}
    return f"[[schedule]]\n{tomli_w.dumps(table)}"


def bottleneck(total: Sample, cpu_limit_percent: float) -> Verdict:
    if sum(total.runs) < FEWEST_JOBS or not total.worker_core_seconds:
        return Verdict(
            VerdictCode.TOO_LITTLE_DATA,
            f"Too little data: it takes {FEWEST_JOBS} jobs, with the workers' CPU measured.",
        )
    if total.backlog_core_seconds >= SHORTEST_BACKLOG * max(1, total.cores):
        host = total.backlog_cpu_seconds / total.backlog_core_seconds
        if 100 * host >= cpu_limit_percent:
            return _pegged(host, total.backlog_worker_cpu_seconds / total.backlog_cpu_seconds)
    busy = total.worker_cpu_seconds / total.worker_core_seconds
    if total.workers_saturated:
        return Verdict(
            VerdictCode.CPU_BOUND,
            f"The work is CPU-bound: busy workers used {busy:.0%} of the cores open to them. "
            "More concurrency won't help. More workers will, up to one a core; beyond that it "
            "takes a bigger server.",
        )
    fact = f"The work mostly waits on the network: busy workers used {busy:.0%} of a core."
    if total.peak_demand <= total.concurrency:
        return Verdict(
            VerdictCode.NETWORK, f"{fact} If it outgrows one worker, raise concurrency first."
        )
    # Twice what a worker has, or up to four times if CPU leaves that much room.
    wider = total.concurrency * (4 if busy < 0.15 else 2)
    return Verdict(
        VerdictCode.NETWORK,
        f"{fact} Raise concurrency before adding workers, if the services that it calls allow.",
        f"[workers]\nmax_concurrency = {min(wider, 10_000)}",
        wider,
    )


def _pegged(host: float, workers_share: float) -> Verdict:
    fact = f"The work is CPU-bound: the host was at {host:.0%} while jobs waited"
    if workers_share >= WORKERS_OWN:
        return Verdict(
            VerdictCode.CPU_BOUND, f"{fact}, mostly in the workers. It needs a bigger server."
        )
    return Verdict(
        VerdictCode.CPU_SHARED,
        f"{fact}, and {1 - workers_share:.0%} of that went to Postgres, the main and other "
        "programs. Give the workers, or Postgres, a second server.",
    )


def shutdown(total: Sample) -> Verdict:
    if not sum(total.runs):
        return Verdict(VerdictCode.TOO_LITTLE_DATA, "Too little data: no execution has finished.")
    seconds = timeout_needed(total.longest_run)
    return Verdict(
        VerdictCode.TIMEOUT,
        f"The longest execution took {formatting.span(total.longest_run)}. So that "
        "`docker compose stop` does not cut off one as long, the worker service needs at least:",
        # n8n exits 2 s after its timeout, and Docker must not be the first to act.
        f"stop_grace_period: {seconds + 10}s\n"
        f"environment:\n  N8N_GRACEFUL_SHUTDOWN_TIMEOUT: {seconds}",
        seconds,
    )
