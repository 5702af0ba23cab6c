"""Replaces workers one at a time, behind an extra that keeps capacity up.

`restart`, `deploy` and self-healing are all rollouts, of different workers and designs.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from n8n_scaler.domain import formatting
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.fleet import launch
from n8n_scaler.fleet.drain import Terms, abandon_boot, discard, drain
from n8n_scaler.fleet.launch import BootFailed
from n8n_scaler.fleet.site import Cancelled, Claim, Closing, Site
from n8n_scaler.fleet.succession import succeed
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Role
from n8n_scaler.policy.bounds import serialises, spare_memory
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.copies import Design
from n8n_scaler.runtime.marks import Intent


def in_order(*pools: Sequence[Instance]) -> list[Instance]:
    """In each pool the extras come last, so that the cover can stay as one's successor."""
    return [i for pool in pools for i in sorted(pool, key=lambda i: i.container.temporary)]


def add_extra(site: Site, design: Design, claim: Claim) -> Container:
    claim.note, claim.booting = "booting", True
    try:
        return launch.start_extra(site, design, claim)
    except BootFailed as failure:
        abandon_boot(site, failure.container)
        discard(site, failure.container)
        raise
    finally:
        claim.arriving, claim.note, claim.booting = None, "", False


def remove_extra(site: Site, instance: Instance, terms: Terms, claim: Claim) -> None:
    drain(site, instance, Intent.DRAINING, terms, claim)
    discard(site, instance.container)


def take_over(site: Site, old: Container, design: Design, revert: bool = True) -> None:
    """Succeeds a drained worker, unless its owner has meanwhile stopped or replaced it."""
    watcher = site.observer.watcher
    while watcher.changing():
        site.sleep(0.2)
    stack = site.refresh()
    current = stack.container(old.id)
    if current is None:
        raise ScalerError(f"Someone removed {old.name} while it drained.")
    if not stack.successor(old) and (current.running or watcher.asked_to_stop(current)):
        site.unmark(old.id)
        raise ScalerError(f"Someone stopped or restarted {old.name}, so it is left as it is.")
    succeed(site, current, design, revert)


@dataclass
class Rollout:
    site: Site
    # Container ids, in order.
    targets: Sequence[str]
    terms: Terms
    # By service. Without one, a worker is copied as it is.
    designs: Mapping[str, Design] = field(default_factory=dict)
    # Leave the last cover to the policy, which keeps it if there is work for it.
    keep_cover: bool = False
    replaced: int = 0
    step: str = ""
    claim: Claim | None = None
    _cover: tuple[Container, Claim, Role] | None = None
    _claims: ExitStack = field(default_factory=ExitStack)

    @property
    def progress(self) -> str:
        return f"{self.step}: {self.claim.note}" if self.claim and self.claim.note else self.step

    def run(self) -> None:
        with self._claims:
            try:
                for position, container_id in enumerate(self.targets, 1):
                    self._replace(container_id, f"{position} of {len(self.targets)}")
            except Closing:
                self._cover = None
                raise
            finally:
                if not self.keep_cover:
                    self._drop_cover()

    def _replace(self, container_id: str, place: str) -> None:
        site = self.site
        while site.claim_on(container_id) or self._in_transit(container_id):
            self._check_cancel()
            site.sleep(0.2)
        self._check_cancel()
        instance = site.stack.instance(container_id)
        if instance is None or (instance.container.temporary and not instance.container.running):
            return
        old = instance.container
        self.step = f"{old.name} ({place})"
        with site.holding(Claim("waiting for its cover to boot", old.id, returning=True)) as claim:
            self.claim = claim
            design = self._design(instance)
            if old.running:
                self._ensure_cover(design, instance)
                claim.note = "looking for a safe moment"
            if old.temporary:
                self._replace_extra(instance, design, claim)
            else:
                if old.running:
                    drain(site, instance, Intent.REPLACING, self.terms, claim)
                claim.note = "its successor is booting"
                take_over(site, old, design, revert=old.running)
        self.replaced += 1

    def _in_transit(self, container_id: str) -> bool:
        workers = self.site.snapshot.workers if self.site.snapshot else ()
        passing = (WorkerState.STARTING, WorkerState.DRAINING)
        return any(worker.id == container_id and worker.state in passing for worker in workers)

    def _check_cancel(self) -> None:
        if self.terms.cancel.is_set():
            raise Cancelled("Stopped on request. No job was harmed.")

    def _design(self, instance: Instance) -> Design:
        stack, old = self.site.stack, instance.container
        if design := self.designs.get(old.service):
            return replace(design, files_from=old)
        return launch.design_of(stack, stack.model_for(instance))

    def _replace_extra(self, instance: Instance, design: Design, claim: Claim) -> None:
        """The cover simply stays, as the extra's successor."""
        cover, self._cover = self._cover, None
        if cover:
            cover[1].cover, cover[1].container_id, claim.returning = False, None, False
            claim.cover = True
        remove_extra(self.site, instance, self.terms, claim)
        if not cover:
            design = replace(design, files_from=self.site.stack.model_for(instance).container)
            with self.site.holding(Claim("booting")) as booting:
                add_extra(self.site, design, booting)

    def _ensure_cover(self, design: Design, instance: Instance) -> None:
        site = self.site
        if self._cover:
            cover = site.stack.container(self._cover[0].id)
            if cover and cover.running and self._cover[2] is instance.role:
                return
            self._drop_cover()
        if why := self._no_room(instance):
            name = instance.container.name
            site.emit(
                Event(EventKind.NOTICE, f"Draining {name} before its successor starts: {why}.")
            )
            return
        claim = self._claims.enter_context(site.holding(Claim("booting", cover=True)))
        self._cover = (add_extra(site, design, claim), claim, instance.role)
        claim.note = "covers a replacement"
        self._check_cancel()

    def _no_room(self, instance: Instance) -> str | None:
        snapshot, settings = self.site.snapshot, self.site.settings
        if snapshot is None or snapshot.host is None:
            return None
        if instance.role is Role.WORKER and serialises(snapshot.workers, settings):
            return "a second worker would run jobs out of order"
        spare = spare_memory(snapshot, snapshot.host, settings)
        if spare < (needed := snapshot.cost.memory_bytes):
            amounts = f"{formatting.size(max(0, spare))} of {formatting.size(needed)}"
            return f"memory has no room for another ({amounts})"
        free = self.site.observer.database.free_connections()
        if free is not None and free < instance.pool_size:
            return "Postgres has no connections for another"
        return None

    def _drop_cover(self) -> None:
        cover, self._cover = self._cover, None
        instance = cover and self.site.stack.instance(cover[0].id)
        if cover and instance and instance.container.running:
            self.step, self.claim = f"{instance.container.name} (the cover)", cover[1]
            terms = Terms(self.site.settings.drain.patience, self.terms.force)
            try:
                remove_extra(self.site, instance, terms, cover[1])
            except ScalerError as error:
                self.site.emit(Event(EventKind.NOTICE, f"The cover stays as an extra. {error}"))
