"""What this host's kernel knows about containers. Docker's stats call takes up to a second."""

import functools
import os
from pathlib import Path

from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.client import Json
from n8n_scaler.runtime.docker.inspection import native
from n8n_scaler.runtime.interface import TcpConnection, Usage

CGROUPS = Path("/sys/fs/cgroup")
PROCESSES = Path("/proc")
IN_A_CONTAINER = Path("/.dockerenv")
_ESTABLISHED = "01"


def is_this_host(info: Json) -> bool:
    """By what the engine says of its machine: its address may be a tunnel, or a local relay."""
    here = os.uname()
    try:
        memory = _field(PROCESSES / "meminfo", b"MemTotal:") * 1024
    except OSError:
        return False
    named_alike = info.get("Name") == here.nodename or IN_A_CONTAINER.exists()
    return named_alike and (info.get("KernelVersion"), info.get("MemTotal")) == (
        here.release,
        memory,
    )


def usage(container: Container) -> Usage | None:
    groups = _known_cgroups(container.id, native(container)["State"]["Pid"])
    try:
        if memory := groups.get("memory"):
            used = int((memory / "memory.usage_in_bytes").read_bytes())
            idle = _field(memory / "memory.stat", b"total_inactive_file")
            seconds = int((groups["cpuacct"] / "cpuacct.usage").read_bytes()) / 1e9
        else:
            used = int((groups[""] / "memory.current").read_bytes())
            idle = _field(groups[""] / "memory.stat", b"inactive_file")
            seconds = _field(groups[""] / "cpu.stat", b"usage_usec") / 1e6
    except OSError, KeyError, ValueError:
        return None
    return Usage(max(0, used - idle), seconds)


def tcp_connections(container: Container) -> list[TcpConnection] | None:
    pid = native(container)["State"]["Pid"]
    if not _cgroups(container.id, pid):
        return None
    try:
        tables = (PROCESSES / str(pid) / "net").glob("tcp*")
        return parse_connections("".join(table.read_text() for table in tables))
    except OSError:
        return None


def parse_connections(tables: str) -> list[TcpConnection]:
    """From the text of /proc/net/tcp and tcp6."""
    rows = (line.split() for line in tables.splitlines())
    # Each end is ADDRESS:PORT in hexadecimal.
    ends = [(row[1].split(":"), row[2].split(":")) for row in rows if row[3:4] == [_ESTABLISHED]]
    return [TcpConnection(int(own[1], 16), int(far[1], 16), own[0] == far[0]) for own, far in ends]


def _field(file: Path, name: bytes) -> int:
    words = file.read_bytes().split()
    return int(words[words.index(name) + 1])


def _cgroups(container_id: str, pid: int) -> dict[str, Path]:
    """Folders by controller. The id in the path proves that the process is this container's."""
    try:
        lines = (PROCESSES / str(pid) / "cgroup").read_text().splitlines()
    except OSError:
        return {}
    return {
        controller: CGROUPS / controller / path.lstrip("/")
        for _, controllers, path in (line.split(":", 2) for line in lines)
        if container_id in path
        for controller in controllers.split(",")
    }


_known_cgroups = functools.lru_cache(256)(_cgroups)
