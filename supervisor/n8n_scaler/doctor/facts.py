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

from docker.errors import APIError

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.n8n.database import Database, DatabaseFull
from n8n_scaler.n8n.endpoints import RedisEndpoint
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import FIND_N8N, Role
from n8n_scaler.n8n.queue import Queue, QueueError
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import Engine, execute
from n8n_scaler.runtime.docker.usage import UsageMeter
from n8n_scaler.runtime.host import HostProbe

ENCRYPTION_KEY = "N8N_ENCRYPTION_KEY"
_SHELLS = {"sh", "ash", "bash", "dash", "zsh"}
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
    host: HostReading
    redis: RedisFacts
    database: DatabaseFacts
    longest_execution: float | None
    # What the pool and its sidecars use now.
    pool_memory: int
    # By service.
    keys: Mapping[str, Key]
    # The services whose n8n runs under a shell that passes no signal on.
    deaf_services: frozenset[str]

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


def gather(engine: Engine, stack: Stack, settings: Settings) -> Facts:
    database = Database(engine, stack.database)
    pool = [w.container for w in stack.workers] + [s.container for s in stack.sidecars]
    with ThreadPoolExecutor(16) as threads:
        redis = threads.submit(_redis, stack.redis)
        connections = threads.submit(_database, database)
        longest = threads.submit(database.longest_execution)
        keys = {
            instance.container.service: threads.submit(read_key, instance)
            for instance in one_per_service(stack.instances)
        }
        deaf = {
            worker.container.service: threads.submit(_is_deaf, engine, worker.container)
            for worker in one_per_service(stack.workers)
        }
    return Facts(
        stack=stack,
        settings=settings,
        host=HostProbe().read(),
        redis=redis.result(),
        database=connections.result(),
        longest_execution=longest.result(),
        pool_memory=sum(usage.memory_bytes for c in pool if (usage := UsageMeter(c).read())),
        keys={service: key.result() for service, key in keys.items()},
        deaf_services=frozenset(service for service, answer in deaf.items() if answer.result()),
    )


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


def _database(database: Database) -> DatabaseFacts:
    try:
        return DatabaseFacts(connections=database.connections())
    except DatabaseFull:
        return DatabaseFacts(full=True)


def read_key(instance: Instance) -> Key:
    def digest(key: object) -> str | None:
        return hashlib.sha256(ascii(key).encode()).hexdigest() if key else None

    stored = None
    with contextlib.suppress(APIError, ValueError, AttributeError):
        stored = json.loads(instance.read_file(f"{instance.folder}/config") or "{}").get(
            "encryptionKey"
        )
    return Key(digest(instance.text(ENCRYPTION_KEY)), digest(stored))


def _is_deaf(engine: Engine, container: Container) -> bool:
    try:
        return has_deaf_shell(execute(engine, container.id, ["sh", "-c", _ANCESTORS]).text)
    except APIError:
        return False


def has_deaf_shell(ancestors: str) -> bool:
    """Whether one of them is a shell with no trap for SIGTERM."""
    for words in map(str.split, ancestors.splitlines()):
        is_shell = len(words) > 1 and PurePosixPath(words[1]).name in _SHELLS
        if is_shell and not int(words[0], 16) >> (signal.SIGTERM - 1) & 1:
            return True
    return False
