"""Runs the fleet's work beside the tick, each task under a claim."""

import threading
import time
from collections.abc import Callable

from n8n_scaler.controller.crash_backoff import CrashBackoff
from n8n_scaler.controller.fence import LONGEST_HOLD
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.fleet.launch import BootFailed
from n8n_scaler.fleet.site import Claim, Closing, Site
from n8n_scaler.runtime.docker.engine import ENGINE_ERRORS, explain

CLOSING_PATIENCE = 3.0
# How long a container is left alone after a repair.
REPAIR_PAUSE = 5.0


class Tasks:
    def __init__(self, site: Site, setbacks: CrashBackoff) -> None:
        self._site, self._setbacks = site, setbacks
        self._threads: list[threading.Thread] = []
        # By container id: until when no task is to be started on it, and why.
        self.resting: dict[str, tuple[float, str]] = {}

    @property
    def busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def spawn(self, claim: Claim, work: Callable[[Claim], None]) -> None:
        """The claim is in place before the next tick."""
        self._site.claims.append(claim)
        thread = threading.Thread(target=self._run, args=(claim, work), daemon=True)
        self._threads = [*(other for other in self._threads if other.is_alive()), thread]
        thread.start()

    def _run(self, claim: Claim, work: Callable[[Claim], None]) -> None:
        site = self._site
        try:
            work(claim)
        except Closing:
            pass
        except BootFailed as failure:
            self._setbacks.boot_failed(failure)
        except (ScalerError, *ENGINE_ERRORS) as error:
            message = site.stack.template.redact(explain(error))
            site.emit(Event(EventKind.NOTICE, message, Level.WARNING))
        finally:
            site.claims.remove(claim)

    def rest(self, key: str, seconds: float, why: str = "") -> None:
        self.resting[key] = (time.monotonic() + seconds, why)

    def end_rests(self, now: float) -> None:
        for key, (until, _) in self.resting.copy().items():
            if until <= now:
                self.resting.pop(key, None)

    def close(self) -> None:
        self._site.closing.set()
        self._site.fence_lock.acquire(timeout=LONGEST_HOLD)
        # Each stops at its next wait, so that no worker is left started without its runner.
        deadline = time.monotonic() + CLOSING_PATIENCE
        while self.busy and time.monotonic() < deadline:
            time.sleep(0.05)
