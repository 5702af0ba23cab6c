"""Brings back a parked last worker that `docker container prune` has deleted.

Its definition holds secrets and is never stored, so this needs a daemon that saw it.
"""

import time

from n8n_scaler.fleet import definition, launch
from n8n_scaler.fleet.site import Site
from n8n_scaler.fleet.succession import tag_is_current
from n8n_scaler.model import EventKind, Level
from n8n_scaler.stack.instance import Instance
from n8n_scaler.stack.marks import Intent
from n8n_scaler.stack.topology import Stack

RECENT = 120


def parked_worker(stack: Stack) -> Instance | None:
    marks = ((worker, worker.container.mark) for worker in stack.workers)
    return next((worker for worker, mark in marks if mark and mark.intent is Intent.PARKED), None)


def restore(site: Site, stack: Stack, worker: Instance) -> None:
    """`stack` is the last that had it. Removed in any other way, it was meant to go."""
    now = int(time.time())
    prunes = {"type": "container", "event": "prune"}
    if not list(site.engine.events(since=now - RECENT, until=now, filters=prunes)):
        return
    mains = [site.inspect(main.container.id) for main in stack.mains]
    if mains and not any(main and main.running for main in mains):
        return
    old = worker.container
    body = definition.replacement(worker, old, tag_is_current(site, old))
    new = launch.create(site, old.name, body)
    launch.start_container(site, worker, new)
    for model in stack.own_sidecars(old):
        if site.inspect(model.id) is None:
            body = definition.replacement_sidecar(model, model, new, tag_is_current(site, model))
            site.engine.start(launch.create(site, model.name, body).id)
    message = f"Made {new.name} again, which a prune had deleted while it was parked."
    site.report(EventKind.REPAIRED, new, message, Level.WARNING)
