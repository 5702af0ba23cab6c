"""The table of checks. Each is a pure function from the facts to its findings."""

from collections.abc import Callable

from n8n_scaler.config.schema import Settings
from n8n_scaler.doctor import (
    agreement,
    availability,
    capacity,
    concurrency,
    layout,
    runners,
    shutdown,
    stores,
    variables,
)
from n8n_scaler.doctor.facts import Facts, gather
from n8n_scaler.doctor.finding import Finding, Findings, urgency
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.interface import Runtime

CHECKS: tuple[Callable[[Facts], Findings], ...] = (
    availability.stack_stopped,
    availability.main,
    availability.workers,
    layout.second_main,
    agreement.queue_mode,
    agreement.queue,
    agreement.workers_outside_pool,
    agreement.database,
    agreement.encryption_key,
    agreement.version,
    agreement.old_version,
    layout.community_nodes,
    shutdown.timers,
    shutdown.stop_order,
    shutdown.wrapper_keeps_signals,
    concurrency.effective,
    concurrency.limit_overrides_flag,
    concurrency.limit_on_main,
    concurrency.too_low,
    concurrency.lock_renewal,
    runners.missing,
    runners.shared_address,
    runners.connection,
    runners.version,
    runners.concurrency,
    runners.task_timeout,
    runners.modules,
    runners.no_broker,
    runners.internal,
    stores.redis_readable,
    stores.redis_exposed,
    stores.redis_eviction,
    stores.redis_persistence,
    stores.redis_memory,
    stores.sqlite,
    stores.database_connections,
    layout.binary_data,
    layout.shared_folder,
    layout.durable_scheduler,
    layout.production_webhooks,
    layout.manual_runs,
    variables.invented_concurrency,
    variables.invented,
    variables.too_new,
    variables.pool_name,
    variables.removed,
    variables.deprecated,
    capacity.host,
    capacity.bounds_fit,
    capacity.not_copyable,
    capacity.bystanders,
    capacity.other_autoscaler,
)
# A finding, and those that would only repeat its cause.
EXPLAINS = {
    "stack_stopped": {
        "main_down",
        "workers_down",
        "redis_unreadable",
        "database_down",
        "database_unchecked",
        "webhooks_unserved",
    },
    "encryption_key_missing": {"workers_down"},
}


def examine(runtime: Runtime, stack: Stack, settings: Settings) -> list[Finding]:
    return judge(gather(runtime, stack, settings))


def judge(facts: Facts) -> list[Finding]:
    """Errors first. Replicas of one service give one finding."""
    findings = dict.fromkeys(finding for check in CHECKS for finding in check(facts))
    repeats = {code for finding in findings for code in EXPLAINS.get(finding.code, ())}
    causes = (finding for finding in findings if finding.code not in repeats)
    return sorted(causes, key=urgency)
