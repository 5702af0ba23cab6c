"""What the service runs once its daemon has stopped."""

from contextlib import suppress

from n8n_scaler.cli.options import Options
from n8n_scaler.config.schema import Settings
from n8n_scaler.control.server import ControlSocket, name_for
from n8n_scaler.controller.loop import hold_owner
from n8n_scaler.controller.service import assisting
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.fleet.retire import retire_all
from n8n_scaler.n8n.discovery import NoStack, find_project
from n8n_scaler.n8n.queue import Queue
from n8n_scaler.runtime.docker.engine import ENGINE_ERRORS, connect
from n8n_scaler.telemetry.log import Log


def _settings(options: Options) -> Settings:
    """A broken config must not stand in the way of tidying up."""
    try:
        return options.settings()
    except UsageError:
        return Settings(project=options.project)


def release(options: Options) -> None:
    with suppress(ScalerError, *ENGINE_ERRORS):
        reader = find_project(connect(), _settings(options))
        name = name_for(reader.engine, reader.project)
        # Fails if a daemon lives, whose hold is its own to release.
        ControlSocket(name).close()
        queue = Queue(reader.read().redis)
        queue.connect()
        queue.release(hold_owner(name))


def retire(options: Options) -> int:
    with suppress(NoStack), assisting(_settings(options)) as daemon:
        daemon.listeners = [Log("text")]
        retire_all(daemon.fleet)
    return 0
