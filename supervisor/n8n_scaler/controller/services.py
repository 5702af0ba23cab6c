"""Everything outside the process that the controller uses. Tests put fakes in their place."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from n8n_scaler.controller.cordon import Cordon
from n8n_scaler.controller.fence_watchdog import watched
from n8n_scaler.n8n import serving
from n8n_scaler.n8n.database import Database
from n8n_scaler.n8n.endpoints import DatabaseEndpoint, RedisEndpoint
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.queue import Queue
from n8n_scaler.runtime.host import HostProbe
from n8n_scaler.runtime.interface import Runtime


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def time(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


class Executor(Protocol):
    def __call__[T](self, work: Callable[[], T], /) -> Future[T]: ...


def settle[T](future: Future[T], work: Callable[[], T]) -> Future[T]:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


def in_thread[T](work: Callable[[], T]) -> Future[T]:
    """Not a pool, whose threads would keep a stopping daemon waiting on a frozen engine."""
    future: Future[T] = Future()
    threading.Thread(target=settle, args=(future, work), daemon=True).start()
    return future


def at_once[T](work: Callable[[], T]) -> Future[T]:
    return settle(Future(), work)


@dataclass(frozen=True)
class Services:
    runtime: Runtime
    host: HostProbe
    clock: Clock = time
    submit: Executor = in_thread
    open_queue: Callable[[RedisEndpoint], Queue] = Queue
    open_database: Callable[[DatabaseEndpoint | None], Database] = Database
    fence_watchdog: Callable[[Queue, str, float], AbstractContextManager[None]] = watched
    cordon: Cordon = field(default_factory=Cordon)
    ask_from_host: Callable[[Instance], bool | None] = serving.ask_from_host
