"""One actor for each stack, also among those that cannot see each other's sockets.

The scaler's oldest running container has precedence, and everyone sees it through Docker. A process
on the host shows itself as a named connection to Redis, which ends when the process does, and a
container waits until there is none. Each shows itself before it looks for the other.
"""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from n8n_scaler.control.server import AlreadyRunning, ControlServer
from n8n_scaler.controller.loop import CLOSING_PATIENCE, fence_owner
from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.n8n.queue import Fault, Queue, QueueError
from n8n_scaler.runtime.contained import Contained, find_scalers, may_act
from n8n_scaler.runtime.container import Container

# Redis forgets the name when it restarts, or drops an idle connection.
RENAME_EVERY = 10.0
# A daemon on the host notices a container and finishes its steps within this time.
HANDOVER = CLOSING_PATIENCE + 7


class StackLock(ControlServer):
    def __init__(self, watcher: Watcher) -> None:
        runtime, self._project = watcher.reader.runtime, watcher.reader.project
        self._watcher, self._closed = watcher, threading.Event()
        self._own = runtime.own if isinstance(runtime, Contained) else None
        self._name = f"n8n-scaler-{fence_owner(runtime.identity, self._project)}"
        self._queue = Queue(watcher.view.stack.redis)
        super().__init__(runtime.identity, self._project)
        # Taking the sockets may have closed them once, to let a rival go first.
        self._closed.clear()
        try:
            # First too, so that one who waits its turn does not keep showing itself.
            self.require_precedence()
            if self._own:
                self._require_to_be_seen(self._own)
            else:
                self._show_self()
                threading.Thread(target=self._keep_showing, daemon=True).start()
            self._give_way_to(find_scalers(runtime, self._project))
            if self._own:
                self._require_none_on_host(self._own)
        except ScalerError:
            self.close()
            raise

    def require_precedence(self) -> None:
        """Costs no call, so that it can come before every tick."""
        self._give_way_to(filter(may_act, self._watcher.view.stack.containers))

    def close(self) -> None:
        super().close()
        self._closed.set()

    def _give_way_to(self, scalers: Iterable[Container]) -> None:
        own = self._own
        for other in scalers:
            if own is None or (other.started_at, other.id) < (own.started_at, own.id):
                raise AlreadyRunning(
                    f"The container {other.name} looks after {self._project}, and two scalers "
                    "would work against each other. Stop it, or give your commands to it: "
                    f"docker exec -it {other.name} n8n-scaler COMMAND"
                )

    def _require_to_be_seen(self, own: Container) -> None:
        if own.project != self._project:
            raise UsageError(
                f"This container is not part of {self._project}, so other scalers would not see "
                "it. Add the scaler as a service to that stack's Compose file."
            )
        if not may_act(own):
            raise UsageError("This container was started with --dry-run, so it changes nothing.")

    def _require_none_on_host(self, own: Container) -> None:
        self._queue.connect()
        try:
            with self._queue.client() as client:
                # If Redis refuses us a name, it has refused the host's daemon too.
                client.client_setname(f"{self._name}container")
                names = {each["name"] for each in client.client_list()}
        except QueueError as error:
            if error.fault is not Fault.REFUSED:
                raise
            time.sleep(min(HANDOVER, max(0.0, own.started_at + HANDOVER - time.time())))
            return
        finally:
            self._queue.close()
        if f"{self._name}host" in names:
            raise AlreadyRunning(
                f"An n8n-scaler on the host is still at work on {self._project}. A daemon there "
                "makes way within seconds; a restart or deploy finishes first."
            )

    def _show_self(self) -> None:
        if (endpoint := self._watcher.view.stack.redis) != self._queue.endpoint:
            self._queue.close()
            self._queue = Queue(endpoint)
        with suppress(QueueError):
            self._queue.connect()
            with self._queue.client() as client:
                client.client_setname(f"{self._name}host")

    def _keep_showing(self) -> None:
        while not self._closed.wait(RENAME_EVERY):
            self._show_self()
        self._queue.close()
