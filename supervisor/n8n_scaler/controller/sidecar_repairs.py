"""Keeps each worker with live runners of its own. A new worker gets its first this way too."""

import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial

from n8n_scaler.controller.step import Context
from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.domain.events import EventKind, Level
from n8n_scaler.n8n import copies
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container, Status
from n8n_scaler.runtime.errors import NameTaken
from n8n_scaler.runtime.marks import Intent

Repair = Callable[[Context], None]
# One repair can bring the next to light: a half-made runner is removed, and then made again.
MOST_ROUNDS = 3


def free_names(
    stack: Stack, service: str, taken: Collection[str] = ()
) -> Iterator[tuple[str, int]]:
    """With their numbers, as Compose would give them."""
    highest = max((c.number for c in stack.containers if c.service == service), default=0)
    # The service `worker` and the service `worker-2` can want the same name.
    used = {*taken, *(container.name for container in stack.containers)}
    names = ((f"{stack.project}-{service}-{n}", n) for n in itertools.count(highest + 1))
    return (pair for pair in names if pair[0] not in used)


def sidecars_of(stack: Stack, owner: Container) -> list[Container]:
    """With those that still share the network of the container that it replaces."""
    old = stack.container(owner.replaces or "")
    return [*stack.own_sidecars(owner), *(stack.own_sidecars(old) if old else ())]


def needed(
    stack: Stack, watcher: Watcher, owner_id: str, silent: Collection[str] = ()
) -> list[Repair]:
    """`silent` has the ids of runners that have long had no connection to their worker."""
    instance = stack.instance(owner_id)
    if instance is None or not instance.container.running:
        return []
    owner = instance.container
    on_trial = stack.container(owner.replaces or "") is not None
    own, repairs = sidecars_of(stack, owner), list[Repair]()
    for sidecar in own:
        inherited = on_trial and sidecar.created_at < owner.created_at
        if new := stack.replacement_of(sidecar):
            repairs += [] if on_trial or not new.started_at else [partial(_remove, sidecar)]
        elif sidecar.made_by_us and sidecar.status is Status.CREATED:
            repairs.append(partial(_remove, sidecar))
        elif inherited:
            repairs.append(partial(_renew, sidecar, owner))
        elif sidecar.mark:
            repairs.append(partial(_unmark, sidecar))
        elif why := _ailment(watcher, sidecar, owner, silent):
            repairs.append(partial(_restart, sidecar, why))
    model = stack.model_for(instance)
    services = {sidecar.service for sidecar in own}
    wanted = [*stack.sidecar_models(model.container), *sidecars_of(stack, model.container)]
    for sidecar in {c.service: c for c in wanted if c.service not in services}.values():
        if instance.same_version(model) or owner.made_by_us:
            repairs.append(partial(_supply, sidecar, owner))
    return repairs


def mend(context: Context, owner_id: str, silent: Collection[str] = ()) -> None:
    for _ in range(MOST_ROUNDS):
        repairs = needed(context.watcher.refresh(), context.watcher, owner_id, silent)
        if not repairs:
            return
        for repair in repairs:
            repair(context)
        silent = ()


def _ailment(
    watcher: Watcher, sidecar: Container, owner: Container, silent: Collection[str]
) -> str | None:
    # A stop from before its worker started was not meant for this run of the worker.
    if watcher.asked_to_stop(sidecar, after=owner.started_at):
        return None
    if not sidecar.running:
        return None if sidecar.status is Status.RESTARTING else "had stopped"
    if sidecar.shares_network_of(owner) and sidecar.started_at < owner.started_at:
        return "had lost its worker's network"
    return "was not connected to its worker" if sidecar.id in silent else None


def _remove(sidecar: Container, context: Context) -> None:
    context.remove(sidecar)


def _unmark(sidecar: Container, context: Context) -> None:
    context.runtime.unmark(sidecar)


def _restart(sidecar: Container, why: str, context: Context) -> None:
    context.stop(sidecar)
    context.runtime.start(sidecar)
    message = f"Restarted {sidecar.name}, which {why}."
    context.report(EventKind.RUNNER_REPLACED, sidecar, message, Level.WARNING)


def _renew(old: Container, owner: Container, context: Context) -> None:
    context.stop(old)
    if old.temporary:
        _supply(old, owner, context)
        context.runtime.remove(old)
    else:
        context.runtime.mark(old, Intent.REPLACING)
        start_in_place_of(context, old, owner)


def start_in_place_of(context: Context, old: Container, owner: Container) -> None:
    """`old` is a runner that has given up its name, or is gone."""
    source = context.specs.sidecar_model(owner, old)
    _start(context, old, context.runtime.create(source, copies.replacement_sidecar(old, owner)))


def _supply(model: Container, owner: Container, context: Context) -> None:
    source = context.specs.sidecar_model(owner, model)
    # Another step may be naming a runner at the same moment.
    for name, number in itertools.islice(free_names(context.watcher.view.stack, model.service), 50):
        with suppress(NameTaken):
            copy = copies.extra_sidecar(context.runtime, source, owner, name, number)
            _start(context, model, context.runtime.create(source, copy))
            break
    if not owner.made_by_us:
        message = f"Started a {model.service} for {owner.name}, which had none of its own."
        context.report(EventKind.RUNNER_REPLACED, owner, message)


def _start(context: Context, model: Container, new: Container) -> None:
    copies.carry_secrets(context.runtime, model, new)
    context.runtime.start(new)
