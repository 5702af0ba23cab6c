"""Everything that the checks judge, read once and concurrently."""

import contextlib
import hashlib
import json
import re
import signal
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from n8n_scaler.config.schema import Settings
from n8n_scaler.doctor.autoscalers import find_autoscalers
from n8n_scaler.domain.health import Health
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.classifier import Classifier
from n8n_scaler.n8n.database import Database, DatabaseFull, DatabaseUnknown
from n8n_scaler.n8n.endpoints import DatabaseEndpoint, RedisEndpoint
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.main_health import health_of
from n8n_scaler.n8n.process import FIND_N8N, SHELLS, run_beside_n8n
from n8n_scaler.n8n.queue import Queue, QueueError
from n8n_scaler.n8n.sizing import Capacity, measure
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container, Status
from n8n_scaler.runtime.errors import RuntimeRefused
from n8n_scaler.runtime.interface import Runtime

ENCRYPTION_KEY = "N8N_ENCRYPTION_KEY"
LAUNCHER_CONFIG = "/etc/n8n-task-runners.json"
# A line for each ancestor of n8n: the mask of the signals that it catches, and its command.
_ANCESTORS = (
    FIND_N8N
    + r"""
while [ "${pid:-0}" -gt 1 ]; do
  pid=$(sed -n 's/^PPid:[^0-9]*//p' "/proc/$pid/status")
  echo $(sed -n 's/^SigCgt://p' "/proc/$pid/status") "$(tr '\0\n' '  ' <"/proc/$pid/cmdline")"
done 2>/dev/null
"""
)
# The folders that n8n loads community nodes from.
_PACKAGES = (
    'cd "$0" && for name in n8n-nodes-* @*/n8n-nodes-*; do [ ! -d "$name" ] || echo "$name"; done'
)
_PACKAGE_NAME = re.compile(r"^(?:@[\w.-]+/)?n8n-nodes-[\w.-]+$", re.M | re.A)


@dataclass(frozen=True)
class RedisFacts:
    # Why the queue cannot be read.
    problem: str | None = None
    # What INFO says; empty where an ACL or a provider hides it.
    info: Mapping[str, Any] = field(default_factory=dict)
    needs_password: bool = True


@dataclass(frozen=True)
class DatabaseFacts:
    full: bool = False
    # Those in use, and the limit.
    connections: tuple[int, int] | None = None
    longest_execution: float | None = None
    # Why it cannot be asked.
    problem: str | None = None


@dataclass(frozen=True, repr=False)
class Key:
    """Digests of an instance's encryption key, as its variable and its settings file give it."""

    variable: str | None = None
    file: str | None = None

    @property
    def effective(self) -> str | None:
        return self.variable or self.file


@dataclass(frozen=True, repr=False)
class Facts:
    stack: Stack
    settings: Settings
    capacity: Capacity
    redis: RedisFacts
    database: DatabaseFacts
    # By service.
    keys: Mapping[str, Key]
    # The services whose n8n runs under a shell that passes no signal on.
    deaf_services: frozenset[str]
    # By service: why the runtime cannot copy it, and the variables that a runner's code gets.
    not_copyable: Mapping[str, str]
    runner_env: Mapping[str, Mapping[str, str]]
    # By container id.
    main_health: Mapping[str, Health]
    # By a worker's service: the main's community packages that it lacks, and the services that
    # are stopped only after it. Missing where that is unknown.
    missing_packages: Mapping[str, list[str]]
    depends_on: Mapping[str, frozenset[str]]
    # Those whose address leads to no n8n container, and that have no connection to one.
    stray_runners: list[Container]
    autoscalers: list[Container]

    @cached_property
    def stores(self) -> list[Container]:
        """Redis and Postgres, where they are containers."""
        database = self.stack.database
        servers = (self.stack.redis.container, database.container if database else None)
        return [server for server in servers if server]

    def is_up(self, main: Instance) -> bool:
        return self.main_health[main.container.id] is Health.UP

    def is_failing(self, main: Instance) -> bool:
        """It is down, and not because its owner has stopped or just started it."""
        health, container = self.main_health[main.container.id], main.container
        if health is Health.DOWN:
            return has_crashed(container)
        return health in (Health.CRASH_LOOPING, Health.HUNG)

    @cached_property
    def services(self) -> list[Instance]:
        return one_per_service(self.stack.instances)

    @cached_property
    def workers(self) -> list[Instance]:
        return one_per_service(self.stack.workers)

    @cached_property
    def mains(self) -> list[Instance]:
        return [instance for instance in self.services if instance.role is Role.MAIN]


def has_crashed(container: Container) -> bool:
    """Status 137 is left out: `docker compose stop` ends that way when its time is up."""
    failed = container.exit_code not in (0, 130, 137, 143) or container.oom_killed
    return container.status is Status.RESTARTING or (failed and not container.running)


def one_per_service(instances: Iterable[Instance]) -> list[Instance]:
    """Each service as its owner wrote it, going by a running container where there is one."""
    chosen: dict[str, Instance] = {}
    for instance in sorted(instances, key=lambda instance: not instance.container.running):
        if not instance.container.temporary:
            chosen.setdefault(instance.container.service, instance.as_written)
    return [chosen[service] for service in sorted(chosen)]


def gather(runtime: Runtime, stack: Stack, settings: Settings) -> Facts:
    with ThreadPoolExecutor(2) as threads:
        redis = threads.submit(_redis, stack.redis)
        database = threads.submit(_database, stack.database)
        capacity = measure(runtime, stack, settings)
        facts = of_containers(runtime, stack, settings, capacity)
    return replace(facts, redis=redis.result(), database=database.result())


def of_containers(runtime: Runtime, stack: Stack, settings: Settings, capacity: Capacity) -> Facts:
    """With nothing yet known of Redis and Postgres."""
    workers = [worker.container for worker in one_per_service(stack.workers)]
    runners = [runner for worker in workers for runner in stack.sidecar_models(worker)]
    copied = (*workers, *runners, *(i.container for i in one_per_service(stack.webhooks)))
    return Facts(
        stack=stack,
        settings=settings,
        capacity=capacity,
        redis=RedisFacts(),
        database=DatabaseFacts(),
        keys={i.container.service: read_key(i) for i in one_per_service(stack.instances)},
        deaf_services=frozenset(
            w.service for w in workers if has_deaf_shell(run_beside_n8n(runtime, w, _ANCESTORS))
        ),
        not_copyable={c.service: why for c in copied if (why := runtime.why_not_copyable(c))},
        runner_env={runner.service: _runner_env(runtime, runner) for runner in runners},
        main_health={main.container.id: health_of(runtime, main) for main in stack.mains},
        missing_packages=_missing_packages(runtime, stack),
        depends_on=_depends_on(runtime, stack, workers),
        stray_runners=_stray_runners(runtime, stack),
        autoscalers=find_autoscalers(runtime, stack),
    )


def _missing_packages(runtime: Runtime, stack: Stack) -> dict[str, list[str]]:
    def folder(instance: Instance) -> str:
        return f"{instance.folder}/nodes/node_modules"

    main = next((main for main in stack.mains if main.container.status is Status.RUNNING), None)
    if not main or not main.flag("N8N_COMMUNITY_PACKAGES_ENABLED", True):
        return {}
    try:
        listing = runtime.execute(main.container, ["sh", "-c", _PACKAGES, folder(main)]).text
    except RuntimeRefused:
        return {}
    names = _PACKAGE_NAME.findall(listing)
    missing: dict[str, list[str]] = {}
    for worker in stack.workers:
        container = worker.container
        if container.running and not container.temporary:
            lacks = [n for n in names if not runtime.has_path(container, f"{folder(worker)}/{n}")]
            missing |= {container.service: lacks} if lacks else {}
    return missing


def _depends_on(
    runtime: Runtime, stack: Stack, workers: Iterable[Container]
) -> dict[str, frozenset[str]]:
    """Through other services too, as when a worker depends on the main, and that on Postgres."""
    direct = {c.service: runtime.outline(c).depends_on for c in stack.containers if not c.temporary}
    found = {}
    for worker in workers:
        if (reached := direct.get(worker.service)) is not None:
            while more := {name for via in reached for name in direct.get(via) or ()} - reached:
                reached |= more
            found[worker.service] = reached
    return found


def _stray_runners(runtime: Runtime, stack: Stack) -> list[Container]:
    known = {i.container.id for i in stack.instances} | {s.container.id for s in stack.sidecars}
    others = [container for container in stack.containers if container.id not in known]
    runners = Classifier(runtime, time.time).classify(others).runners
    ports = {instance.broker_port for instance in stack.instances}
    return [
        runner
        for runner in runners
        if not any(each.remote_port in ports for each in runtime.tcp_connections(runner) or ())
    ]


def _runner_env(runtime: Runtime, runner: Container) -> Mapping[str, str]:
    """The launcher's own file has the last word."""
    with contextlib.suppress(RuntimeRefused, ValueError, LookupError, TypeError, AttributeError):
        for entry in json.loads(runtime.read_file(runner, LAUNCHER_CONFIG) or "")["task-runners"]:
            if entry["runner-type"] == "javascript":
                overrides = entry.get("env-overrides", {})
                return {**runner.env, **{name: str(value) for name, value in overrides.items()}}
    return runner.env


def _redis(endpoint: RedisEndpoint) -> RedisFacts:
    with contextlib.closing(Queue(endpoint)) as queue:
        try:
            queue.connect()
            queue.read(now=0)
        except QueueError as error:
            return RedisFacts(problem=str(error))
        info: Any = {}
        with contextlib.suppress(QueueError), queue.client() as client:
            info = client.info()
    return RedisFacts(info=info, needs_password=_needs_password(endpoint))


def _needs_password(endpoint: RedisEndpoint) -> bool:
    """A worker may log in as its own user while the default user is left open."""
    if not endpoint.password or not endpoint.container:
        return bool(endpoint.password)
    with contextlib.closing(Queue(replace(endpoint, username="", password=""))) as stranger:
        try:
            stranger.connect()
        except QueueError:
            return True
    return False


def _database(endpoint: DatabaseEndpoint | None) -> DatabaseFacts:
    with contextlib.closing(Database(endpoint)) as database:
        try:
            database.ping()
            return DatabaseFacts(
                connections=database.connections(), longest_execution=database.longest_execution()
            )
        except DatabaseFull:
            return DatabaseFacts(full=True)
        except DatabaseUnknown as error:
            return DatabaseFacts(problem=str(error))


def read_key(instance: Instance) -> Key:
    def digest(key: object) -> str | None:
        return hashlib.sha256(ascii(key).encode()).hexdigest() if key else None

    stored = None
    with contextlib.suppress(RuntimeRefused, ValueError, AttributeError):
        stored = json.loads(instance.read_file(f"{instance.folder}/config") or "{}").get(
            "encryptionKey"
        )
    return Key(digest(instance.text(ENCRYPTION_KEY)), digest(stored))


def has_deaf_shell(ancestors: str) -> bool:
    """Whether one of them is a shell with no trap for SIGTERM."""
    for words in map(str.split, ancestors.splitlines()):
        is_shell = len(words) > 1 and PurePosixPath(words[1]).name in SHELLS
        if is_shell and not int(words[0], 16) >> (signal.SIGTERM - 1) & 1:
            return True
    return False
