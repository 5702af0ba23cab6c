"""A period's incidents, figures and verdicts. Its fields are the keys of `report --json`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.events import INCIDENTS, EventKind
from n8n_scaler.history import histogram
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.period import iso_time
from n8n_scaler.history.sample import HOUR, MINUTE, Sample, combine
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.report import capacity, workflows
from n8n_scaler.report.calendar import calendar
from n8n_scaler.report.recording import Recording, Source
from n8n_scaler.report.shutdown import shutdown
from n8n_scaler.report.verdict import Verdict
from n8n_scaler.report.workflows import MemoryPeak, WorkflowTotal

EVENT_KINDS = (
    *INCIDENTS,
    EventKind.FORECAST_HIT,
    EventKind.FORECAST_MISSED,
    EventKind.FAIR_ORDER_ADVICE,
)


@dataclass(frozen=True)
class Spread:
    median_seconds: float
    p95_seconds: float
    worst_seconds: float


@dataclass(frozen=True)
class ForecastScore:
    hits: int
    misses: int


@dataclass(frozen=True)
class Report:
    project: str
    source: Source
    caveat: str | None
    # Unix time.
    start: float
    end: float
    observed_seconds: float
    # Oldest first. None where no daemon has watched.
    incidents: list[Entry] | None
    workflows: list[WorkflowTotal]
    # The latest time that a quiet workflow waited behind a backlog, unless the order is now fair.
    fair_order_advice: Entry | None
    memory_peaks: list[MemoryPeak]
    server: Verdict
    jobs: int
    wait: Spread | None
    execution: Spread | None
    worker_hours: float | None
    worker_hours_at_max: float | None
    # On average over the period.
    memory_saved_bytes: int | None
    forecast: ForecastScore
    hold_seconds: dict[str, float]
    calendar: Verdict
    bottleneck: Verdict
    shutdown: Verdict

    def as_json(self) -> dict[str, object]:
        advice = self.fair_order_advice
        return asdict(replace(self, incidents=[])) | {
            "fair_order_advice": advice and {"at": iso_time(advice.at), "message": advice.message},
            "start": iso_time(self.start),
            "end": iso_time(self.end),
            "incidents": [entry.as_json() for entry in self.incidents or ()],
            "memory_peaks": [
                asdict(peak) | {"at": iso_time(peak.at)} for peak in self.memory_peaks
            ],
        }


def build(recording: Recording, settings: Settings, workers: Sequence[Instance]) -> Report:
    """`workers` are those that Compose made, as they are now."""
    samples, events = recording.samples, recording.events
    total, recent = combine(samples, 0, 0), capacity.on_present_server(samples)
    incidents = None if events is None else [entry for entry in events if entry.kind in INCIDENTS]
    # An incident is written at once, and its minute only when that ends.
    times = [entry.at for entry in incidents or ()]
    if samples:
        times += [samples[0].start, min(recording.end, samples[-1].start + samples[-1].span)]
    kinds = Counter(entry.kind for entry in events or ())
    unfair = [entry for entry in events or () if entry.kind == EventKind.FAIR_ORDER_ADVICE]
    measured = recording.source is Source.HISTORY
    return Report(
        project=recording.project,
        source=recording.source,
        caveat=recording.caveat,
        start=min(times, default=recording.start),
        end=max(times, default=recording.end),
        observed_seconds=total.observed_seconds,
        incidents=incidents,
        workflows=workflows.ranked(recording.usage),
        fair_order_advice=unfair[-1] if unfair and not settings.queue.fair else None,
        memory_peaks=workflows.memory_peaks(samples, recording.usage),
        server=capacity.server(recent, settings),
        jobs=total.arrivals,
        wait=_spread(total.waits, total.worst_wait),
        execution=_spread(total.runs, total.longest_run),
        worker_hours=total.worker_seconds / HOUR if measured else None,
        worker_hours_at_max=total.max_worker_seconds / HOUR if measured else None,
        memory_saved_bytes=_memory_saved(total),
        forecast=ForecastScore(kinds[EventKind.FORECAST_HIT], kinds[EventKind.FORECAST_MISSED]),
        hold_seconds=dict(sorted(total.holds.items(), key=lambda hold: -hold[1])),
        calendar=calendar([sample for sample in samples if sample.span == MINUTE], settings),
        bottleneck=capacity.bottleneck(recent, settings),
        shutdown=shutdown(total, workers),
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
