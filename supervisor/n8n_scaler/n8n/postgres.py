"""One read-only connection to Postgres, made on demand and made again when it breaks."""

import contextlib
import socket
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

# Lazy, since the driver costs 5 MiB and an idle daemon asks nothing.
lazy from pg8000.exceptions import DatabaseError, InterfaceError  # type: ignore[import-untyped]
lazy from pg8000.native import Connection as Driver  # type: ignore[import-untyped]

from n8n_scaler.n8n.endpoints import DatabaseEndpoint, DatabaseTls

TIMEOUT = 2
# The server's own timeout should come first, since that leaves the connection usable.
SOCKET_TIMEOUT = TIMEOUT + 0.5
IDLE_SECONDS = 30
# Trying again at once would cost every caller a timeout, or the server a failed login.
RETRY_UNKNOWN_AFTER = 60
# One message is one transaction, so a pooler passes it whole and no setting outlives it.
# Compiling a query would take longer than running it.
_PREAMBLE = (
    f"SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = {TIMEOUT * 1000}; "
    "SET LOCAL jit = off; "
)
_TOO_MANY_CONNECTIONS = "53300"
# Classes of SQLSTATE: the connection, a conflict, resources, a lock, a timeout or shutdown, I/O.
_PASSING_STATES = ("08", "40", "53", "55", "57", "58")
# PgBouncer gives every failure the state 08P01, so only its words tell a refusal.
_POOLER_REFUSALS = ("authentication failed", "no such", "not allowed", "required", "rejected")


class DatabaseUnknown(Exception):
    """It cannot be asked: there is no route, it refuses the login, or it is not Postgres."""


class DatabaseAway(DatabaseUnknown):
    """It should answer and does not."""


class DatabaseFull(DatabaseAway):
    pass


class Connection:
    """Errors hold none of the server's words, which may quote a name or a value."""

    def __init__(self, endpoint: DatabaseEndpoint, clock: Callable[[], float]) -> None:
        self._endpoint, self._clock = endpoint, clock
        self._lock = threading.RLock()
        self._driver: Any = None
        self._used_at = 0.0
        self._answered_at: tuple[str, int] | None = None
        self._refusal = ("", -float("inf"))

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=SOCKET_TIMEOUT):
            raise DatabaseAway("it has not answered an earlier query")
        try:
            yield
        finally:
            self._lock.release()

    def query(self, select: str) -> list[list[Any]]:
        with self.exclusive():
            if self._driver:
                # The server may have restarted since the last use.
                with contextlib.suppress(_Dropped):
                    return self._run(select)
            self._open()
            return self._run(select)

    def is_pooled(self) -> bool:
        """A pooler announces a process id of its own making at login."""
        with self.exclusive():
            [[pid]] = self.query("SELECT pg_backend_pid()")
            return bool(pid != int.from_bytes((self._driver._backend_key_data or b"")[:4]))

    def close(self) -> None:
        with self._lock:
            driver, self._driver = self._driver, None
            if driver:
                with contextlib.suppress(Exception):
                    driver.close()

    def close_if_idle(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                if self._clock() - self._used_at >= IDLE_SECONDS:
                    self.close()
            finally:
                self._lock.release()

    def _run(self, select: str) -> list[list[Any]]:
        try:
            return list(self._driver.run(_PREAMBLE + select))
        except DatabaseError as error:
            raise _from_server(error) from None
        except (InterfaceError, OSError) as error:
            self.close()
            if isinstance(error.__cause__ or error, TimeoutError):
                raise DatabaseAway("it does not answer") from None
            raise _Dropped("it closed the connection") from None
        finally:
            self._used_at = self._clock()

    def _open(self) -> None:
        why, at = self._refusal
        if self._clock() - at < RETRY_UNKNOWN_AFTER:
            raise DatabaseUnknown(why)
        try:
            self._driver = self._log_in(*self._reach())
        except DatabaseAway:
            raise
        except DatabaseUnknown as error:
            self._refusal = (str(error), self._clock())
            raise

    def _reach(self) -> tuple[socket.socket, tuple[str, int]]:
        known, server = self._answered_at, self._endpoint.container
        for address in [known] if known else self._endpoint.addresses:
            with contextlib.suppress(OSError, UnicodeError, OverflowError):
                return socket.create_connection(address, TIMEOUT), address
        # A container's address has a route or never has. While it boots, its port refuses.
        booting = server and time.time() - server.started_at < RETRY_UNKNOWN_AFTER
        if known or (server and (not server.running or booting)):
            raise DatabaseAway("it takes no connections")
        raise DatabaseUnknown("this host cannot reach it")

    def _log_in(self, line: socket.socket, address: tuple[str, int]) -> Any:
        endpoint = self._endpoint
        line.settimeout(SOCKET_TIMEOUT)
        try:
            driver = Driver(
                endpoint.user,
                host=endpoint.tls.host if endpoint.tls else address[0],
                database=endpoint.database,
                password=endpoint.password,
                ssl_context=_tls_context(endpoint.tls) if endpoint.tls else False,
                application_name="n8n-scaler",
                sock=line,
            )
        except Exception as error:  # pg8000 lets out whatever a bad handshake trips over
            line.close()
            cause = error.__cause__ or error
            if isinstance(error, DatabaseError):
                raise _from_server(error) from None
            if isinstance(cause, ssl.SSLError):
                raise DatabaseUnknown("the TLS handshake fails") from None
            hung_up = isinstance(error, InterfaceError) and "network error" in str(error)
            if isinstance(cause, OSError) or hung_up:
                raise DatabaseAway("it does not answer") from None
            raise DatabaseUnknown("it does not accept the worker's settings") from None
        self._answered_at = address
        return driver


class _Dropped(DatabaseAway):
    pass


def _from_server(error: Exception) -> DatabaseUnknown:
    fields = error.args[0] if isinstance(error.args[0], dict) else {}
    state, message = fields.get("C", ""), fields.get("M", "")
    if state == _TOO_MANY_CONNECTIONS:
        return DatabaseFull("it has no connection to spare")
    refused = state == "08P01" and any(words in message for words in _POOLER_REFUSALS)
    if refused or state.startswith("28"):
        return DatabaseUnknown("it refuses the worker's login")
    if state.startswith(_PASSING_STATES):
        return DatabaseAway(f"it cannot answer now (SQLSTATE {state})")
    return DatabaseUnknown(f"it refuses the query (SQLSTATE {state})")


def _tls_context(tls: DatabaseTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.verify:
        context.load_default_certs()
        if tls.authorities:
            context.load_verify_locations(cadata=tls.authorities)
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if tls.client_certificate:
        # OpenSSL wants a path, and the key must not touch a disk. Not every build of Python has
        # memfd_create.
        with tempfile.TemporaryFile("w", dir="/dev/shm") as file:
            file.write(tls.client_certificate)
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
    return context
