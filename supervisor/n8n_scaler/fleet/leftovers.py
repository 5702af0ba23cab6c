"""Work on a container that a dead daemon, or an interrupted task, left unfinished."""

from n8n_scaler.domain.events import EventKind
from n8n_scaler.domain.lifecycle import StopCause
from n8n_scaler.fleet import launch
from n8n_scaler.fleet.drain import await_exit, discard, park
from n8n_scaler.fleet.rollout import take_over
from n8n_scaler.fleet.site import Claim, Site
from n8n_scaler.fleet.succession import succeed_sidecar
from n8n_scaler.n8n import shutdown_signal
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Role
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.marks import Intent


def is_leftover(stack: Stack, container: Container, settled: bool) -> bool:
    """`settled` says that no task is creating containers, which it claims a moment later."""
    if container.running:
        return container.mark is not None
    if not container.temporary:
        return container.mark is not None and container.mark.intent is not Intent.PARKED
    last = sum(other.service == container.service for other in stack.containers) == 1
    return not last and (settled or container.status != "created")


def finish(site: Site, container_id: str, claim: Claim) -> None:
    """Carries a marked or exited container on from wherever it was left."""
    instance = site.refresh().instance(container_id)
    if instance is None:
        return
    container = instance.container
    intent = container.mark.intent if container.mark else None
    if container.running:
        if intent is None:
            return
        # A signal that the previous daemon asked for may yet arrive.
        site.sleep(0 if intent is Intent.PARKED else shutdown_signal.DELIVERY_SECONDS + 2)
        if container.status == "paused":
            return
        if shutdown_signal.never_sent(site.engine, container):
            site.unmark(container_id)
            site.report(EventKind.REPAIRED, container, f"{container.name} is back in service.")
            return
        site.mark(container, intent)
        site.report(
            EventKind.REPAIRED, container, f"Carrying on with the drain of {container.name}."
        )
        await_exit(site, instance, claim)
    if container.temporary:
        discard(site, container)
    elif intent is Intent.PARKING:
        park(site, container_id)
    elif intent is Intent.REPLACING:
        _finish_replacement(site, instance, claim)
    elif intent is Intent.DRAINING:
        # A successor that was given up. The worker that it was to replace is still there.
        site.remove(container)


def _finish_replacement(site: Site, instance: Instance, claim: Claim) -> None:
    stack, old = site.refresh(), instance.container
    current = stack.container(old.id) or old
    if (
        not stack.successor(old)
        and site.observer.stop_cause(stack, current) is StopCause.ON_PURPOSE
    ):
        site.unmark(old.id)
        return
    claim.note = "its successor is booting"
    shared = [c for c in stack.own_sidecars(old) if c.shares_network_of(old)]
    take_over(site, old, launch.design_of(stack, instance))
    stack = site.refresh()
    worker = stack.successor(old)
    for sidecar in (stack.container(c.id) for c in shared if instance.role is Role.WORKER):
        if sidecar and worker and not stack.successor(sidecar):
            succeed_sidecar(site, sidecar, sidecar, worker)
            site.remove(sidecar)
