"""A period's figures and verdicts, and the wording that the terminal and the page share."""

import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.history import histogram
from n8n_scaler.history.sample import HOUR, MINUTE, Sample, combine
from n8n_scaler.report import verdicts
from n8n_scaler.report.verdicts import Verdict


@dataclass(frozen=True)
class Spread:
    median_seconds: float
    p95_seconds: float
    worst_seconds: float

    def __str__(self) -> str:
        median, p95, worst = map(formatting.span, astuple(self))
        return f"median {median}, p95 {p95}, worst {worst}"


@dataclass(frozen=True)
class Report:
    project: str
    # Unix time.
    start: float
    end: float
    observed_seconds: float
    jobs: int
    wait: Spread | None
    execution: Spread | None
    worker_hours: float
    worker_hours_at_max: float
    # On average over the period.
    memory_saved_bytes: int | None
    hold_seconds: dict[str, float]
    calendar: Verdict
    bottleneck: Verdict
    shutdown: Verdict

    @property
    def period(self) -> str:
        start, end = (
            time.strftime("%Y-%m-%d %H:%M", time.localtime(at)) for at in (self.start, self.end)
        )
        return f"{start} to {end}, {formatting.span(self.observed_seconds)} observed"

    def figures(self) -> dict[str, str]:
        saved = self.worker_hours_at_max - self.worker_hours
        share = f" ({saved / self.worker_hours_at_max:.0%} saved)" if saved > 0 else ""
        memory = self.memory_saved_bytes
        return {
            "Jobs": f"{self.jobs:,}",
            "Queue wait": str(self.wait or "no job finished"),
            "Execution time": str(self.execution or "no job finished"),
            "Worker-hours": f"{self.worker_hours:,.1f}, against "
            f"{self.worker_hours_at_max:,.1f} always at the maximum{share}",
            "Memory saved": "not measured"
            if memory is None
            else f"{formatting.size(memory)} on average",
        }

    def holds(self) -> dict[str, str]:
        return {reason: formatting.span(seconds) for reason, seconds in self.hold_seconds.items()}

    def answers(self) -> dict[str, Verdict]:
        return {
            "Is the load predictable?": self.calendar,
            "What limits the work?": self.bottleneck,
            "How long must a shutdown wait?": self.shutdown,
        }


def build(
    project: str, samples: Sequence[Sample], start: float, end: float, settings: Settings
) -> Report:
    total = combine(samples, 0, 0)
    return Report(
        project=project,
        start=samples[0].start if samples else start,
        end=min(end, samples[-1].start + samples[-1].span) if samples else end,
        observed_seconds=total.observed_seconds,
        jobs=total.arrivals,
        wait=_spread(total.waits, total.worst_wait),
        execution=_spread(total.runs, total.longest_run),
        worker_hours=total.worker_seconds / HOUR,
        worker_hours_at_max=total.max_worker_seconds / HOUR,
        memory_saved_bytes=_memory_saved(total),
        hold_seconds=dict(sorted(total.holds.items(), key=lambda hold: -hold[1])),
        calendar=verdicts.calendar([sample for sample in samples if sample.span == MINUTE]),
        bottleneck=verdicts.bottleneck(total, settings.limits.cpu_percent),
        shutdown=verdicts.shutdown(total),
    )


def _spread(counts: list[int], worst: float) -> Spread | None:
    if not sum(counts):
        return None
    median, p95 = (min(worst, histogram.quantile(counts, share)) for share in (0.5, 0.95))
    return Spread(median, p95, worst)


def _memory_saved(total: Sample) -> int | None:
    """The workers that did not run, at the size of those that did."""
    if not total.measured_worker_seconds or not total.observed_seconds:
        return None
    absent = max(0.0, total.max_worker_seconds - total.worker_seconds) / total.observed_seconds
    return round(absent * total.memory_byte_seconds / total.measured_worker_seconds)
