"""Where daemons are found. Each has a folder with its two sockets and a file that describes it.

Only root may write to /run, so other users' daemons use /tmp. Anyone could take a fixed name there
first, so a folder's name is random, and it counts only if its maker may use Docker.

A daemon is alive while its socket takes connections. The kernel ends that when the process dies,
and keeps it up while the process is frozen.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from n8n_scaler.control import access

ROOT_PLACE, USER_PLACE = Path("/run/n8n-scaler"), Path("/tmp")
# Where a scaler's container has the host's ROOT_PLACE mounted, if it has.
HOST_PLACE = Path("/host/run/n8n-scaler")
PREFIX = "n8n-scaler-daemon-"
STATUS_SOCKET, CONTROL_SOCKET, DESCRIPTION = "status.sock", "control.sock", "daemon.json"


@dataclass(frozen=True)
class Entry:
    folder: Path
    uid: int
    runtime_identity: str
    project: str
    pid: int

    def is_alive(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(self.folder / STATUS_SOCKET))
            except BlockingIOError:
                # So many callers wait that no more fit in.
                return True
            except ConnectionRefusedError, FileNotFoundError:
                return False
        return True


def describe(folder: Path, runtime_identity: str, project: str) -> None:
    """Makes the folder count, so its sockets must be listening."""
    about = {"runtime_identity": runtime_identity, "project": project, "pid": os.getpid()}
    (folder / DESCRIPTION).write_text(json.dumps(about))


def entries(*places: Path) -> Iterator[Entry]:
    """Those of dead daemons too."""
    for place in places or (ROOT_PLACE, USER_PLACE):
        for folder in place.glob(f"{PREFIX}*"):
            # Its daemon may be writing or removing it right now.
            with suppress(FileNotFoundError, PermissionError, ValueError, TypeError):
                if access.is_trusted(made := folder.lstat()):
                    about = json.loads((folder / DESCRIPTION).read_bytes())
                    yield Entry(folder, made.st_uid, **about)


def daemons(runtime_identity: str | None, project: str | None) -> list[Entry]:
    """Those that are alive. None matches any."""
    return [
        entry
        for entry in entries()
        if runtime_identity in (None, entry.runtime_identity)
        and project in (None, entry.project)
        and entry.is_alive()
    ]
