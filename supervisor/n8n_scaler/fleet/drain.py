"""Taking a worker out of service: find a safe moment, signal it, and wait for its exit."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from docker.errors import APIError

from n8n_scaler.controller.fence import (
    LONGEST_SETTLING,
    HoldsJobs,
    NotNow,
    mark_and_signal,
    signal_fenced,
)
from n8n_scaler.domain import formatting
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import EventKind, Level
from n8n_scaler.fleet.lingering import Lingering
from n8n_scaler.fleet.site import Cancelled, Claim, Site
from n8n_scaler.n8n import shutdown_signal
from n8n_scaler.n8n.instance import SHUTDOWN_TIMEOUT, Instance
from n8n_scaler.n8n.process import Role
from n8n_scaler.n8n.queue import Job, QueueError
from n8n_scaler.policy.timers import timeout_needed
from n8n_scaler.runtime.container import DOCKER_STOP_TIMEOUT, Container
from n8n_scaler.runtime.docker.engine import ENGINE_ERRORS
from n8n_scaler.runtime.marks import Intent

# Assumed where nothing says how long jobs take.
UNKNOWN_JOB_SECONDS = 60.0
FORCE_PATIENCE = 10.0


@dataclass(frozen=True)
class Terms:
    """How far a drain may go."""

    # How long to look for a safe moment; 0 tries once.
    patience: float = 0.0
    force: bool = False
    cancel: threading.Event = field(default_factory=threading.Event)


def pause_after_attempt(seconds_taken: float) -> float:
    """A hold delays the whole queue, so those that fail may take a fifth of the time at most."""
    return min(15.0, max(0.1, 4 * seconds_taken))


def drain(site: Site, instance: Instance, intent: Intent, terms: Terms, claim: Claim) -> None:
    """Returns when the container has exited. Raises only if it was never signalled."""
    container = instance.container
    if instance.role is Role.WORKER:
        jobs = _signal_when_safe(site, instance, intent, terms, claim)
    else:
        jobs = []
        mark_and_signal(site, container, intent)
    bound = "" if site.observer.owners.knows(container) else "at most "
    held = f", which has {bound}{formatting.count(len(jobs), 'job')} to finish" if jobs else ""
    site.report(EventKind.DRAIN_STARTED, container, f"Signalled {container.name}{held}.")
    await_exit(site, instance, claim, terms.force, jobs)


def _signal_when_safe(
    site: Site, instance: Instance, intent: Intent, terms: Terms, claim: Claim
) -> list[Job]:
    worker, observer = instance.container, site.observer
    deadline = time.monotonic() + (FORCE_PATIENCE if terms.force else terms.patience)
    recorded = _longest_recorded(site, instance)
    # The tick may not yet have found out which jobs are this worker's.
    observer.owners.read_logs(site.engine, [worker], observer.jobs)
    while True:
        if terms.cancel.is_set():
            raise Cancelled(f"Stopped before {worker.name} was signalled.")
        current = site.stack.container(worker.id)
        if current is None or current.run_id != worker.run_id or not current.running:
            raise ScalerError(f"{worker.name} stopped or restarted before it could be drained.")
        longest = max(recorded, observer.workload.job_seconds.value)
        short = not terms.force and instance.shutdown_timeout < timeout_needed(longest)
        jobs = observer.owners.may_hold(worker, observer.jobs)
        began = time.monotonic()
        try:
            if observer.watcher.changing():
                raise NotNow("someone is stopping or recreating the stack's containers")
            if short and any(
                time.time() - (j.started_at or time.time()) > LONGEST_SETTLING for j in jobs
            ):
                raise HoldsJobs("it holds jobs")
            return signal_fenced(site, current, intent, must_be_idle=short)
        except NotNow as blocker:
            why = _too_short(instance, longest) if isinstance(blocker, HoldsJobs) else f"{blocker}."
        left = deadline - time.monotonic()
        if left <= 0 and terms.force:
            mark_and_signal(site, current, intent)
            return jobs
        if left <= 0:
            raise NotNow(f"{worker.name} cannot be drained safely now: {why}")
        claim.note = f"waiting up to {formatting.span(round(left))} more for a safe moment: {why}"
        site.sleep(min(left, pause_after_attempt(time.monotonic() - began)))


def _longest_recorded(site: Site, instance: Instance) -> float:
    if (
        instance.container.made_by_us
        and instance.shutdown_timeout > instance.as_written.shutdown_timeout
    ):
        return 0.0
    longest = site.observer.database.longest_execution()
    return UNKNOWN_JOB_SECONDS if longest is None else longest


def _too_short(instance: Instance, longest: float) -> str:
    needed = timeout_needed(longest)
    return (
        f"it is never without a job, and n8n would cut its jobs off after "
        f"{formatting.span(instance.shutdown_timeout)} while they can take {formatting.span(longest)}. Set "
        f"{SHUTDOWN_TIMEOUT}={needed} and stop_grace_period: {needed + 10}s on the service "
        f"{instance.container.service}, and apply them at a quiet time with `n8n-scaler deploy`."
    )


def grace_period(instance: Instance) -> float:
    """The least time that a signalled worker is given."""
    written = instance.container.stop_grace_period
    if written is None:
        return max(DOCKER_STOP_TIMEOUT, instance.as_written.shutdown_timeout)
    return written


def await_exit(
    site: Site, instance: Instance, claim: Claim, force: bool = False, jobs: Sequence[Job] = ()
) -> None:
    """Outlasts an engine that is away. Kills only when forced, or at the configured limit."""
    container, grace = instance.container, grace_period(instance)
    began, lingering = time.monotonic(), Lingering(site, instance)
    overdue = killed = False
    while (current := site.stack.container(container.id)) and current.running:
        if current.run_id != container.run_id:
            site.unmark(container.id)
            raise ScalerError(f"Someone restarted {container.name} while it drained.")
        took, limit = time.monotonic() - began, site.settings.drain.limit
        left = f"{formatting.span(round(abs(grace - took)))} {'past' if overdue else 'left of'}"
        claim.note = f"{_jobs_left(site, container)}, {left} its grace period"
        with suppress(*ENGINE_ERRORS):
            due = took >= grace and (force or (limit is not None and took >= limit))
            if took >= grace and not overdue and shutdown_signal.never_sent(site.engine, container):
                site.unmark(container.id)
                raise NotNow(f"The signal never reached {container.name}, so it stays in service.")
            if due and not killed:
                site.observer.watcher.expect(container)
                site.engine.kill(container.id)
                killed = True
            elif lingering.is_done():
                site.stop(container, 1)
        if took >= grace and not overdue and not killed:
            overdue = True
            message = (
                f"{container.name} is still draining after its grace period of "
                f"{formatting.span(grace)}, with {_jobs_left(site, container)}. It is left to finish."
            )
            site.report(EventKind.DRAIN_OVERDUE, container, message, Level.WARNING)
        site.sleep(0.1)
    _report_exit(site, current or container, jobs, killed, time.monotonic() - began)


def _jobs_left(site: Site, container: Container) -> str:
    workers = site.snapshot.workers if site.snapshot else ()
    jobs = next((worker.active_jobs for worker in workers if worker.id == container.id), None)
    return "finishing its work" if jobs is None else f"{formatting.count(jobs, 'job')} left"


def _report_exit(
    site: Site, container: Container, jobs: Sequence[Job], killed: bool, took: float
) -> None:
    cut: list[int] = []
    if jobs and container.exit_code != 0:
        with suppress(QueueError):
            queue = site.observer.queue
            left = site.observer.owners.strays(queue.read(time.time()).jobs, container)
            cut = queue.execution_ids([job for job in jobs if job.id in {j.id for j in left}])
    if killed or cut:
        how = "was killed" if killed else f"exited with status {container.exit_code}"
        lost = (
            f"cutting off executions {', '.join(map(str, sorted(cut)))}" if cut else "with no job"
        )
        message = f"{container.name} {how} after {formatting.span(took)}, {lost}."
        site.report(EventKind.FORCED_KILL, container, message, Level.ERROR)
    else:
        message = f"{container.name} finished draining after {formatting.span(took)}."
        site.report(EventKind.DRAIN_FINISHED, container, message)


def discard(site: Site, container: Container) -> None:
    """Removes an exited extra, its sidecars first: they are found through it."""
    for sidecar in site.refresh().own_sidecars(container):
        if sidecar.temporary:
            site.stop(sidecar)
            site.remove(sidecar)
    site.remove(container)
    site.refresh()


def park(site: Site, container_id: str) -> None:
    """Leaves an exited worker that Compose made stopped, to be woken when needed."""
    if container := site.refresh().container(container_id):
        for sidecar in site.stack.own_sidecars(container):
            site.stop(sidecar)
        site.mark(container, Intent.PARKED)
        site.set_restart_policy(container, *container.restart_policy)
        site.refresh()


def abandon_boot(site: Site, container: Container) -> None:
    """Stops a worker that never became ready. It is asked first, in case it just has."""
    with suppress(APIError):
        site.set_restart_policy(container, "no")
    instance = site.refresh().instance(container.id)
    if instance and instance.container.running and instance.role is Role.WORKER:
        state = site.observer.state
        jobs = site.observer.owners.may_hold(instance.container, site.observer.jobs)
        if instance.container in site.observer.readiness or not state or any(j.token for j in jobs):
            terms = Terms(patience=site.settings.drain.patience)
            drain(site, instance, Intent.DRAINING, terms, Claim(""))
    site.stop(container)
