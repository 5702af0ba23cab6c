"""Puts a fresh container in the place of a stopped one that Compose made.

The old one stays, renamed, until the new one is ready, so every step can be repeated after a
crash, and a failure can be undone.
"""

from contextlib import suppress

from docker.errors import APIError, NotFound

from n8n_scaler.domain.events import EventKind
from n8n_scaler.domain.lifecycle import StopCause
from n8n_scaler.fleet import launch
from n8n_scaler.fleet.drain import abandon_boot, park
from n8n_scaler.fleet.launch import BootFailed
from n8n_scaler.fleet.site import Claim, Site
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import copies, files
from n8n_scaler.runtime.docker.copies import Design
from n8n_scaler.runtime.marks import Intent


def succeed(site: Site, old: Container, design: Design, revert: bool = True) -> None:
    """If the successor fails, the old container is put back, and started if `revert`."""
    stack = site.refresh()
    old = stack.container(old.id) or old
    sidecars = stack.own_sidecars(old)
    new = stack.successor(old)
    site.mark(old, Intent.REPLACING)
    if new and new.status == "created":
        # It may lack a network or files.
        site.remove(new)
        new = None
    with site.holding(Claim("booting", booting=True)) as claim:
        try:
            new = _start_successor(site, old, design, sidecars, claim) if new is None else new
            claim.container_id = new.id
            if new.mark:
                raise BootFailed(new, f"{new.name} was given up while it booted.")
            # Stopped with the rest of the stack, it is the user's worker now.
            if new.status == "created" or new.running or not _stopped_on_purpose(site, new):
                launch.await_ready(site, design.instance, new)
        except BootFailed as failure:
            _undo(site, old, failure.container, sidecars, revert)
            if revert:
                claim.container_id = None
                with suppress(BootFailed):
                    launch.await_ready(site, design.instance, old)
            raise
    for container in (*sidecars, old):
        if container is old or site.refresh().successor(container):
            site.remove(container)
    site.refresh()


def _stopped_on_purpose(site: Site, container: Container) -> bool:
    return site.observer.stop_cause(site.stack, container) is StopCause.ON_PURPOSE


def _start_successor(
    site: Site, old: Container, design: Design, sidecars: list[Container], claim: Claim
) -> Container:
    source = design.instance
    new = old
    try:
        body = copies.replacement(source, old, tag_is_current(site, source.container))
        new = launch.create(site, old.name, body)
        claim.container_id = new.id
        for sidecar in sidecars:
            site.stop(sidecar)
        launch.start(site, design, new)
        for model in design.sidecars:
            _start_sidecar(site, model, sidecars, new)
    except APIError as error:
        raise launch.could_not_start(design, new, error) from None
    site.report(EventKind.WORKER_STARTED, new, f"Started a fresh {new.name}.")
    for sidecar in sidecars:
        if sidecar.temporary:
            site.remove(sidecar)
    return new


def _start_sidecar(site: Site, model: Container, olds: list[Container], worker: Container) -> None:
    old = next((c for c in olds if c.id == model.id), None)
    old = old or next((c for c in olds if c.service == model.service and not c.mark), None)
    if old is None or old.temporary:
        launch.start_sidecar(site, model, worker)
    else:
        succeed_sidecar(site, old, model, worker)
        olds[olds.index(old)] = site.inspect(old.id) or old


def succeed_sidecar(site: Site, old: Container, model: Container, worker: Container) -> None:
    site.mark(old, Intent.REPLACING)
    start_in_place_of(site, old, model, worker)


def start_in_place_of(site: Site, old: Container, model: Container, worker: Container) -> None:
    """`old` is a sidecar that has given up its name, or is gone."""
    body = copies.replacement_sidecar(model, old, worker, tag_is_current(site, model))
    new = launch.create(site, old.name, body)
    files.carry_secrets(site.engine, old, new)
    site.engine.start(new.id)


def tag_is_current(site: Site, source: Container) -> bool:
    with suppress(NotFound):
        return bool(site.engine.inspect_image(source.image)["Id"] == source.image_id)
    return False


def _undo(
    site: Site, old: Container, new: Container, sidecars: list[Container], restart: bool
) -> None:
    if new.id != old.id:
        abandon_boot(site, new)
    stack, ids = site.refresh(), {sidecar.id for sidecar in sidecars}
    for container in stack.containers:
        added = container.temporary and container in stack.own_sidecars(new)
        if container.labels.get(marks.REPLACES) in ids or added:
            site.stop(container)
            site.remove(container)
    if new.id != old.id:
        site.remove(new)
    # Stopped and unmarked, a worker that exited cleanly would look stopped by its owner.
    for container in (old, *sidecars):
        if restart and not container.temporary:
            site.engine.start(container.id)
        if container is old and not restart and old.exit_code == 0:
            park(site, old.id)
        else:
            site.unmark(container.id)
    site.refresh()
