"""What belongs to no pool's member: runners with no worker, and a parked worker that is gone."""

from collections.abc import Callable
from functools import partial

from n8n_scaler.controller import sidecar_repairs, starts
from n8n_scaler.controller.background_poll import BackgroundPoll
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.step import Context, Result, carry_out
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n import copies
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.container import Container

PACE = 5.0
RECENT_PRUNE = 120.0


class Leftovers:
    def __init__(self, observer: Observer, tell: Callable[[Event], None]) -> None:
        self._observer, self._tell = observer, tell
        self._work: BackgroundPoll[Result] = BackgroundPoll(observer.services)
        # Its definition holds secrets and is never stored, so only a daemon that saw it has it.
        self._parked: tuple[Instance, list[Container]] | None = None

    def tick(self) -> None:
        observer, work = self._observer, None
        if result := self._work.latest():
            while result.events:
                self._tell(result.events.pop(0))
        view = observer.watcher.view
        if observer.watcher.changing():
            return
        if not view.problem:
            self._remember_parked()
            sidecars = view.stack.sidecars
            if orphans := [
                s.container for s in sidecars if s.container.temporary and not s.owner_ids
            ]:
                work = partial(_remove, orphans)
        elif view.gone and self._parked:
            work = partial(_restore, *self._parked)
        if work:
            self._work.request(partial(carry_out, work, observer.context()), PACE)

    def _remember_parked(self) -> None:
        """A prune deletes one container after another, so runners once seen are kept in mind."""
        before, self._parked = self._parked, None
        for member in self._observer.members[Role.WORKER]:
            if member.parked:
                known = (
                    before[1] if before and before[0].container.id == member.container.id else []
                )
                sidecars = known or self._observer.stack.own_sidecars(member.container)
                self._parked = (member.instance, sidecars)


def _remove(orphans: list[Container], context: Context) -> None:
    for orphan in orphans:
        # Killed: if it is a stray copy of Postgres, a clean shutdown would write to the live data.
        context.stop(orphan, 0)
        context.runtime.remove(orphan)


def _restore(worker: Instance, sidecars: list[Container], context: Context) -> None:
    """Removed in any other way than by a prune, it was meant to go."""
    runtime, old = context.runtime, worker.container
    if worker.external_runners and not sidecars:
        return
    if not runtime.was_pruned(context.clock.time() - RECENT_PRUNE):
        return
    mains = [runtime.inspect(main.container.id) for main in context.watcher.view.stack.mains]
    if mains and not any(main and main.running for main in mains):
        return
    new = runtime.create(old, copies.replacement(worker, old))
    starts.start(context, worker, new)
    for sidecar in sidecars:
        if not sidecar.temporary and runtime.inspect(sidecar.id) is None:
            sidecar_repairs.start_in_place_of(context, sidecar, new)
    message = f"Made {new.name} again, which a prune had deleted while it was parked."
    context.report(EventKind.REPAIRED, new, message, Level.WARNING)
