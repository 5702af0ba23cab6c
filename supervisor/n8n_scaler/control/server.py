"""The daemon's end of the control socket: one JSON line in, one out."""

import errno
import hashlib
import json
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from n8n_scaler.control import client
from n8n_scaler.control.client import Message
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime.docker import engine as docker
from n8n_scaler.runtime.docker.engine import Engine

LARGEST_REQUEST = 8 * 2**20
LARGEST_OPEN_REQUEST = 1024
MOST_CLIENTS = 16
OPEN_TO_ALL = "status"


class AlreadyRunning(ScalerError):
    pass


def name_for(engine: Engine, project: str) -> str:
    """The same for every way of addressing one engine."""
    key = hashlib.sha256(engine.info()["ID"].encode()).hexdigest()[:8]
    return client.socket_name(key, project)


class ControlSocket:
    def __init__(self, name: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._slots = threading.Semaphore(MOST_CLIENTS)
        try:
            self._socket.bind(f"\0{name}")
        except OSError as error:
            self._socket.close()
            if error.errno != errno.EADDRINUSE:
                raise
            raise AlreadyRunning(
                f"Another n8n-scaler{_holder(name)} already looks after {name.rpartition('/')[2]}. "
                "Stop it first; two would work against each other."
            ) from None
        self._socket.listen(64)

    def serve(self, handle: Callable[[Message], Message]) -> None:
        threading.Thread(target=self._accept, args=(handle,), daemon=True).start()

    def close(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self, handle: Callable[[Message], Message]) -> None:
        while self._socket.fileno() >= 0:
            try:
                connection, _ = self._socket.accept()
            except OSError:
                time.sleep(0.1)
                continue
            self._slots.acquire()
            threading.Thread(target=self._answer, args=(connection, handle), daemon=True).start()

    def _answer(self, connection: socket.socket, handle: Callable[[Message], Message]) -> None:
        try:
            with connection, connection.makefile("rb") as stream, suppress(OSError):
                connection.settimeout(2)
                _, uid, gid = client.peer(connection)
                trusted = client.may_use_docker(uid, gid, _docker_group())
                # One read for a stranger, who could otherwise keep a slot by writing slowly.
                line = (
                    stream.readline(LARGEST_REQUEST)
                    if trusted
                    else stream.read1(LARGEST_OPEN_REQUEST)
                )
                connection.sendall(json.dumps(_respond(line, trusted, handle)).encode() + b"\n")
        finally:
            self._slots.release()


def _respond(line: bytes, trusted: bool, handle: Callable[[Message], Message]) -> Message:
    try:
        request = json.loads(line)
        if not trusted and request["command"] != OPEN_TO_ALL:
            raise ScalerError(
                "Only root and users who may use Docker can steer the daemon. Use sudo."
            )
        return handle(request)
    except ScalerError as error:
        return {"error": str(error)}
    except (ValueError, KeyError, TypeError, RecursionError):
        return {"error": "The daemon did not understand. If it was upgraded, restart it."}


def _docker_group() -> int:
    """The group that may write to Docker's socket, or else one that nobody is in."""
    with suppress(OSError):
        status = Path(docker.address().removeprefix("unix://")).stat()
        if status.st_mode & 0o020:
            return status.st_gid
    return -1


def _holder(name: str) -> str:
    with socket.socket(socket.AF_UNIX) as connection, suppress(OSError):
        connection.settimeout(1)
        connection.connect(f"\0{name}")
        return f" (pid {client.peer(connection)[0]})"
    return ""
