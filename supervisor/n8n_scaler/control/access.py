"""Who may act on a stack: root, this process's user, and those whom Docker's socket lets in."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from n8n_scaler.domain.errors import ScalerError


def docker_group() -> int | None:
    """The group that may write to Docker's socket."""
    socket = _docker_socket()
    return socket.st_gid if socket and socket.st_mode & stat.S_IWGRP else None


def is_trusted(folder: os.stat_result) -> bool:
    """Whether its maker may use Docker. Only a group's members can give a folder that group."""
    if not stat.S_ISDIR(folder.st_mode) or folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return False
    if folder.st_uid in (0, os.geteuid()):
        return True
    if not (socket := _docker_socket()):
        return False
    open_to_all = bool(socket.st_mode & stat.S_IWOTH)
    return open_to_all or folder.st_uid == socket.st_uid or folder.st_gid == docker_group()


def _docker_socket() -> os.stat_result | None:
    """None for a remote engine, and for a rootless one in another user's folder."""
    from n8n_scaler.runtime.docker import address

    with suppress(OSError, ScalerError):
        return Path(address().removeprefix("unix://")).stat()
    return None
