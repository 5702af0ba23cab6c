"""Whether fixed workers, a schedule or only the scaler would serve the load."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import tomli_w

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.history.sample import DAY, MINUTE, Sample
from n8n_scaler.report import patterns
from n8n_scaler.report.verdict import Verdict, VerdictCode

# Covering the minutes in which this share of the jobs arrives is enough.
ENOUGH = 0.99
# Fixed workers will do if scaling could give back no more than a fifth of their time.
WELL_USED = 0.8


def calendar(minutes: Sequence[Sample], settings: Settings) -> Verdict:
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
    if most := settings.workers.max:
        # Advice is for the maximum of today.
        minutes = [m if m.max_workers == most else replace(m, max_workers=most) for m in minutes]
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
        return _schedule(found, settings)
    return Verdict(
        VerdictCode.UNPREDICTABLE,
        "Load follows no calendar that this period shows. Keep the scaler: matching it takes "
        f"{formatting.count(enough, 'fixed worker')}, idle {1 - used:.0%} of the time.",
        value=enough,
    )


def _schedule(found: list[patterns.Recurrence], settings: Settings) -> Verdict:
    most = max(recurrence.workers for recurrence in found)
    have = {(window.cron, window.duration): window.min or 0 for window in settings.schedule}
    missing = [r for r in found if have.get((r.cron, r.minutes * MINUTE), 0) < r.workers]
    if not missing:
        message = "Load follows the calendar, and the config's schedule already covers it."
        return Verdict(VerdictCode.SCHEDULE, message, value=most)
    return Verdict(
        VerdictCode.SCHEDULE,
        "Load follows the calendar. Paste this into the config to have the workers ready "
        "when it comes. Times are this host's.",
        "\n".join(map(_window, missing)).rstrip(),
        most,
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
