"""Hands the stack back as the user wrote it: parked workers running, no extras and no cache."""

from n8n_scaler.controller.loop import Daemon
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.lifecycle import Goal, State
from n8n_scaler.domain.pool import Role


def retire(daemon: Daemon) -> None:
    """On the loop's thread."""
    if rollout := daemon.rollouts.current:
        rollout.cancelled = True
    runtime = daemon.observer.services.runtime
    while not _is_handed_back(daemon):
        daemon.rest()
        daemon.tick()
    for member in daemon.pools[Role.WORKER].members:
        runtime.unmark(member.container)
    runtime.remove_staged(daemon.project)
    runtime.remove_unused_caches(daemon.project)


def _is_handed_back(daemon: Daemon) -> bool:
    observer, done = daemon.observer, not daemon.busy
    now, patience = observer.services.clock.monotonic(), observer.settings.drain.patience
    blind = daemon.latest[1].blind if daemon.latest else None
    for pool in daemon.pools.values():
        own = [member for member in pool.members if not member.container.temporary]
        waking = [
            m for m in own if m.state not in (State.READY, State.STOPPED) and not m.state.failed
        ]
        extras = [m for m in pool.members if m.container.temporary and own]
        if blind and any(member.container.running for member in (*extras, *waking)):
            raise ScalerError(blind.message)
        done &= bool(blind) or not (waking or extras)
        for member in waking:
            if member.state is State.PARKED:
                pool.set_goal(member.name, Goal.REPLACE)
        # The extras serve until the stack's own workers are back.
        for member in () if waking else extras:
            pool.set_goal(member.name, Goal.REMOVE)
            run = pool.operations[member.name].run
            if run.stalled_for(now) > patience:
                raise ScalerError(f"{member.name} cannot be drained now: {run.note}.")
    return done
