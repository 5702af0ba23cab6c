"""Hands the stack back as the user wrote it: parked workers running, no extras and no cache."""

from n8n_scaler.domain.lifecycle import StopCause
from n8n_scaler.fleet import launch
from n8n_scaler.fleet.drain import Terms
from n8n_scaler.fleet.manager import Fleet
from n8n_scaler.fleet.rollout import remove_extra, take_over
from n8n_scaler.fleet.site import Claim
from n8n_scaler.runtime.docker import compile_cache


def retire_all(fleet: Fleet) -> None:
    site = fleet.site
    _await_repairs(fleet)
    for worker in site.refresh().workers:
        container = worker.container
        if container.mark and not container.running:
            if site.observer.stop_cause(site.stack, container) is StopCause.PARKED:
                with site.holding(Claim("waking", container.id)):
                    take_over(site, container, launch.design_of(site.stack, worker))
            else:
                site.unmark(container.id)
    for instance in site.refresh().instances:
        if instance.container.temporary and instance.container.running:
            with site.holding(Claim("", instance.container.id)) as claim:
                remove_extra(site, instance, Terms(site.settings.drain.patience), claim)
    _await_repairs(fleet)
    compile_cache.remove_unused(site.engine, site.stack.project)


def _await_repairs(fleet: Fleet) -> None:
    fleet.site.sleep(0.5)
    while fleet.tasks.busy:
        fleet.site.sleep(0.2)
