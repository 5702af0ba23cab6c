"""A slow reading, taken beside the tick."""

import math
from collections.abc import Callable
from concurrent.futures import Future

from n8n_scaler.controller.services import Services
from n8n_scaler.domain.errors import ScalerError


class BackgroundPoll[T]:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._future: Future[T] | None = None
        self._began = -math.inf
        self._value: tuple[T | None, float] = (None, -math.inf)

    def request(self, work: Callable[[], T], every: float) -> bool:
        """Starts a reading, unless one is under way or was started within that time."""
        self._collect()
        now = self._services.clock.monotonic()
        if due := self._future is None and now - self._began >= every:
            self._future, self._began = self._services.submit(work), now
        return due

    def latest(self, max_age: float = math.inf) -> T | None:
        self._collect()
        value, at = self._value
        return value if self._services.clock.monotonic() - at <= max_age else None

    def record(self, value: T) -> None:
        self._value = (value, self._services.clock.monotonic())

    def _collect(self) -> None:
        if self._future and self._future.done():
            future, self._future = self._future, None
            # The reading stays unknown; the tick reports an outage by itself.
            if not isinstance(future.exception(), ScalerError):
                self.record(future.result())
