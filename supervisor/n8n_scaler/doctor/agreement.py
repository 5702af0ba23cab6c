"""What the main, the workers and the webhook processors must have in common."""

from collections.abc import Iterator

from n8n_scaler.doctor.facts import ENCRYPTION_KEY, Facts, Key, one_per_service
from n8n_scaler.doctor.finding import (
    Finding,
    Findings,
    Severity,
    in_service,
    listed,
    quoted,
    set_variable,
    setting,
)
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.endpoints import queue_identity
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.container import Container

REDIS_HOST, DATABASE_HOST = "QUEUE_BULL_REDIS_HOST", "DB_POSTGRESDB_HOST"
# In the order of queue_identity.
QUEUE_SETTINGS = (REDIS_HOST, "QUEUE_BULL_REDIS_PORT", "QUEUE_BULL_REDIS_DB", "QUEUE_BULL_PREFIX")
DATABASE_DEFAULTS = {
    "DB_TYPE": "sqlite",
    DATABASE_HOST: "localhost",
    "DB_POSTGRESDB_DATABASE": "n8n",
    "DB_POSTGRESDB_SCHEMA": "public",
    "DB_TABLE_PREFIX": "",
}
FIRST_SAFE_VERSION = (1, 84)
# The name of a setting, with one instance's value and the value that it should have.
Differences = dict[str, tuple[object, object]]


def _reference(facts: Facts) -> Instance:
    """The instance that the others should follow: a main, running if possible."""
    ordered = sorted(facts.mains, key=lambda main: not main.container.running)
    return next(iter(ordered), facts.stack.template)


def _working_reference(facts: Facts) -> Instance:
    """Where the main fails and the workers run, it is the main that should change."""
    main, worker = _reference(facts), facts.stack.template.as_written
    broken = main.role is Role.MAIN and facts.is_failing(main)
    return worker if broken and worker.container.running else main


def _others(facts: Facts, reference: Instance) -> Iterator[Instance]:
    """A stopped wrapper is left out: what its script would export is unknown."""
    for instance in facts.services:
        if instance.container.service != reference.container.service and not _unseen(instance):
            yield instance


def _unseen(instance: Instance) -> bool:
    return instance.process.guessed and not instance.container.running


def _server(facts: Facts, client: Instance, host: object) -> Container | None:
    containers = facts.stack.containers
    return next((c for c in containers if c.network_answering(str(host), client.container)), None)


def _describe(instance: Instance, reference: Instance, differences: Differences) -> tuple[str, str]:
    """A clause that states the differences, and the fix."""
    service = instance.container.service
    own = listed(f"{name}={quoted(value)}" for name, (value, _) in differences.items())
    theirs = listed(quoted(wanted) for _, wanted in differences.values())
    lines = [setting(name, wanted) for name, (_, wanted) in differences.items()]
    clause = f"{service} has {own}, but {reference.container.service} has {theirs}"
    return clause, in_service(service, "environment:", *lines)


def _queue_differences(facts: Facts, instance: Instance, reference: Instance) -> Differences:
    pairs = zip(queue_identity(instance), queue_identity(reference), strict=True)
    found: Differences = {
        name: pair for name, pair in zip(QUEUE_SETTINGS, pairs, strict=False) if pair[0] != pair[1]
    }
    if hosts := found.get(REDIS_HOST):
        server = _server(facts, instance, hosts[0])
        if server and server is _server(facts, reference, hosts[1]):
            del found[REDIS_HOST]
    return found


def encryption_key(facts: Facts) -> Findings:
    reference = _reference(facts)
    origin = reference.container.service
    wanted = facts.keys.get(origin, Key()).effective
    where = f"{ENCRYPTION_KEY} of {origin}, or else encryptionKey in its {reference.folder}/config"
    for instance in facts.services:
        service = instance.container.service
        key = facts.keys.get(service, Key())
        fix = in_service(service, "environment:", f"  {ENCRYPTION_KEY}: ${{{ENCRYPTION_KEY}}}")
        if key.variable and key.file and key.variable != key.file:
            yield Finding(
                "encryption_key_mismatch",
                Severity.ERROR,
                f"{ENCRYPTION_KEY} of {service} is not the encryption key in its "
                f"{instance.folder}/config, so n8n refuses to start.",
                f"{fix}\nIn .env, give it the key that your credentials were saved with: as a "
                "rule, encryptionKey in that file.",
            )
        elif key.effective and wanted and key.effective != wanted:
            yield Finding(
                "encryption_key_mismatch",
                Severity.ERROR,
                f"{service} has another encryption key than {origin}. It cannot decrypt "
                "credentials, so every execution that uses one fails there.",
                f"{fix}\nIn .env, give it the value of {where}.",
            )
        elif not key.effective and instance.role is Role.WORKER and not _unseen(instance):
            yield Finding(
                "encryption_key_missing",
                Severity.ERROR,
                f"{service} has no encryption key, and a worker does not start without one.",
                f"{fix}\nIn .env, give it the main's key: encryptionKey in its .n8n/config.",
            )


def version(facts: Facts) -> Findings:
    reference = _reference(facts)
    if reference.role is Role.MAIN and not facts.is_up(reference):
        return  # Nothing should follow a main that is down, and its own finding says so.
    behind = [
        instance
        for instance in facts.stack.instances
        if instance.container.running and not instance.same_version(reference)
    ]
    for instance in one_per_service(behind):
        service = instance.container.service
        yield Finding(
            "version_mismatch",
            Severity.ERROR,
            f"{service} runs n8n {instance.version}, but {reference.container.service} runs "
            f"{reference.version}. They share one database schema, so executions can fail, and "
            "the scaler copies no worker that differs from the main.",
            in_service(service, f"image: {reference.container.image}")
            + "\nThen run `n8n-scaler deploy`.",
        )


def old_version(facts: Facts) -> Findings:
    for worker in facts.workers:
        if worker.is_before(FIRST_SAFE_VERSION):
            yield Finding(
                "version_old",
                Severity.ERROR,
                f"{worker.container.service} runs n8n {worker.version}. Before 1.84 a stopping "
                "worker keeps taking jobs, so under load no drain is safe.",
                "Upgrade every n8n service, the main first, to 1.84.0 or later.",
            )


def queue_mode(facts: Facts) -> Findings:
    costs = {
        Role.MAIN: "It runs every execution itself, and the workers get none",
        Role.WEBHOOK: "A webhook processor refuses to start without it",
        Role.WORKER: "A worker assumes it, but the service may lack other shared settings too",
    }
    for instance in facts.services:
        if not instance.queue_mode and not _unseen(instance):
            service = instance.container.service
            yield Finding(
                "not_queue_mode",
                Severity.WARNING if instance.role is Role.WORKER else Severity.ERROR,
                f"{service} is not set to queue mode. {costs[instance.role]}.",
                set_variable(service, "EXECUTIONS_MODE", "queue"),
            )


def queue(facts: Facts) -> Findings:
    reference = _working_reference(facts)
    # A main outside queue mode has no queue to compare with.
    reference = reference if reference.queue_mode else facts.stack.template
    pool = {worker.container.service for worker in facts.workers}
    for instance in _others(facts, reference):
        is_worker = instance.role is Role.WORKER
        differences = _queue_differences(facts, instance, reference)
        if not differences or not (is_worker or instance.queue_mode):
            continue
        clause, fix = _describe(instance, reference, differences)
        if is_worker and instance.container.service not in pool:
            message = f"{clause}. It gets none of this stack's jobs, and is not scaled."
            yield Finding("worker_on_other_queue", Severity.WARNING, message, fix)
        else:
            message = f"{clause}. They use different queues, so jobs wait for ever."
            yield Finding("queue_mismatch", Severity.ERROR, message, fix)


def workers_outside_pool(facts: Facts) -> Findings:
    pool = [worker.container.service for worker in facts.workers]
    for instance in facts.services:
        service = instance.container.service
        outside = instance.role is Role.WORKER and service not in pool
        if outside and not _queue_differences(facts, instance, facts.stack.template):
            yield Finding(
                "worker_not_scaled",
                Severity.INFO,
                f"{service} is a worker outside the pool ({listed(pool)}), and is not scaled: "
                "it names its queue differently, or workers.services leaves it out.",
                "",
            )


def database(facts: Facts) -> Findings:
    reference = _working_reference(facts)
    for instance in _others(facts, reference):
        found: Differences = {}
        for name, default in DATABASE_DEFAULTS.items():
            pair = instance.text(name, default), reference.text(name, default)
            if pair[0] != pair[1]:
                found[name] = pair
        if "sqlite" in found.get("DB_TYPE", ()):
            continue  # The check for SQLite says which of the two to change.
        if hosts := found.get(DATABASE_HOST):
            servers = {_server(facts, instance, hosts[0]), _server(facts, reference, hosts[1])}
            if servers != {None} and len(servers) == 1:
                del found[DATABASE_HOST]
            elif len(found) == 1 and not all(s and "PGDATA" in s.env for s in servers):
                clause, fix = _describe(instance, reference, found)
                message = f"{clause}. That is right only if one is a pooler in front of the other."
                yield Finding("database_host_differs", Severity.INFO, message, fix)
                continue
        if found:
            clause, fix = _describe(instance, reference, found)
            message = f"{clause}. They use different databases, so neither finds the other's "
            yield Finding("database_mismatch", Severity.ERROR, message + "executions.", fix)
