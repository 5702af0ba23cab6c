"""What `kernel` reads, asked of the engine instead: a container sees no other's processes."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from docker import APIClient

from n8n_scaler.runtime.container import Container, RunId
from n8n_scaler.runtime.docker import kernel
from n8n_scaler.runtime.docker.client import Json, request, translated
from n8n_scaler.runtime.errors import RuntimeFailure
from n8n_scaler.runtime.interface import Runtime, TcpConnection, Usage

USAGE_PACE, USAGE_STALE = 0.4, 30.0
# Entering a container costs the engine far more than its statistics do.
CONNECTIONS_PACE, CONNECTIONS_STALE = 60.0, 5.0
# A new worker's runner connects a moment after it is ready, and so after the first look.
NEW_FOR, NEW_PACE = 60.0, 4.0
FORGET_AFTER = 120.0


@dataclass(frozen=True)
class _Sample[T]:
    value: T | None = None
    at: float = -math.inf


class _Sampler[T]:
    """Keeps each container's last two samples. The caller never waits for one on a thread."""

    def __init__(self, read: Callable[[Container], T | None], in_background: bool) -> None:
        self._read, self._in_background = read, in_background
        self._samples: dict[RunId, tuple[_Sample[T], _Sample[T]]] = {}
        self._reading: set[RunId] = set()

    def last_two(self, container: Container) -> tuple[_Sample[T], _Sample[T]]:
        return self._samples.get(container.run_id, (_Sample(), _Sample()))

    def refresh(self, container: Container, pace: float) -> None:
        due = time.monotonic() - self.last_two(container)[1].at >= pace
        if not due or container.run_id in self._reading:
            return
        self._reading.add(container.run_id)
        if self._in_background:
            threading.Thread(target=self._take, args=(container,), daemon=True).start()
        else:
            self._take(container)

    def _take(self, container: Container) -> None:
        try:
            value = self._read(container)
        except RuntimeFailure:
            value = None
        now = time.monotonic()
        self._samples[container.run_id] = (self.last_two(container)[1], _Sample(value, now))
        self._reading.discard(container.run_id)
        for run, (_, last) in self._samples.copy().items():
            if now - last.at > FORGET_AFTER:
                self._samples.pop(run, None)


class EngineReadings:
    def __init__(self, api: APIClient, runtime: Runtime, in_background: bool) -> None:
        self._api, self._runtime = api, runtime
        self._usage = _Sampler(self._read_usage, in_background)
        self._connections = _Sampler(self._read_connections, in_background)
        # The CPU seconds that were last given, and when.
        self._given: dict[RunId, tuple[float, float]] = {}

    def usage(self, container: Container) -> Usage | None:
        self._usage.refresh(container, USAGE_PACE)
        (before, last), now = self._usage.last_two(container), time.monotonic()
        if last.value is None or now - last.at > USAGE_STALE:
            return None
        # Callers divide by the time between their own calls, which the samples lag behind.
        # So the count that they get runs on at the rate last measured.
        seconds = last.value.cpu_seconds
        if before.value and (given := self._given.get(container.run_id)):
            cores = (seconds - before.value.cpu_seconds) / (last.at - before.at)
            seconds = given[0] + cores * (now - given[1])
        self._given = {run: g for run, g in self._given.items() if now - g[1] < USAGE_STALE}
        self._given[container.run_id] = (seconds, now)
        return Usage(last.value.memory_bytes, seconds)

    def tcp_connections(self, container: Container) -> list[TcpConnection] | None:
        """Followed closely only where a step may depend on them: it has none, or is leaving."""
        known = self._connections.last_two(container)[1].value
        closely = known is not None and (container.mark or all(c.to_itself for c in known))
        pace = NEW_PACE if time.time() - container.started_at < NEW_FOR else CONNECTIONS_PACE
        self._connections.refresh(container, 1.0 if closely else pace)
        last = self._connections.last_two(container)[1]
        return last.value if time.monotonic() - last.at < CONNECTIONS_STALE else None

    @translated()
    def _read_usage(self, container: Container) -> Usage | None:
        options = {"stream": 0, "one-shot": 1}
        stats = request(self._api, "GET", f"/containers/{container.id}/stats", params=options)
        return parse_usage(stats.json())

    def _read_connections(self, container: Container) -> list[TcpConnection] | None:
        tables = self._runtime.execute(container, ["cat", "/proc/net/tcp", "/proc/net/tcp6"]).text
        return kernel.parse_connections(tables) if "local_address" in tables else None


def parse_usage(stats: Json) -> Usage | None:
    """None for a container that has stopped."""
    memory = stats.get("memory_stats") or {}
    if "usage" not in memory:
        return None
    details = memory.get("stats") or {}
    idle = details.get("total_inactive_file", details.get("inactive_file", 0))
    seconds = stats["cpu_stats"]["cpu_usage"]["total_usage"] / 1e9
    return Usage(max(0, memory["usage"] - idle), seconds)
