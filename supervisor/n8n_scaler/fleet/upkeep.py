"""Finds what needs mending in the stack: work that a dead daemon left, and failed sidecars."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from n8n_scaler.fleet import launch, pruned, signal
from n8n_scaler.fleet.drain import await_exit, discard, park
from n8n_scaler.fleet.rollout import take_over
from n8n_scaler.fleet.site import SIDECAR_STOP_SECONDS, Claim, Site
from n8n_scaler.fleet.succession import succeed_sidecar
from n8n_scaler.model import EventKind, Level, Snapshot, StopCause
from n8n_scaler.probes.usage import connected_to
from n8n_scaler.stack.container import Container
from n8n_scaler.stack.instance import Instance
from n8n_scaler.stack.marks import Intent
from n8n_scaler.stack.process import Role
from n8n_scaler.stack.sidecars import BROKER_URI, Sidecar
from n8n_scaler.stack.topology import Stack

# A Code node gives up after 60 s without a runner.
RUNNER_SILENCE = 20.0


@dataclass(frozen=True)
class Repair:
    # What it holds: a container's id, or a name for a sidecar that does not exist yet.
    key: str
    work: Callable[[Claim], None]


class Upkeep:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._silent_since: dict[tuple[str, float], float] = {}

    def repairs(self, stack: Stack, snapshot: Snapshot) -> Iterator[Repair]:
        site = self._site
        if site.observer.watcher.view.gone and (lost := pruned.parked_worker(stack)):
            yield Repair(lost.container.id, lambda _: pruned.restore(site, stack, lost))
        if snapshot.blind:
            return
        # Containers come and go around a worker that is booting.
        settled = not any(claim.booting for claim in tuple(site.claims))
        for instance in (*stack.workers, *stack.webhooks):
            container = instance.container
            parked = container.mark and container.mark.intent is Intent.PARKED
            unfinished = container.mark and (container.running or not parked)
            last = sum(c.service == container.service for c in stack.containers) == 1
            spent = container.temporary and not container.running and not last
            # One that a task has only just created is not yet claimed.
            unborn = container.status == "created" and not settled
            if (spent and not unborn) or (
                unfinished and (container.running or not container.temporary)
            ):
                yield Repair(container.id, partial(_finish, site, container.id))
        silent, self._silent_since = self._silent_since, {}
        for sidecar in stack.sidecars if settled else ():
            if work := self._mend(stack, sidecar, silent):
                yield Repair(sidecar.container.id, work)
        for worker in stack.workers if settled else ():
            yield from self._missing_sidecars(stack, worker)

    def _missing_sidecars(self, stack: Stack, worker: Instance) -> Iterator[Repair]:
        site, container = self._site, worker.container
        if not container.running or site.observer.watcher.asked_to_stop(container):
            return
        own = {sidecar.service for sidecar in stack.own_sidecars(container)}
        source = stack.model_for(worker)
        for model in stack.sidecar_models(source.container):
            if model.service not in own and worker.same_version(source):
                key = f"{container.id}/{model.service}"
                yield Repair(key, partial(_supply, site, model, container))

    def _mend(
        self, stack: Stack, sidecar: Sidecar, silent: dict[tuple[str, float], float]
    ) -> Callable[[Claim], None] | None:
        site, container = self._site, sidecar.container
        workers = [w for w in stack.workers if w.container.id in sidecar.worker_ids]
        if any(site.claim_on(w.container.id) and not w.container.running for w in workers):
            return None
        worker = workers[0] if len(workers) == 1 and workers[0].container.running else None
        successor = stack.successor(container)
        if successor or (container.temporary and worker is None):
            return partial(_remove, site, container)
        if container.mark:
            return lambda _: site.unmark(container.id)
        # A stop from before its worker started was not meant for this run of the worker.
        watcher = site.observer.watcher
        if worker is None or watcher.asked_to_stop(container, after=worker.container.started_at):
            return None
        if container.status == "restarting":
            return None
        if not container.running:
            return partial(_revive, site, container, "had stopped")
        if container.shares_network_of(worker.container):
            if container.started_at < worker.container.started_at:
                return partial(_revive, site, container, "had lost its worker's network")
        elif BROKER_URI not in container.env:
            return None
        expected = worker.external_runners and worker.container in site.observer.readiness
        if (
            expected
            and BROKER_URI in container.env
            and connected_to(container, worker.broker_port) is False
        ):
            since = self._silent_since[container.life] = silent.get(
                container.life, time.monotonic()
            )
            if time.monotonic() - since > RUNNER_SILENCE and not worker.container.mark:
                return partial(_revive, site, container, "was not connected to its worker")
        return None


def _remove(site: Site, sidecar: Container, _: Claim) -> None:
    site.stop(sidecar)
    site.remove(sidecar)


def _supply(site: Site, model: Container, worker: Container, _: Claim) -> None:
    launch.start_sidecar(site, model, worker)
    message = f"Started a {model.service} for {worker.name}, which had none of its own."
    site.report(EventKind.RUNNER_REPLACED, worker, message)


def _revive(site: Site, sidecar: Container, why: str, _: Claim) -> None:
    site.observer.watcher.expect(sidecar)
    site.engine.restart(sidecar.id, timeout=SIDECAR_STOP_SECONDS)
    message = f"Restarted {sidecar.name}, which {why}."
    site.report(EventKind.RUNNER_REPLACED, sidecar, message, Level.WARNING)


def _finish(site: Site, container_id: str, claim: Claim) -> None:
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
        site.sleep(0 if intent is Intent.PARKED else signal.DELIVERY_SECONDS + 2)
        if container.status == "paused":
            return
        if signal.never_sent(site.engine, container):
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
