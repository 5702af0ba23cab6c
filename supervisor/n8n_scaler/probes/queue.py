"""Bull's queue in Redis: the only module that knows its keys."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from n8n_scaler.errors import ScalerError
from n8n_scaler.model import QueueReading
from n8n_scaler.stack.endpoints import RedisEndpoint

TIMEOUT = 1.0
HOLD_PREFIX = "n8n-scaler:"

# Every script gets KEYS wait, paused, meta-paused, active, priority, id and our own peers, and
# ARGV[1], the stem of a job's key.
_KEYS = ("wait", "paused", "meta-paused", "active", "priority", "id", "n8n-scaler-peers")
# A daemon that has said nothing for this many seconds is forgotten.
PEER_LIFE = 15

_PEERS = (
    f"local life = {PEER_LIFE}"
    + """
local function peers()
  local found = {}
  local stored = redis.call('HGETALL', KEYS[7])
  for i = 1, #stored, 2 do
    local slots, workers, clear, at = string.match(stored[i + 1], '(%d+) (%d+) (%d+) (%d+)')
    local age = at and redis.call('TIME')[1] - at
    if age and age <= life then
      found[#found + 1] = {stored[i], tonumber(slots), tonumber(workers), clear - age}
    end
  end
  return found
end
"""
)
_ANNOUNCE = f"""{_PEERS}
local others = 0
for _, peer in ipairs(peers()) do
  if peer[1] ~= ARGV[2] then others = others + peer[2] end
end
if ARGV[4] ~= '' and others ~= tonumber(ARGV[4]) then return 0 end
redis.call('HSET', KEYS[7], ARGV[2], ARGV[3] .. ' ' .. redis.call('TIME')[1])
redis.call('EXPIRE', KEYS[7], life)
return 1
"""

# The cost does not grow with the backlog. Jobs queue by priority, so the oldest is either the
# next one, or the first of priority 100 behind all the webhooks of priority 50.
_READ = (
    _PEERS
    + """
local oldest
for _, list in ipairs({KEYS[1], KEYS[2]}) do
  local urgent = math.min(redis.call('ZCOUNT', KEYS[5], 0, 99), 10000)
  for _, index in ipairs({-1, -1 - urgent}) do
    local id = redis.call('LINDEX', list, index)
    local stamp = id and tonumber(redis.call('HGET', ARGV[1] .. id, 'timestamp'))
    if stamp and (not oldest or stamp < oldest) then oldest = stamp end
  end
end
local jobs = {}
for _, id in ipairs(redis.call('LRANGE', KEYS[4], 0, 9999)) do
  local times = redis.call('HMGET', ARGV[1] .. id, 'timestamp', 'processedOn')
  local token = redis.call('GET', ARGV[1] .. id .. ':lock')
  jobs[#jobs + 1] = table.concat({id, times[1] or 0, times[2] or 0, token or ''}, ' ')
end
return {redis.call('LLEN', KEYS[1]), redis.call('LLEN', KEYS[2]), redis.call('LLEN', KEYS[4]),
        redis.call('GET', KEYS[3]) or '', redis.call('GET', KEYS[6]) or '0', oldest or 0,
        table.concat(jobs, '\\n'), peers()}
"""
)

# Jobs in `wait` arrived after the held ones, so they go behind them. The commands are those
# that a full Redis still allows once a script has written.
_MERGE = """
local function merge()
  local held = redis.call('LLEN', KEYS[2])
  if held == 0 then return 0 end
  redis.call('DEL', KEYS[3])
  while redis.call('RPOPLPUSH', KEYS[1], KEYS[2]) do end
  redis.call('RENAME', KEYS[2], KEYS[1])
  return held
end
"""
_HOLD = f"""{_MERGE}
if redis.call('EXISTS', KEYS[3]) == 1 then return 0 end
merge()
redis.call('SET', KEYS[3], ARGV[2], 'PX', ARGV[3])
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('RENAME', KEYS[1], KEYS[2]) end
return 1
"""
_RELEASE = f"""{_MERGE}
local flag = redis.call('GET', KEYS[3])
if flag and string.sub(flag, 1, #ARGV[2]) ~= ARGV[2] then return 0 end
redis.call('DEL', KEYS[3])
return merge()
"""
_HOLD_LEFT = """
return redis.call('GET', KEYS[3]) == ARGV[2] and redis.call('PTTL', KEYS[3]) or 0
"""
# A job's data is the user's, so only this one field leaves Redis.
_EXECUTION_IDS = """
local ids = {}
for i = 2, #ARGV do
  local data = redis.call('HGET', ARGV[1] .. ARGV[i], 'data')
  ids[#ids + 1] = data and string.match(data, '"executionId":"(%d+)"') or nil
end
return ids
"""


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
    # Jobs left in `paused` by a hold that ran out.
    stranded: int
    peers: tuple[Peer, ...] = ()


@dataclass(frozen=True, slots=True)
class Connection:
    id: int
    address: str
    age: int
    # The one on which a worker waits for jobs.
    takes_jobs: bool


class Queue:
    def __init__(self, endpoint: RedisEndpoint) -> None:
        self.endpoint = endpoint
        self._stem = f"{endpoint.prefix}:{endpoint.queue}:"
        self._keys = [self._stem + key for key in _KEYS]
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
        except (redis.RedisError, OSError):
            self._clients = [*clients[1:], clients[0]]
            raise QueueError(
                Fault.UNREACHABLE,
                f"{where} does not answer. If it is running and this host cannot reach container "
                "addresses (rootless Docker), publish its port on 127.0.0.1 or set redis.url.",
            ) from None

    def _run(self, script: str, *arguments: str) -> Any:
        with self.client() as client:
            return client.eval(script, len(self._keys), *self._keys, self._stem, *arguments)

    def connect(self) -> None:
        """Settles on an address that answers."""
        for attempts_left in reversed(range(max(1, len(self._clients)))):
            try:
                self._run("return 1")
                return
            except QueueError as error:
                if not attempts_left or error.fault is Fault.REFUSED:
                    raise

    def read(self, now: float) -> QueueState:
        waiting, paused, active, flag, arrivals, oldest, lines, peers = self._run(_READ)
        held = flag.startswith(HOLD_PREFIX)
        jobs = []
        for line in lines.splitlines():
            job_id, enqueued, started, token = line.split(" ", 3)
            jobs.append(
                Job(job_id, int(enqueued) / 1000, int(started) / 1000 or None, token or None)
            )
        reading = QueueReading(
            waiting=waiting + paused,
            active=active,
            oldest_wait_seconds=max(0.0, now - oldest / 1000) if oldest else 0.0,
            arrivals=int(arrivals),
            paused=bool(flag) and not held,
        )
        stranded = 0 if flag else paused
        return QueueState(reading, tuple(jobs), stranded, tuple(Peer(*p) for p in peers))

    def announce(
        self, owner: str, slots: int, workers: int, seconds_clear: float, expected: int | None
    ) -> bool:
        """Unless the other daemons' slots no longer add up to `expected`."""
        numbers = f"{slots} {workers} {int(min(seconds_clear, 3600))}"
        return bool(self._run(_ANNOUNCE, owner, numbers, "" if expected is None else str(expected)))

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
        pattern = r"^id=(\d+) addr=\[?(\S+?)\]?:\d+ .*? name=(\S*) age=(\d+) .*? db=(\d+) "
        return [
            Connection(
                int(id_), address.removeprefix("::ffff:"), int(age), name == self._worker_name
            )
            for id_, address, name, age, db in re.findall(pattern, listing, re.MULTILINE)
            if int(db) == self.endpoint.db
        ]

    def sees_addresses(self, connections: list[Connection] | None) -> bool:
        """Whether Redis sees the workers' own addresses, not those of a NAT or a proxy."""
        server = self.endpoint.container
        takers = {c.address for c in connections or () if c.takes_jobs}
        return server is not None and not takers & server.addresses

    def execution_ids(self, jobs: list[Job]) -> list[int]:
        return [int(id_) for id_ in self._run(_EXECUTION_IDS, *(job.id for job in jobs))]

    def hold(self, token: str, seconds: float) -> bool:
        """Keeps jobs from all workers, unless the queue is already held or paused."""
        return bool(self._run(_HOLD, HOLD_PREFIX + token, str(int(seconds * 1000))))

    def hold_left(self, token: str) -> float:
        return float(self._run(_HOLD_LEFT, HOLD_PREFIX + token)) / 1000

    def release(self, token_start: str) -> int:
        """Ends a hold whose token starts so, or one that ran out. Returns the jobs freed."""
        return int(self._run(_RELEASE, HOLD_PREFIX + token_start))
