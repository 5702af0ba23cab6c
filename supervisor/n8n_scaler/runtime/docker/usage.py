"""What a container uses, read from the kernel: Docker's stats call takes up to a second."""

import time
from dataclasses import dataclass
from pathlib import Path

from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container

CGROUPS = Path("/sys/fs/cgroup")
PROCESSES = Path("/proc")
_ESTABLISHED = "01"


@dataclass(frozen=True, slots=True)
class Usage:
    memory_bytes: int
    # None on the first reading.
    cores: float | None


class UsageMeter:
    """For one run of one container. Reads None where the engine is on another kernel."""

    def __init__(self, container: Container) -> None:
        self._groups = _cgroups(container)
        self._last: tuple[float, float] | None = None

    def read(self) -> Usage | None:
        try:
            memory, cpu_seconds = (
                self._version_1() if "memory" in self._groups else self._version_2()
            )
        except (OSError, KeyError, ValueError):
            return None
        now, last = time.monotonic(), self._last
        self._last = (now, cpu_seconds)
        return Usage(max(0, memory), last and (cpu_seconds - last[1]) / (now - last[0]))

    def _version_1(self) -> tuple[int, float]:
        memory, cpu = self._groups["memory"], self._groups["cpuacct"]
        used = int((memory / "memory.usage_in_bytes").read_bytes())
        idle = _field(memory / "memory.stat", b"total_inactive_file")
        return used - idle, int((cpu / "cpuacct.usage").read_bytes()) / 1e9

    def _version_2(self) -> tuple[int, float]:
        group = self._groups[""]
        used = int((group / "memory.current").read_bytes())
        idle = _field(group / "memory.stat", b"inactive_file")
        return used - idle, _field(group / "cpu.stat", b"usage_usec") / 1e6


class Meters:
    """The last reading of each worker and processor, with its sidecars."""

    def __init__(self) -> None:
        self._meters: dict[tuple[str, float], UsageMeter] = {}
        self._usage: dict[str, Usage | None] = {}

    def read(self, stack: Stack) -> None:
        containers = [i.container for i in (*stack.workers, *stack.webhooks)]
        running = [c for c in (*containers, *(s.container for s in stack.sidecars)) if c.running]
        self._meters = {c.run_id: self._meters.get(c.run_id) or UsageMeter(c) for c in running}
        self._usage = {c.id: self._meters[c.run_id].read() for c in running}

    def unit(self, stack: Stack, worker: Container) -> list[tuple[Container, Usage]]:
        members = (worker, *stack.own_sidecars(worker))
        return [(c, usage) for c in members if c.running and (usage := self._usage.get(c.id))]

    def cores(self, stack: Stack, worker: Container) -> float | None:
        cores = [usage.cores for _, usage in self.unit(stack, worker) if usage.cores is not None]
        return sum(cores) if cores else None


def _field(file: Path, name: bytes) -> int:
    words = file.read_bytes().split()
    return int(words[words.index(name) + 1])


def _cgroups(container: Container) -> dict[str, Path]:
    """Folders by controller. The id in the path proves that the process is this container's."""
    try:
        lines = (PROCESSES / str(container.pid) / "cgroup").read_text().splitlines()
    except OSError:
        return {}
    groups = {}
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if container.id in path:
            for controller in controllers.split(","):
                groups[controller] = CGROUPS / controller / path.lstrip("/")
    return groups


def _connections(container: Container) -> list[tuple[str, str]] | None:
    """The local and remote end of each open TCP connection, as the kernel's ADDRESS:PORT in hex."""
    if not _cgroups(container):
        return None
    tables = (PROCESSES / str(container.pid) / "net").glob("tcp*")
    try:
        rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    except OSError:
        return None
    return [(row[1], row[2]) for row in rows if row[3] == _ESTABLISHED]


def connected_to(container: Container, port: int) -> bool | None:
    """Whether the container is connected to that port of any host."""
    ends = _connections(container)
    return None if ends is None else any(remote.endswith(f":{port:04X}") for _, remote in ends)


def has_callers(container: Container, port: int) -> bool | None:
    """Whether anyone but its own health check is connected to that port of the container."""
    ends = _connections(container)
    if ends is None:
        return None
    return any(own.endswith(f":{port:04X}") and own[:-4] != other[:-4] for own, other in ends)
