"""Answers the control socket. Whatever changes anything is handed to the loop's thread."""

import os
from functools import partial

from n8n_scaler.control.messages import (
    DaemonStatus,
    Done,
    FollowRollout,
    GetStatus,
    Pause,
    Reload,
    Reply,
    ReportFailedDeploy,
    Request,
    Resume,
    Scale,
    StartRollout,
    Status,
)
from n8n_scaler.controller import status
from n8n_scaler.controller.loop import Daemon, Mode
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.formatting import count, span
from n8n_scaler.runtime.container import Container


def handle(daemon: Daemon, request: Request) -> Reply:
    if isinstance(request, GetStatus):
        return _status(daemon)
    deploying = isinstance(request, StartRollout) and request.deploy
    staged = daemon.rollouts.read_staged() if deploying else {}
    reply = daemon.call(partial(obey, daemon, request, staged)).result()
    if not isinstance(request, FollowRollout):
        # So that a `status` right after an order shows it.
        daemon.await_tick()
    return reply


def _status(daemon: Daemon) -> Status:
    assert daemon.latest, "the socket is served only after the first tick"
    (stack, snapshot, decision), now = daemon.latest, daemon.observer.services.clock.monotonic()
    about = DaemonStatus(
        running=daemon.mode is Mode.SCALE,
        pid=os.getpid(),
        uptime_seconds=round(now - daemon.began),
        reading_age_seconds=round(now - snapshot.now, 1),
        rollout=snapshot.rollout,
    )
    settings = daemon.observer.settings
    return status.describe(stack, snapshot, decision, settings, about, daemon.incidents)


def obey(daemon: Daemon, request: Request, staged: dict[str, Container]) -> Reply:
    """On the loop's thread."""
    state = daemon.state
    match request:
        case FollowRollout():
            return daemon.rollouts.follow(request)
        case StartRollout():
            if blind := daemon.latest and daemon.latest[1].blind:
                raise ScalerError(f"Nothing was changed: {blind.message}")
            return daemon.rollouts.start(request, staged)
        case ReportFailedDeploy(message):
            daemon.rollouts.report_failure(message)
            return Done(message)
        case _ if daemon.mode is not Mode.SCALE:
            raise ScalerError("The daemon is not running; only a restart or deploy is.")
        case Reload():
            return Done(daemon.reload())
        case Pause():
            state.paused = True
            message = "Scaling is paused; watching goes on. `n8n-scaler resume` ends that."
        case Resume():
            state.paused, state.pin = False, None
            daemon.other_scaler.forget()
            message = "Scaling follows the load again."
        case Scale(workers, seconds):
            daemon.other_scaler.forget()
            state.paused, state.pin = (
                False,
                (workers, seconds and daemon.observer.services.clock.time() + seconds),
            )
            until = f"for {span(seconds)}" if seconds else "until `n8n-scaler resume`"
            message = f"Keeping {count(workers, 'worker')} {until}."
    if not state.save():
        message += " This could not be saved, and will not survive a restart."
    daemon.emit(Event(EventKind.NOTICE, message))
    return Done(message)
