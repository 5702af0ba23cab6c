"""Variables that guides recommend and n8n does not read, or soon will not."""

import re

from n8n_scaler.doctor.concurrency import LOWEST_STABLE, set_concurrency
from n8n_scaler.doctor.facts import Facts
from n8n_scaler.doctor.finding import Finding, Findings, Severity, listed, remove_variable
from n8n_scaler.n8n.instance import CONCURRENCY_LIMIT, SHUTDOWN_TIMEOUT, Instance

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
# With a version that warns of it, and its successor if it has one.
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


def is_before(instance: Instance, version: tuple[int, ...]) -> bool:
    """An unknown version counts as current."""
    return bool(instance.version and tuple(map(int, instance.version.split("."))) < version)


def _setting(facts: Facts, name: str, since: tuple[int, ...] = ()) -> list[str]:
    return [
        instance.container.service
        for instance in facts.services
        if name in instance.env and not is_before(instance, since)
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
    for name, (since, successor) in DEPRECATED.items():
        if services := _setting(facts, name, since):
            cost = "a later n8n will ignore it" if successor else "it is no longer needed"
            yield Finding(
                "variable_deprecated",
                Severity.INFO,
                f"{name}, set on {listed(services)}, is deprecated: {cost}.",
                f"Rename it to {successor}." if successor else remove_variable(services, name),
            )
