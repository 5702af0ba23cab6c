"""Finds a running daemon and asks it things. Light to import, so that `status` is quick.

A daemon listens on an abstract Unix socket named after its engine and project. The kernel
gives a name to one process only and frees it when that dies, so the socket is also the lock.
"""

import grp
import json
import os
import pwd
import re
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from n8n_scaler.domain.errors import ScalerError, UsageError

Message = dict[str, Any]
PREFIX = "n8n-scaler/"
# A socket's name has at most 107 bytes.
LONGEST_PROJECT = 80


class NotRunning(ScalerError):
    def __init__(self) -> None:
        super().__init__(
            "The daemon is not running. Start it with `n8n-scaler run`, or as a service with "
            "`sudo n8n-scaler install`."
        )


class Unresponsive(ScalerError):
    def __init__(self, pid: int) -> None:
        super().__init__(f"The daemon (pid {pid}) does not answer. Restart it.")
        self.pid = pid


def socket_name(engine_key: str, project: str) -> str:
    return f"{PREFIX}{engine_key}/{project[:LONGEST_PROJECT]}"


def find(project: str | None) -> str:
    """The socket of the project's daemon, or of the only daemon."""
    listed = re.findall(
        rf" @({PREFIX}\w+/(\S+))$", Path("/proc/net/unix").read_text(errors="replace"), re.M
    )
    names = {name: of for name, of in listed if not project or of == project[:LONGEST_PROJECT]}
    if len(names) > 1:
        raise UsageError(
            f"Several daemons run here, for {', '.join(sorted(names.values()))}. "
            "Choose one with --project NAME."
        )
    if not names:
        raise NotRunning
    return str(next(iter(names)))


def peer(connection: socket.socket) -> tuple[int, int, int]:
    """The other end's process, user and group ids."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, gid = struct.unpack("iII", credentials)
    return pid, uid, gid


def may_use_docker(uid: int, gid: int, docker_group: int | None = None) -> bool:
    """Root, ourselves, or a member of the group that owns Docker's socket."""
    if uid in (0, os.geteuid()):
        return True
    groups = [gid]
    with suppress(KeyError):
        groups = os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
    with suppress(KeyError):
        return (grp.getgrnam("docker").gr_gid if docker_group is None else docker_group) in groups
    return False


def ask(name: str, command: str, timeout: float = 5.0, **arguments: object) -> Message:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        pid = 0
        try:
            connection.connect(f"\0{name}")
            pid, uid, gid = peer(connection)
            # Anyone can take an abstract name, and a deploy sends the stack's variables.
            if arguments.get("designs") and not may_use_docker(uid, gid):
                raise ScalerError(f"Process {pid} poses as the daemon but may not use Docker.")
            connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            with connection.makefile("rb") as stream:
                answer: Message = json.loads(stream.readline())
        except (TimeoutError, BlockingIOError):
            raise Unresponsive(pid) from None
        except (OSError, ValueError):
            raise NotRunning from None
    if "error" in answer:
        raise ScalerError(answer["error"])
    return answer
