"""What the service runs once its daemon has stopped."""

import time
from contextlib import closing, suppress
from functools import partial

from n8n_scaler.cli.options import Options
from n8n_scaler.config.schema import Settings
from n8n_scaler.controller import retire as handing_back
from n8n_scaler.controller.commands import handle
from n8n_scaler.controller.loop import Mode, fence_owner
from n8n_scaler.controller.service import assemble
from n8n_scaler.controller.stack_lock import StackLock
from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.n8n.discovery import NoStack, find_project
from n8n_scaler.n8n.queue import Queue
from n8n_scaler.runtime.docker import connect
from n8n_scaler.telemetry.log import Log


def _settings(options: Options) -> Settings:
    """A broken config must not stand in the way of tidying up."""
    try:
        return options.settings()
    except UsageError:
        return Settings(project=options.project)


def release(options: Options) -> None:
    with suppress(ScalerError):
        reader = find_project(connect(), _settings(options))
        # Fails if a daemon lives, whose fence is its own to release.
        with closing(StackLock(watcher := Watcher(reader, time))):
            queue = Queue(watcher.view.stack.redis)
            queue.connect()
            queue.release(fence_owner(reader.runtime.identity, reader.project))


def retire(options: Options) -> int:
    with suppress(NoStack):
        daemon, control = assemble(_settings(options), Mode.ASSIST, patient=False)
        assert control
        with closing(control), closing(daemon):
            daemon.listeners = [Log("text")]
            daemon.tick()
            control.serve(partial(handle, daemon))
            handing_back.retire(daemon)
    return 0
