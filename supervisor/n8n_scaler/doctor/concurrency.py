"""How many jobs a worker really takes, and whether it keeps its locks on them."""

from n8n_scaler.doctor.facts import Facts
from n8n_scaler.doctor.finding import (
    Finding,
    Findings,
    Severity,
    in_service,
    remove_variable,
    set_variable,
    setting,
)
from n8n_scaler.domain.formatting import count, span
from n8n_scaler.n8n.instance import CONCURRENCY_LIMIT, DEFAULT_CONCURRENCY, Instance
from n8n_scaler.n8n.process import is_wrapped

LOWEST_STABLE = 5
LOCK_DURATION, LOCK_RENEWAL = "QUEUE_WORKER_LOCK_DURATION", "QUEUE_WORKER_LOCK_RENEW_TIME"
DEFAULT_LOCK_MS, DEFAULT_RENEWAL_MS = 60_000, 10_000


def _limit(instance: Instance) -> int | None:
    limit = int(instance.number(CONCURRENCY_LIMIT, -1))
    return None if limit == -1 else limit


def set_concurrency(worker: Instance, value: object) -> str:
    """The line that decides this worker's concurrency."""
    # The variable also works where a wrapper script holds the command.
    if _limit(worker) is not None or is_wrapped(worker.container):
        return set_variable(worker.container.service, CONCURRENCY_LIMIT, value)
    return in_service(worker.container.service, f"command: worker --concurrency={value}")


def effective(facts: Facts) -> Findings:
    for worker in facts.workers:
        flag = "--concurrency" if worker.concurrency_flag else "n8n's default"
        source = flag if _limit(worker) is None else CONCURRENCY_LIMIT
        told = facts.settings.workers.concurrency
        differs = told not in (None, worker.concurrency)
        yield Finding(
            "concurrency",
            Severity.INFO,
            f"Each {worker.container.service} runs up to {count(worker.concurrency, 'job')} at "
            f"once; its concurrency comes from {source}."
            + (f" The scaler counts {told}, as workers.concurrency says." if differs else ""),
            "",
        )


def limit_overrides_flag(facts: Facts) -> Findings:
    for worker in facts.workers:
        flag, limit, service = worker.concurrency_flag, _limit(worker), worker.container.service
        if flag and limit is not None and limit != flag:
            yield Finding(
                "concurrency_overridden",
                Severity.WARNING,
                f"{service} has --concurrency={flag}, but {CONCURRENCY_LIMIT}={limit} overrides "
                f"it: each worker runs {count(worker.concurrency, 'job')} at once, not {flag}.",
                remove_variable([service], CONCURRENCY_LIMIT),
            )


def limit_on_main(facts: Facts) -> Findings:
    for main in facts.mains:
        if (limit := _limit(main)) is None or not main.queue_mode:
            continue
        # One environment shared by all services is a fair way to set it for the workers.
        shared = all(_limit(worker) == limit for worker in facts.workers)
        yield Finding(
            "concurrency_limit_on_main",
            Severity.INFO if shared else Severity.WARNING,
            f"{CONCURRENCY_LIMIT}={limit} does nothing on {main.container.service} in queue mode. "
            "It is no limit on the whole stack: every worker adds its own concurrency.",
            remove_variable([main.container.service], CONCURRENCY_LIMIT)
            + " To limit the total, set max under [workers] in the scaler's config.",
        )


def too_low(facts: Facts) -> Findings:
    for worker in facts.workers:
        if worker.concurrency < LOWEST_STABLE:
            yield Finding(
                "concurrency_low",
                Severity.WARNING,
                f"{worker.container.service} has a concurrency of {worker.concurrency}. n8n calls "
                f"anything below {LOWEST_STABLE} unstable, and each few jobs then cost a whole "
                "worker's memory and database connections.",
                set_concurrency(worker, DEFAULT_CONCURRENCY),
            )


def lock_renewal(facts: Facts) -> Findings:
    for worker in facts.workers:
        duration = worker.number(LOCK_DURATION, DEFAULT_LOCK_MS)
        # Bull reads a renewal time of 0 as half the duration.
        renewal = worker.number(LOCK_RENEWAL, DEFAULT_RENEWAL_MS) or duration / 2
        if duration > 0 and renewal <= duration / 2:
            continue
        lapses = renewal >= duration
        yield Finding(
            "lock_renewal_slow",
            Severity.ERROR if lapses else Severity.WARNING,
            f"{worker.container.service} renews its lock on a job every {span(renewal / 1000)} "
            f"({LOCK_RENEWAL}), and the lock lasts {span(duration / 1000)} ({LOCK_DURATION}). "
            + ("It lapses in between" if lapses else "One late renewal loses it")
            + ", and the running execution is failed as stalled.",
            in_service(
                worker.container.service,
                "environment:",
                setting(LOCK_DURATION, int(max(duration, DEFAULT_LOCK_MS))),
                setting(LOCK_RENEWAL, DEFAULT_RENEWAL_MS),
            ),
        )
