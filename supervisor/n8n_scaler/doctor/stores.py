"""Redis, which holds the waiting jobs, and Postgres, which every worker connects to."""

import ipaddress
import math

from n8n_scaler.doctor.facts import Facts
from n8n_scaler.doctor.finding import (
    Finding,
    Findings,
    Severity,
    in_service,
    listed,
    quoted,
    setting,
)
from n8n_scaler.domain.formatting import MIB, count, size
from n8n_scaler.n8n.endpoints import queue_identity

NEARLY_FULL, FULL = 0.8, 0.95


def _redis_option(facts: Facts, name: str, value: object) -> str:
    if server := facts.stack.redis.container:
        return f"Add to the command of the service {server.service}:\n  --{name} {value}"
    return f"In the configuration of Redis at {facts.stack.redis.label}:\n  {name} {value}"


def redis_readable(facts: Facts) -> Findings:
    if facts.redis.problem:
        cause, _, fix = facts.redis.problem.partition(". ")
        yield Finding(
            "redis_unreadable",
            Severity.ERROR,
            f"{cause.rstrip('.')}. The scaler cannot see the queue, so it will not scale.",
            fix or "Allow the worker's Redis user to run scripts on the queue's keys.",
        )
    elif not facts.redis.info:
        yield Finding(
            "redis_unchecked",
            Severity.INFO,
            f"Redis at {facts.stack.redis.label} refuses INFO, so its eviction policy, "
            "persistence and memory were not checked.",
            "Allow the worker's Redis user +info.",
        )


def redis_eviction(facts: Facts) -> Findings:
    info = facts.redis.info
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        when = "it is full" if info.get("maxmemory") else "it has a maxmemory and reaches it"
        yield Finding(
            "redis_eviction",
            Severity.ERROR if info.get("maxmemory") else Severity.WARNING,
            f"Redis has the eviction policy {quoted(policy)}. When {when}, it silently deletes "
            "jobs or their locks; the queue needs noeviction.",
            _redis_option(facts, "maxmemory-policy", "noeviction"),
        )


def redis_persistence(facts: Facts) -> Findings:
    if facts.redis.info.get("aof_enabled") == 0:
        yield Finding(
            "redis_no_append_only",
            Severity.WARNING,
            "Redis keeps no append-only file. A crash or power cut loses every job queued since "
            "its last snapshot, which can be an hour old.",
            _redis_option(facts, "appendonly", "yes")
            + "\nRestart it while no job waits: it then starts from an empty file.",
        )


def redis_memory(facts: Facts) -> Findings:
    server, used = facts.stack.redis.container, facts.redis.info.get("used_memory", 0)
    own_limit = facts.redis.info.get("maxmemory") or math.inf
    limit = min(own_limit, (server and server.memory_limit) or math.inf)
    if used < NEARLY_FULL * limit:
        return
    doubled = math.ceil(2 * max(used, limit) / MIB)
    if server and limit < own_limit:
        name, cost = "mem_limit", "the kernel kills it"
        fix = in_service(server.service, f"mem_limit: {doubled}m")
    else:
        name, cost = "maxmemory", "it takes no new job"
        fix = _redis_option(facts, "maxmemory", f"{doubled}mb")
    yield Finding(
        "redis_memory",
        Severity.ERROR if used >= FULL * limit else Severity.WARNING,
        f"Redis uses {size(used)} of memory, {used / limit:.0%} of its {name} of {size(limit)}. "
        f"At the limit {cost}.",
        fix,
    )


def redis_exposed(facts: Facts) -> Findings:
    server = facts.stack.redis.container
    if facts.redis.needs_password or not server:
        return
    port = queue_identity(facts.stack.template)[1]
    public = [
        host_port
        for address, host_port in server.published.get(port, ())
        if not ipaddress.ip_address(address or "0.0.0.0").is_loopback
    ]
    if public:
        yield Finding(
            "redis_exposed",
            Severity.ERROR,
            f"Redis has no password and is published on port {public[0]}, past the host's "
            "firewall rules. Anyone who reaches it can read and delete jobs, or take over Redis.",
            in_service(server.service, f'ports: ["127.0.0.1:{public[0]}:{port}"]')
            + "\nOr add --requirepass to its command, and QUEUE_BULL_REDIS_PASSWORD to n8n.",
        )


def sqlite(facts: Facts) -> Findings:
    services = [
        instance.container.service
        for instance in facts.services
        if instance.choice("DB_TYPE", "sqlite") == "sqlite" and not instance.process.guessed
    ]
    if services:
        yield Finding(
            "sqlite",
            Severity.ERROR,
            f"The database of {listed(services)} is SQLite, which queue mode does not support. "
            "Separate files hide executions from each other, and a shared one locks up.",
            "Move the data to Postgres (`n8n export:entities`, then `import:entities`).\n"
            + in_service(
                listed(services),
                "environment:",
                setting("DB_TYPE", "postgresdb"),
                setting("DB_POSTGRESDB_HOST", "postgres"),
                "  # and DB_POSTGRESDB_DATABASE, _USER and _PASSWORD",
            ),
        )


def database_connections(facts: Facts) -> Findings:
    stack = facts.stack
    if not stack.database:
        return
    server, label = stack.database.container, stack.database.label
    if server and not server.running:
        message = f"Postgres at {label} is not running, so no execution can start."
        fix = f"docker compose up -d {server.service}"
        yield Finding("database_down", Severity.ERROR, message, fix)
        return
    most, each = facts.capacity.most, stack.template.pool_size
    pool = {worker.container.id for worker in stack.workers}
    running = [instance for instance in stack.instances if instance.container.running]
    needed = most * each + sum(i.pool_size for i in running if i.container.id not in pool)
    used, limit = facts.database.connections or (0, None)
    # What n8n's own pools cannot account for belongs to other clients, which will stay.
    needed += max(0, used - sum(instance.pool_size for instance in running))
    demand = f"At the maximum of {count(most, 'worker')}, {needed} connections are needed"

    def raise_limit(least: int) -> str:
        option = f"-c max_connections={(least // 100 + 1) * 100}"
        return in_service(server.service if server else label, f"command: postgres {option}")

    if facts.database.full:
        message = (
            f"Postgres at {label} has reached max_connections. Executions wait for a connection "
            "or fail, and no worker can be added."
        )
        yield Finding("database_full", Severity.ERROR, message, raise_limit(max(100, needed)))
    elif facts.database.problem:
        message = (
            f"Postgres at {label} cannot be asked: {facts.database.problem}. Neither "
            "max_connections nor the longest execution was checked, and the scaler cannot look "
            f"there for running sub-workflows. {demand}."
        )
        fix = "Let this host reach it with the worker's DB_POSTGRESDB_* settings."
        yield Finding("database_unchecked", Severity.INFO, message, fix)
    elif limit is None:
        message = (
            f"Postgres at {label} is behind a pooler, so max_connections was not checked and does "
            f"not limit scaling. {demand} at the pooler."
        )
        yield Finding("database_unchecked", Severity.INFO, message, "")
    elif needed > limit:
        yield Finding(
            "database_connections",
            Severity.WARNING,
            f"{demand} ({each} a worker), but max_connections allows {limit}. Scaling stops "
            "short of the maximum, and executions may wait for a connection.",
            raise_limit(needed) + "\nOr lower DB_POSTGRESDB_POOL_SIZE or workers.max.",
        )
