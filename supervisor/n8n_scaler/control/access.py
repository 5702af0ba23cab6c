"""Who may act on a stack: root, this process's user, and those whom Docker's socket lets in."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from n8n_scaler.domain.errors import ScalerError
lazy from n8n_scaler.runtime.docker import address

SYSTEM_SOCKET = Path("/var/run/docker.sock")


def docker_group() -> int | None:
    """The group that may write to Docker's socket."""
    with suppress(OSError, ScalerError):
        return _writing_group(_chosen_socket().stat())
    return None


def is_trusted(folder: os.stat_result) -> bool:
    """Whether its maker may use Docker."""
    if not stat.S_ISDIR(folder.st_mode) or folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return False
    # In this order, because finding the chosen socket can take a slow import.
    if folder.st_uid in (0, os.geteuid()) or _lets_in(SYSTEM_SOCKET, folder):
        return True
    with suppress(ScalerError):
        return _lets_in(_chosen_socket(), folder)
    return False


def _lets_in(path: Path, folder: os.stat_result) -> bool:
    try:
        socket = path.stat()
    except OSError:
        return False
    # Only a group's members can give a folder that group.
    in_group = folder.st_gid == _writing_group(socket)
    return in_group or folder.st_uid == socket.st_uid or bool(socket.st_mode & stat.S_IWOTH)


def _writing_group(socket: os.stat_result) -> int | None:
    return socket.st_gid if socket.st_mode & stat.S_IWGRP else None


def _chosen_socket() -> Path:
    """For a remote engine, a path that does not exist."""
    return Path(address().removeprefix("unix://"))
