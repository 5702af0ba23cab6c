"""The daemon's sockets, one line in and one out, which are also its lock on the stack.

Anyone may connect to the status socket. The file mode of the control socket decides who may steer.
A caller's uid would not do: every container on the host's network has a uid 0.
"""

import os
import random
import shutil
import socket
import stat
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from n8n_scaler.control import access, registry, wire
from n8n_scaler.control.messages import GetStatus, Refusal, Reply, Request
from n8n_scaler.domain.errors import ScalerError

Handler = Callable[[Request], Reply]
LARGEST_REQUEST = 1024
# On each socket, so that readers of the status cannot keep an order out.
MOST_CLIENTS = 16
# systemd-tmpfiles clears old files out of /tmp, but not those with this bit.
KEEP = stat.S_ISVTX


class AlreadyRunning(ScalerError):
    pass


class ControlServer:
    def __init__(self, runtime_identity: str, project: str) -> None:
        """Registers, and only then looks for rivals, so that of any two at least one gives way."""
        self._sockets: dict[str, socket.socket] = {}
        self._threads: list[threading.Thread] = []
        _remove_dead_entries()
        while not (rivals := registry.daemons(runtime_identity, project)):
            self._register(runtime_identity, project)
            if all(e.folder == self.folder for e in registry.daemons(runtime_identity, project)):
                return
            self.close()
            # Both may have given way.
            time.sleep(random.uniform(0.01, 0.1))
        raise AlreadyRunning(
            f"Another n8n-scaler (pid {rivals[0].pid}) already looks after {project}. "
            "Stop it first; two would work against each other."
        )

    def serve(self, handle: Handler) -> None:
        for name, listener in self._sockets.items():
            arguments = (listener, handle, name == registry.CONTROL_SOCKET)
            thread = threading.Thread(target=_accept, args=arguments, name=name, daemon=True)
            thread.start()
            self._threads.append(thread)

    @property
    def alive(self) -> bool:
        """False once a thread has died, or the lock is lost because someone deleted its files."""
        files = (registry.STATUS_SOCKET, registry.CONTROL_SOCKET, registry.DESCRIPTION)
        in_place = all((self.folder / name).exists() for name in files)
        return in_place and all(thread.is_alive() for thread in self._threads)

    def close(self) -> None:
        if self._sockets:
            shutil.rmtree(self.folder, ignore_errors=True)
        while self._sockets:
            _, listener = self._sockets.popitem()
            # Wakes the thread that waits in `accept`.
            with listener, suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)

    def _register(self, runtime_identity: str, project: str) -> None:
        place = registry.USER_PLACE if os.geteuid() else registry.ROOT_PLACE
        try:
            with suppress(FileExistsError):
                place.mkdir()
                place.chmod(0o755)
            # Closed to others until every mode is set.
            self.folder = folder = Path(tempfile.mkdtemp(prefix=registry.PREFIX, dir=place))
            self._listen(registry.STATUS_SOCKET, 0o666)
            self._listen(registry.CONTROL_SOCKET, 0o600)
            if (group := access.docker_group()) is not None:
                # Refused to the user of a rootless engine, who is not in its socket's group.
                with suppress(PermissionError):
                    os.chown(folder, -1, group)
                    os.chown(folder / registry.CONTROL_SOCKET, -1, group)
                    (folder / registry.CONTROL_SOCKET).chmod(KEEP | 0o660)
            registry.describe(folder, runtime_identity, project)
            (folder / registry.DESCRIPTION).chmod(KEEP | 0o644)
            folder.chmod(0o755)
        except OSError as error:
            self.close()
            raise ScalerError(
                f"Cannot make the daemon's socket in {place}: {error.strerror or error}. Make that "
                "folder writable; for a service, run `sudo n8n-scaler install` again."
            ) from None

    def _listen(self, name: str, mode: int) -> None:
        self._sockets[name] = listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self.folder / name))
        (self.folder / name).chmod(KEEP | mode)
        listener.listen(64)


def _remove_dead_entries() -> None:
    for entry in registry.entries():
        if entry.uid == os.geteuid() and not entry.is_alive():
            shutil.rmtree(entry.folder, ignore_errors=True)


def _accept(listener: socket.socket, handle: Handler, may_steer: bool) -> None:
    slots = threading.Semaphore(MOST_CLIENTS)

    def answer(connection: socket.socket) -> None:
        try:
            with connection, suppress(OSError):
                connection.settimeout(2)
                # One read, so that nobody keeps a slot by writing slowly.
                if line := connection.recv(LARGEST_REQUEST):
                    connection.sendall(wire.encode(_respond(line, handle, may_steer)))
        finally:
            slots.release()

    while listener.fileno() >= 0:
        try:
            connection, _ = listener.accept()
        except OSError:
            time.sleep(0.1)
            continue
        slots.acquire()
        threading.Thread(target=answer, args=(connection,), daemon=True).start()


def _respond(line: bytes, handle: Handler, may_steer: bool) -> Reply | Refusal:
    try:
        request = wire.decode_request(line)
        if may_steer or isinstance(request, GetStatus):
            return handle(request)
        return Refusal("This socket only gives the status.")
    except wire.Malformed:
        return Refusal("The daemon did not understand. If it was upgraded, restart it.")
    except ScalerError as error:
        return Refusal(str(error))
    except Exception:
        # Unanswered, the caller would conclude that no daemon runs.
        traceback.print_exc()
        return Refusal("The daemon failed at this request. Its log has the details.")
