"""The connection to the queue in Redis, and what its answers mean."""

import base64
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.n8n import bull
from n8n_scaler.n8n.endpoints import RedisEndpoint

TIMEOUT = 1.0
# Redis does nothing else while it reads a page of jobs, for a millisecond or two.
PAGE = 250
FENCE_PREFIX = "n8n-scaler:"
# The lock that we put on a job which a frozen worker has swallowed.
RESERVED = "n8n-scaler"


class Fault(StrEnum):
    UNREACHABLE = "unreachable"
    REFUSED = "refused"


class QueueError(ScalerError):
    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


@dataclass(frozen=True, slots=True)
class Job:
    """A job in `active`. Times are Unix seconds; a job just taken has no start and no token."""

    id: str
    enqueued_at: float
    started_at: float | None
    # The same for every job of one worker process.
    token: str | None
    # None if its data has gone, as when it ended a moment ago.
    execution_id: int | None = None
    workflow_id: str | None = None


@dataclass(frozen=True, slots=True)
class Backlog:
    """One workflow's waiting jobs, and the Unix time at which the oldest was queued."""

    jobs: int
    oldest: float
    # Of the one that is next in line.
    priority: int = 0


@dataclass(frozen=True, slots=True)
class Peer:
    """What a daemon on this queue has announced."""

    owner: str
    slots: int
    connected_workers: int
    # For how long its main will not run the queue recovery.
    seconds_clear: int


@dataclass(frozen=True, slots=True)
class QueueState:
    reading: QueueReading
    jobs: tuple[Job, ...]
    peers: tuple[Peer, ...] = ()


@dataclass(frozen=True, slots=True)
class Connection:
    id: int
    address: str
    age: int
    # The one on which a worker waits for jobs.
    takes_jobs: bool
    # It is waiting for one right now.
    blocked: bool = False


class Queue:
    def __init__(self, endpoint: RedisEndpoint) -> None:
        self.endpoint = endpoint
        self._stem = f"{endpoint.prefix}:{endpoint.queue}:"
        self._keys = [self._stem + key for key in bull.KEYS]
        self._worker_name = (
            f"{endpoint.prefix}:{base64.b64encode(endpoint.queue.encode()).decode()}"
        )
        self._clients = [self._client(host, port) for host, port in endpoint.addresses]

    def _client(self, host: str, port: int) -> redis.Redis:
        endpoint = self.endpoint
        return redis.Redis(
            host,
            port,
            endpoint.db,
            username=endpoint.username or None,
            password=endpoint.password or None,
            ssl=endpoint.tls,
            ssl_cert_reqs="required" if endpoint.verify_certificate else "none",
            ssl_check_hostname=endpoint.verify_certificate,
            ssl_ca_data=endpoint.certificate_authority,
            socket_timeout=TIMEOUT,
            socket_connect_timeout=TIMEOUT,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
            decode_responses=True,
            encoding_errors="replace",
        )

    def close(self) -> None:
        for client in self._clients:
            client.close()

    @contextmanager
    def client(self) -> Iterator[redis.Redis]:
        """The connection, with redis-py's errors turned into ours."""
        where = f"Redis at {self.endpoint.label}"
        clients = self._clients
        if not clients:
            raise QueueError(Fault.UNREACHABLE, f"{where} is not running. Start it.")
        try:
            yield clients[0]
        except redis.AuthenticationError:
            raise QueueError(
                Fault.REFUSED,
                f"{where} refuses the password. Make the worker's QUEUE_BULL_REDIS_PASSWORD (and "
                "QUEUE_BULL_REDIS_USERNAME, and redis.url if you set it) match the server's.",
            ) from None
        except redis.ResponseError as error:
            raise QueueError(Fault.REFUSED, f"{where} refused a command: {error}") from None
        except redis.RedisError, OSError:
            self._clients = [*clients[1:], clients[0]]
            raise QueueError(
                Fault.UNREACHABLE,
                f"{where} does not answer. If it is running and this host cannot reach container "
                "addresses (rootless Docker), publish its port on 127.0.0.1 or set redis.url.",
            ) from None

    def run(self, script: str, *arguments: str) -> Any:
        with self.client() as client:
            return client.eval(script, len(self._keys), *self._keys, self._stem, *arguments)

    def connect(self) -> None:
        """Settles on an address that answers."""
        for attempts_left in reversed(range(max(1, len(self._clients)))):
            try:
                self.run("return 1")
                return
            except QueueError as error:
                if not attempts_left or error.fault is Fault.REFUSED:
                    raise

    def read(self, now: float) -> QueueState:
        waiting, paused, active, flag, arrivals, oldest, lines, peers = self.run(bull.READ)
        fenced = flag.startswith(FENCE_PREFIX)
        jobs = []
        for line in lines.splitlines():
            job_id, enqueued, started, execution, workflow, token = line.split(" ", 5)
            times = (int(enqueued) / 1000, int(started) / 1000 or None)
            jobs.append(
                Job(job_id, *times, token or None, int(execution) or None, workflow or None)
            )
        reading = QueueReading(
            waiting=waiting + paused,
            active=active,
            oldest_wait_seconds=max(0.0, now - oldest / 1000) if oldest else 0.0,
            arrivals=int(arrivals),
            paused=bool(flag) and not fenced,
            fenced=fenced,
            stranded=0 if flag else paused,
        )
        return QueueState(reading, tuple(jobs), tuple(Peer(*p) for p in peers))

    def arrivals(self) -> int:
        with self.client() as client:
            return int(str(client.get(self._stem + "id") or 0))

    def announce(
        self, owner: str, slots: int, workers: int, seconds_clear: float, expected: int | None
    ) -> bool:
        """Unless the other daemons' slots no longer add up to `expected`."""
        numbers = f"{slots} {workers} {int(min(seconds_clear, 3600))}"
        return bool(
            self.run(bull.ANNOUNCE, owner, numbers, "" if expected is None else str(expected))
        )

    def connections(self) -> list[Connection] | None:
        """Redis's clients on our database; None where an ACL or a provider hides them."""
        try:
            with self.client() as client:
                # As two words, so that redis-py leaves its slow parsing of every field out.
                listing = client.execute_command("CLIENT", "LIST")  # type: ignore[no-untyped-call]
        except QueueError as error:
            if error.fault is Fault.REFUSED:
                return None
            raise
        pattern = r"^id=(\d+) addr=\[?(\S+?)\]?:\d+ .*? name=(\S*) age=(\d+) .*? flags=(\S+) "
        pattern += r"db=(\d+) "
        return [
            Connection(
                int(id_),
                address.removeprefix("::ffff:"),
                int(age),
                takes_jobs=name == self._worker_name,
                blocked="b" in flags,
            )
            for id_, address, name, age, flags, db in re.findall(pattern, listing, re.MULTILINE)
            if int(db) == self.endpoint.db
        ]

    def sees_addresses(self, connections: list[Connection] | None) -> bool:
        """Whether Redis sees the workers' own addresses, not those of a NAT or a proxy."""
        server = self.endpoint.container
        takers = {c.address for c in connections or () if c.takes_jobs}
        return server is not None and not takers & server.addresses

    def backlog(self, most: int) -> dict[str, Backlog]:
        """By workflow, of the first `most` in line. Beyond one page the line moves meanwhile."""
        found: dict[str, Backlog] = {}
        for start in range(0, most, PAGE):
            lines = self.run(bull.WAITING, str(start), str(PAGE)).splitlines()
            for enqueued, priority, workflow in (line.split(" ") for line in lines):
                before = found.get(workflow) or Backlog(0, math.inf, int(priority))
                oldest = min(before.oldest, int(enqueued) / 1000)
                found[workflow] = Backlog(before.jobs + 1, oldest, before.priority)
            if len(lines) < PAGE:
                break
        found.pop("", None)
        return found

    def unblock(self, connection_ids: Iterable[int]) -> None:
        """Ends each one's wait for a job as a timeout would. Bull waits again, last in line."""
        with self.client() as client:
            for connection_id in connection_ids:
                client.client_unblock(connection_id)

    def reserve_unstarted(self) -> None:
        self.run(bull.RESERVE, RESERVED)

    def requeue(self, jobs: Sequence[Job]) -> int:
        """Puts those that are still reserved back at the head of the queue."""
        return int(self.run(bull.REQUEUE, RESERVED, *(job.id for job in jobs)))

    def fence(self, token: str, seconds: float) -> bool:
        """Keeps jobs from all workers, unless the queue is already fenced or paused."""
        return bool(self.run(bull.FENCE, FENCE_PREFIX + token, str(int(seconds * 1000))))

    def fence_left(self, token: str) -> float:
        return float(self.run(bull.FENCE_LEFT, FENCE_PREFIX + token)) / 1000

    def release(self, token_start: str) -> int:
        """Ends a fence whose token starts so, or one that ran out. Returns the jobs freed."""
        return int(self.run(bull.RELEASE, FENCE_PREFIX + token_start))
