"""Whether the server is big enough, and what limits the work."""

import math
from collections.abc import Callable, Sequence

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Reason
from n8n_scaler.history import histogram
from n8n_scaler.history.sample import DAY, Sample, combine
from n8n_scaler.policy.scale_out import WIDE_CPU_PERCENT
from n8n_scaler.report.verdict import FEWEST_JOBS, Verdict, VerdictCode

# A backlog this long, in total, shows what the host does under strain.
SHORTEST_BACKLOG = 60.0
# A limit counts only in minutes in which it kept a job waiting for this long.
NOTICEABLE_WAIT = 5.0
# And it is worth money only if it does so for this share of the time: 7 minutes a day.
OFTEN = 0.005
MEMORY_FULL = 0.95
# Below this share of a pegged host's CPU, the workers have a rival.
WORKERS_OWN = 0.65


def on_present_server(samples: Sequence[Sample]) -> list[Sample]:
    """Leaves out what happened before an upgrade. A reboot changes total memory a little."""
    last = next((sample for sample in reversed(samples) if sample.cores), Sample(0))
    least_memory = 0.9 * last.memory_total_bytes
    return [s for s in samples if s.cores >= last.cores and s.memory_total_bytes >= least_memory]


def server(samples: Sequence[Sample], settings: Settings) -> Verdict:
    total = combine(samples, 0, 0)
    if sum(total.runs) < FEWEST_JOBS:
        return Verdict(
            VerdictCode.TOO_LITTLE_DATA, f"Too early to say: it takes {FEWEST_JOBS} jobs."
        )
    if not total.worker_seconds or not total.cores:
        return _by_waits_alone(total)
    verdict = _by_limits(samples, total, settings)
    if total.observed_seconds >= DAY:
        return verdict
    doubt = f"This rests on only {formatting.span(total.observed_seconds)}, so ask again in a week."
    return Verdict(verdict.code, f"{verdict.message} {doubt}")


def _by_waits_alone(total: Sample) -> Verdict:
    if _share_delayed(total) < OFTEN:
        return Verdict(VerdictCode.ENOUGH, f"No. {_waits(total)}")
    return Verdict(
        VerdictCode.TOO_LITTLE_DATA,
        f"Too early to say. {_waits(total)} More workers may be all it takes: `n8n-scaler "
        "simulate` shows what they would do, and the daemon measures CPU and memory.",
    )


def _by_limits(samples: Sequence[Sample], total: Sample, settings: Settings) -> Verdict:
    def time_limited(by: Callable[[Sample], float]) -> float:
        return sum(by(sample) for sample in samples if sample.worst_wait >= NOTICEABLE_WAIT)

    cpu = time_limited(lambda s: _seconds_pegged(s, settings.limits.cpu_percent))
    memory = time_limited(lambda s: _seconds_short_of_memory(s, settings))
    database = time_limited(lambda s: s.holds.get(Reason.DATABASE_FULL, 0))
    at_max = time_limited(lambda s: _seconds_at_max(s, settings))
    often = max(SHORTEST_BACKLOG, OFTEN * total.observed_seconds)
    memory_used = total.peak_host_memory_bytes / max(1, total.memory_total_bytes)
    size, cores = formatting.size(total.memory_total_bytes), formatting.count(total.cores, "core")
    facts = [
        f"Jobs waited for {formatting.span(seconds)} in all while {why}."
        for seconds, why in (
            (cpu, f"CPU was full, on {cores}"),
            (memory, f"its {size} of memory had no room for another worker"),
        )
        if seconds >= 1
    ]
    if memory_used >= MEMORY_FULL:
        facts.append(f"At its fullest, {memory_used:.0%} of its {size} of memory was in use.")
    said = " ".join([*facts, _waits(total)])
    match cpu >= often, memory >= often or memory_used >= MEMORY_FULL:
        case True, True:
            return Verdict(VerdictCode.MORE_OF_BOTH, f"Yes, with more cores and memory. {said}")
        case True, False:
            return Verdict(VerdictCode.MORE_CORES, f"Yes, with more cores. {said}")
        case False, True:
            return Verdict(VerdictCode.MORE_MEMORY, f"Yes, with more memory. {said}")
    if database >= often:
        return Verdict(
            VerdictCode.DATABASE_FULL,
            f"No. Raise max_connections in Postgres: for {formatting.span(database)} it had none "
            f"for another worker. {said}",
        )
    if at_max >= often:
        return Verdict(
            VerdictCode.AT_MAX,
            f"No. For {formatting.span(at_max)} it was the maximum number of workers that held "
            f"jobs back. To shorten waits, raise workers.max. {said}",
        )
    if facts:
        return Verdict(VerdictCode.RARELY_FULL, f"Not yet: it was rarely full. {said}")
    return Verdict(VerdictCode.ENOUGH, f"No. Neither CPU nor memory held jobs back. {said}")


def _seconds_pegged(sample: Sample, limit_percent: float) -> float:
    """At the maximum the hold has another reason, however busy the host is."""
    pegged = 100 * sample.backlog_cpu_seconds >= limit_percent * sample.backlog_core_seconds
    backlog = sample.backlog_core_seconds / max(1, sample.cores)
    return max(sample.holds.get(Reason.CPU_PEGGED, 0), backlog if pegged else 0)


def _seconds_short_of_memory(sample: Sample, settings: Settings) -> float:
    """Also at a maximum that could not be raised."""
    usable = sample.memory_spare_bytes - settings.limits.memory_reserve
    room = usable >= (sample.max_workers + 1) * sample.worker_budget_bytes
    return sample.holds.get(Reason.MEMORY_LOW, 0) + (
        0 if room else _seconds_at_max(sample, settings)
    )


def _seconds_at_max(sample: Sample, settings: Settings) -> float:
    raised_since = (settings.workers.max or 0) > sample.max_workers
    # One job at a time is on purpose.
    serial = sample.max_workers == sample.concurrency == 1
    return 0 if raised_since or serial else sample.holds.get(Reason.AT_MAX, 0)


def _share_delayed(total: Sample) -> float:
    return sum(total.waits[histogram.bucket(NOTICEABLE_WAIT) :]) / max(1, sum(total.waits))


def _waits(total: Sample) -> str:
    worst = formatting.span(total.worst_wait)
    if total.worst_wait < NOTICEABLE_WAIT:
        return f"No job waited longer than {worst}."
    share = _share_delayed(total)
    some = f"{share:.0%}" if share >= 0.01 else "Under 1%"
    return f"{some} of jobs waited {NOTICEABLE_WAIT:g} s or more, the longest {worst}."


def bottleneck(samples: Sequence[Sample], settings: Settings) -> Verdict:
    total = combine(samples, 0, 0)
    if sum(total.runs) < FEWEST_JOBS or not total.worker_core_seconds:
        return Verdict(
            VerdictCode.TOO_LITTLE_DATA,
            f"Too little data: the daemon must measure the workers' CPU over {FEWEST_JOBS} jobs.",
        )
    host = total.backlog_cpu_seconds / (total.backlog_core_seconds or math.inf)
    strained = total.backlog_core_seconds >= SHORTEST_BACKLOG * max(1, total.cores)
    if strained and 100 * host >= settings.limits.cpu_percent:
        return _pegged(host, total.backlog_worker_cpu_seconds / total.backlog_cpu_seconds)
    busy = total.worker_cpu_seconds / total.worker_core_seconds
    if total.workers_saturated:
        return Verdict(
            VerdictCode.CPU_BOUND,
            f"The work is CPU-bound: busy workers used {busy:.0%} of the cores open to them. "
            "More concurrency won't help. More workers will, up to one a core.",
        )
    fact = f"The work mostly waits on the network: busy workers used {busy:.0%} of a core."
    if 100 * host > WIDE_CPU_PERCENT:
        # The policy adds no wide worker then.
        why = f"But the host was at {host:.0%} while jobs waited, so leave concurrency as it is."
        return Verdict(VerdictCode.NETWORK, f"{fact} {why}")
    return _concurrency(fact, busy, samples, settings)


def _concurrency(fact: str, busy: float, samples: Sequence[Sample], settings: Settings) -> Verdict:
    """max_concurrency adds no slot: it shares those of the maximum among fewer workers."""
    last, workers = samples[-1], settings.workers
    usual = workers.concurrency or max(1, last.concurrency)
    most = workers.max or last.max_workers
    if sum(_seconds_at_max(sample, settings) for sample in samples) >= SHORTEST_BACKLOG:
        return Verdict(
            VerdictCode.NETWORK,
            f"{fact} Jobs waited with all {most * usual} slots in use. Raising the workers' "
            f"`--concurrency` from {usual} adds slots for less memory than more workers do, if "
            "the services that they call allow it.",
        )
    own = max(1, workers.min or 0, last.compose_workers)
    wanted = math.ceil(max(sample.peak_demand for sample in samples) / usual)
    # Twice what a worker has, or four times if CPU leaves that much room.
    wider = min(usual * min(4 if busy < 0.15 else 2, most - own, wanted - own), 10_000)
    if wider <= max(usual, workers.max_concurrency or 0):
        return Verdict(VerdictCode.NETWORK, f"{fact} Its concurrency needs no change.")
    return Verdict(
        VerdictCode.NETWORK,
        f"{fact} With this in the config, one added worker does the work of {wider // usual}, so "
        f"a burst takes fewer boots and less memory. The total stays within {most * usual} slots.",
        f"[workers]\nmax_concurrency = {wider}",
        wider,
    )


def _pegged(host: float, workers_share: float) -> Verdict:
    fact = f"The work is CPU-bound: the host was at {host:.0%} while jobs waited"
    if workers_share >= WORKERS_OWN:
        return Verdict(
            VerdictCode.CPU_BOUND,
            f"{fact}, mostly in the workers. Only more cores would shorten those waits.",
        )
    return Verdict(
        VerdictCode.CPU_SHARED,
        f"{fact}, and {1 - workers_share:.0%} of that went to Postgres, the main and other "
        "programs. A second server for the workers, or for Postgres, would shorten those waits.",
    )
