"""Brings back a parked last worker that `docker container prune` has deleted.

Its definition holds secrets and is never stored, so this needs a daemon that saw it.
"""

import time

from n8n_scaler.domain.events import EventKind, Level
from n8n_scaler.fleet import launch
from n8n_scaler.fleet.site import Site
from n8n_scaler.fleet.succession import start_in_place_of, tag_is_current
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.docker import copies
from n8n_scaler.runtime.docker.copies import Design
from n8n_scaler.runtime.marks import Intent

RECENT = 120


def remember(stack: Stack, before: Design | None) -> Design | None:
    """A prune deletes one container after another, so sidecars once seen are kept in mind."""
    for worker in stack.workers:
        container = worker.container
        if container.mark and container.mark.intent in (Intent.PARKING, Intent.PARKED):
            known = before.sidecars if before and before.files_from.id == container.id else ()
            return Design(worker, known or tuple(stack.own_sidecars(container)), container)
    return None


def restore(site: Site, design: Design) -> None:
    """Removed in any other way than by a prune, it was meant to go."""
    worker = design.instance
    if worker.external_runners and not design.sidecars:
        return
    now = int(time.time())
    prunes = {"type": "container", "event": "prune"}
    if not list(site.engine.events(since=now - RECENT, until=now, filters=prunes)):
        return
    mains = [site.inspect(main.container.id) for main in site.stack.mains]
    if mains and not any(main and main.running for main in mains):
        return
    old = worker.container
    body = copies.replacement(worker, old, tag_is_current(site, old))
    new = launch.create(site, old.name, body)
    launch.start_container(site, worker, new)
    for model in design.sidecars:
        if site.inspect(model.id) is None:
            start_in_place_of(site, model, model, new)
    message = f"Made {new.name} again, which a prune had deleted while it was parked."
    site.report(EventKind.REPAIRED, new, message, Level.WARNING)
