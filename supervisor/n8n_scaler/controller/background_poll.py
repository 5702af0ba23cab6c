"""A slow reading, taken beside the tick."""

import contextlib
import math
import threading
import time
from collections.abc import Callable

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime.docker.engine import ENGINE_ERRORS


class BackgroundPoll:
    """Runs on a thread, one at a time, or in the caller when there is no tick to protect."""

    def __init__(self, in_background: bool) -> None:
        self._in_background = in_background
        self._running = False
        self._ended = -math.inf

    def run(self, work: Callable[[], object], every: float) -> None:
        if self._running or time.monotonic() - self._ended < every:
            return
        self._running = True
        if self._in_background:
            threading.Thread(target=self._do, args=(work,), daemon=True).start()
        else:
            self._do(work)

    def _do(self, work: Callable[[], object]) -> None:
        try:
            # The reading stays unknown; the tick reports an outage by itself.
            with contextlib.suppress(ScalerError, *ENGINE_ERRORS):
                work()
        finally:
            self._ended, self._running = time.monotonic(), False
