"""Variables that guides recommend and n8n does not read, or soon will not."""

import re

from n8n_scaler.doctor.concurrency import LOWEST_STABLE, set_concurrency
from n8n_scaler.doctor.facts import Facts
from n8n_scaler.doctor.finding import Finding, Findings, Severity, listed, remove_variable
from n8n_scaler.n8n.instance import CONCURRENCY_LIMIT, SHUTDOWN_TIMEOUT

# Any spelling of a worker's concurrency but the real one.
INVENTED_CONCURRENCY = re.compile(
    r"((N8N|QUEUE|EXECUTIONS?|BULL|WORKERS?|MAX)_)*CONCURRENCY(_PRODUCTION|_LIMIT|_MAX)*"
)
# With the variable that was meant.
INVENTED = {
    "EXECUTION_MODE": "EXECUTIONS_MODE",
    "N8N_EXECUTIONS_MODE": "EXECUTIONS_MODE",
    "N8N_SHUTDOWN_TIMEOUT": SHUTDOWN_TIMEOUT,
    "N8N_QUEUE_BULL_GRACEFULSHUTDOWNTIMEOUT": SHUTDOWN_TIMEOUT,
    "N8N_OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS": "OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS",
    "N8N_BINARY_DATA_MODE": "N8N_DEFAULT_BINARY_DATA_MODE",
    "QUEUE_BULL_REDIS_PREFIX": "QUEUE_BULL_PREFIX",
    "QUEUE_BULL_REDIS_URL": "QUEUE_BULL_REDIS_HOST",
    **{
        f"N8N_QUEUE_BULL_REDIS_{part}": f"QUEUE_BULL_REDIS_{part}"
        for part in ("HOST", "PORT", "DB", "PASSWORD")
    },
}
# With a version that no longer reads it, and what its owner may still be counting on.
REMOVED = {
    "QUEUE_WORKER_MAX_STALLED_COUNT": ((2, 0), "A stalled job is failed, never retried."),
    "N8N_CONFIG_FILES": ((2, 0), "The settings in those files are not applied."),
    "EXECUTIONS_PROCESS": ((1, 30), "With the value `own`, n8n refuses to start."),
    "N8N_BASIC_AUTH_ACTIVE": ((1, 0), "Basic auth protects nothing; only n8n's own login does."),
}
# With a version that warns of it, and its new_name if it has one.
DEPRECATED = {
    "N8N_RUNNERS_ENABLED": ((2, 0), None),
    "N8N_AVAILABLE_BINARY_DATA_MODES": ((2, 0), None),
    "N8N_BINARY_DATA_TTL": ((2, 0), None),
    "N8N_PERSISTED_BINARY_DATA_TTL": ((2, 0), None),
    "EXECUTIONS_DATA_PRUNE_TIMEOUT": ((2, 0), None),
    "N8N_SKIP_WEBHOOK_DEREGISTRATION_SHUTDOWN": ((2, 0), None),
    "N8N_BINARY_DATA_STORAGE_PATH": ((2, 38), "N8N_STORAGE_PATH"),
    "WEBHOOK_URL": ((2, 38), "N8N_WEBHOOK_URL"),
}
# With the first version that reads it, and what older ones read.
TOO_NEW = {"N8N_WEBHOOK_URL": ((2, 29), "WEBHOOK_URL")}
POOL_NAME, POOLS_ENABLED = "N8N_WORKER_POOL_NAME", "N8N_WORKER_POOLS_ENABLED"


def _setting(facts: Facts, name: str, since: tuple[int, ...] = ()) -> list[str]:
    return [
        instance.container.service
        for instance in facts.services
        if name in instance.env and not instance.is_before(since)
    ]


def invented_concurrency(facts: Facts) -> Findings:
    names = {name for instance in facts.services for name in instance.env} - {CONCURRENCY_LIMIT}
    for name in sorted(filter(INVENTED_CONCURRENCY.fullmatch, names)):
        worker = next((w for w in facts.workers if name in w.env), facts.stack.template)
        meant = int(worker.number(name, 0))
        # The Compose file or a wrapper may pass it on as --concurrency.
        harmless = meant == worker.concurrency_flag
        services = _setting(facts, name)
        fix = remove_variable(services, name)
        if meant >= LOWEST_STABLE:
            fix += f"\n{set_concurrency(worker, meant)}"
        yield Finding(
            "variable_invented",
            Severity.INFO if harmless else Severity.WARNING,
            f"{name}, set on {listed(services)}, is not an n8n setting and is ignored: "
            f"{worker.container.service} runs at a concurrency of {worker.concurrency}.",
            "" if harmless else fix,
        )


def invented(facts: Facts) -> Findings:
    for name, real in INVENTED.items():
        # Beside the real one it is harmless, and is often what the Compose file fills it from.
        lacking = [i for i in facts.services if name in i.env and not i.text(real)]
        if services := [instance.container.service for instance in lacking]:
            yield Finding(
                "variable_invented",
                Severity.WARNING,
                f"{name}, set on {listed(services)}, is not an n8n setting. n8n ignores it and "
                f"uses the default of {real}.",
                f"{remove_variable(services, name)} Set {real} instead.",
            )


def too_new(facts: Facts) -> Findings:
    for name, (since, older) in TOO_NEW.items():
        early = [i for i in facts.services if i.is_before(since) and name in i.env]
        if services := [i.container.service for i in early if not i.text(older)]:
            yield Finding(
                "variable_too_new",
                Severity.WARNING,
                f"{name}, set on {listed(services)}, is ignored by n8n {early[0].version}.",
                f"Set {older} to the same value.",
            )


def pool_name(facts: Facts) -> Findings:
    named = [worker for worker in facts.workers if worker.text(POOL_NAME)]
    if services := [w.container.service for w in named if not w.worker_pool]:
        yield Finding(
            "worker_pool_ignored",
            Severity.INFO,
            f"{POOL_NAME}, set on {listed(services)}, is ignored: it needs {POOLS_ENABLED}=true "
            "and n8n 2.39 or later. Those workers serve the default queue.",
            "",
        )


def removed(facts: Facts) -> Findings:
    for name, (since, cost) in REMOVED.items():
        if services := _setting(facts, name, since):
            yield Finding(
                "variable_removed",
                Severity.WARNING,
                f"{name}, set on {listed(services)}, has been removed from n8n. {cost}",
                remove_variable(services, name),
            )


def deprecated(facts: Facts) -> Findings:
    for name, (since, new_name) in DEPRECATED.items():
        if services := _setting(facts, name, since):
            cost = "a later n8n will ignore it" if new_name else "it is no longer needed"
            yield Finding(
                "variable_deprecated",
                Severity.INFO,
                f"{name}, set on {listed(services)}, is deprecated: {cost}.",
                f"Rename it to {new_name}." if new_name else remove_variable(services, name),
            )
