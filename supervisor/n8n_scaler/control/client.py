"""Finds a running daemon and asks it things. Light to import, so that `status` is quick."""

import socket
import struct

from n8n_scaler.control import registry, wire
from n8n_scaler.control.messages import GetStatus, Refusal, Reply, Request, Status
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.runtime.contained import is_inside


class NotRunning(ScalerError):
    def __init__(self) -> None:
        fix = (
            "`docker compose logs scaler` shows what it is waiting for."
            if is_inside()
            else "Start it with `n8n-scaler run`, or as a service with `sudo n8n-scaler install`. "
            "If it runs in a container, put `docker compose exec scaler` before your command."
        )
        super().__init__(f"The daemon is not running. {fix}")


class Unresponsive(ScalerError):
    def __init__(self, pid: int) -> None:
        super().__init__(f"The daemon (pid {pid}) does not answer. Restart it.")
        self.pid = pid


class Client:
    """Of the project's daemon, or of the only one. Looks for it anew at each request."""

    def __init__(self, project: str | None, runtime_identity: str | None = None) -> None:
        self._project, self._runtime_identity = project, runtime_identity
        # The daemon that gave the last answer.
        self.answered_by: registry.Entry | None = None

    def find(self) -> registry.Entry:
        found = registry.daemons(self._runtime_identity, self._project)
        if not found:
            raise NotRunning
        if len(projects := sorted({entry.project for entry in found})) > 1:
            raise UsageError(
                f"Several daemons run here, for {', '.join(projects)}. "
                "Choose one with --project NAME."
            )
        if len({entry.runtime_identity for entry in found}) > 1:
            raise UsageError(
                f"Several daemons run here for {projects[0]}, each on its own Docker engine "
                f"(pids {', '.join(str(entry.pid) for entry in found)}). Stop one, or rename "
                "one of the projects."
            )
        return found[0]

    def status(self, timeout: float = 5.0) -> Status:
        return self.ask(GetStatus(), Status, timeout)

    def ask[R: Reply](self, request: Request, expected: type[R], timeout: float = 10.0) -> R:
        daemon = self.find()
        try:
            reply = wire.decode_reply(_exchange(daemon, request, timeout))
        except wire.Malformed:
            reply = None
        if isinstance(reply, Refusal):
            raise ScalerError(reply.message)
        if not isinstance(reply, expected):
            raise ScalerError(
                "The daemon's answer was not understood. After an upgrade, restart it."
            )
        self.answered_by = daemon
        return reply


def _exchange(daemon: registry.Entry, request: Request, timeout: float) -> bytes:
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
        connection.settimeout(timeout)
        try:
            _connect(connection, daemon, request)
            connection.sendall(wire.encode(request))
            line = stream.readline()
        except TimeoutError, BlockingIOError:
            raise Unresponsive(daemon.pid) from None
        except OSError:
            raise NotRunning from None
    if not line.endswith(b"\n"):
        raise NotRunning
    return line


def _connect(connection: socket.socket, daemon: registry.Entry, request: Request) -> None:
    try:
        # For a status too, since anyone can keep the other socket busy.
        connection.connect(str(daemon.folder / registry.CONTROL_SOCKET))
    except PermissionError:
        if not isinstance(request, GetStatus):
            raise ScalerError(
                "Only root, the daemon's user and the group of Docker's socket can steer the "
                "daemon. Use sudo."
            ) from None
        connection.connect(str(daemon.folder / registry.STATUS_SOCKET))
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    # The daemon may have just left, and someone else have taken its folder's name.
    if struct.unpack("iII", credentials)[1] != daemon.uid:
        raise NotRunning
