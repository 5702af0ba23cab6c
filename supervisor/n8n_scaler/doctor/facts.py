"""Everything that the checks judge, read once and concurrently."""

import contextlib
import hashlib
import json
import signal
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.database import Database, DatabaseFull, DatabaseUnknown
from n8n_scaler.n8n.endpoints import DatabaseEndpoint, RedisEndpoint
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import FIND_N8N, SHELLS, run_beside_n8n
from n8n_scaler.n8n.queue import Queue, QueueError
from n8n_scaler.n8n.sizing import Capacity, measure
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container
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

    @cached_property
    def services(self) -> list[Instance]:
        return one_per_service(self.stack.instances)

    @cached_property
    def workers(self) -> list[Instance]:
        return one_per_service(self.stack.workers)

    @cached_property
    def mains(self) -> list[Instance]:
        return [instance for instance in self.services if instance.role is Role.MAIN]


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
    )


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
