"""Signals a worker while the queue is held.

n8n waits only for the jobs that it has registered, some database calls after taking them, so
a job taken around the signal is lost even on a clean exit.

    hold the queue -> pickups settle -> mark, signal -> its connection closes -> release
"""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from n8n_scaler.controller.fence_watchdog import guarded
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.fleet.site import Site
from n8n_scaler.n8n import shutdown_signal
from n8n_scaler.n8n.database import DatabaseAway, DatabaseUnknown
from n8n_scaler.n8n.queue import Job, Queue, QueueError
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.marks import Intent

LONGEST_HOLD, SHORTEST_HOLD = 10.0, 5.0
LONGEST_SETTLING = 3.0
# How old a job must be to count as registered: with the database to confirm it, and without.
SETTLED_AGE, SETTLED_AGE_UNCONFIRMED = 0.5, 2.0
# For the few calls between the database's record of a start and the job's registration.
REGISTRATION = 0.15
# For the worker to act on the signal, where Redis hides its clients.
UNSEEN_REACTION = 1.5
POLL = 0.02


class NotNow(ScalerError):
    """The worker has not been signalled, and nothing has changed."""


class HoldsJobs(NotNow):
    pass


def signal_fenced(site: Site, worker: Container, intent: Intent, must_be_idle: bool) -> list[Job]:
    """Returns the jobs that the worker may be finishing."""
    queue, token = site.observer.queue, f"{site.owner}{uuid.uuid4().hex}"
    try:
        with site.fence_lock:
            site.sleep(0)
            _hold_length(site)
            with guarded(queue, token, LONGEST_HOLD):
                if not queue.hold(token, _hold_length(site)):
                    raise NotNow("the queue is paused, or held by another scaler")
                jobs = _settle(site, queue, worker, must_be_idle)
                watched = _connections_of(queue, worker)
                needed = shutdown_signal.DELIVERY_SECONDS + 2
                mark_and_signal(site, worker, intent, lambda: queue.hold_left(token) >= needed)
                with suppress(QueueError):
                    _await_deafness(queue, token, watched)
                return jobs
    except QueueError as error:
        raise NotNow(str(error).rstrip(".")) from None


def _hold_length(site: Site) -> float:
    observer = site.observer
    observer.list_connections()
    # An announcement is up to two whole seconds older than it says.
    clear = min([observer.seconds_clear(), *(peer.seconds_clear - 2 for peer in observer.peers)])
    # The guardian needs a moment after the flag has run out.
    seconds = min(LONGEST_HOLD, clear - 1)
    if seconds < SHORTEST_HOLD:
        raise NotNow("the main's queue recovery may be about to run, and would discard held jobs")
    return seconds


def _settle(site: Site, queue: Queue, worker: Container, must_be_idle: bool) -> list[Job]:
    began = time.monotonic()
    needed_age, confirm = SETTLED_AGE, True
    while time.monotonic() - began < LONGEST_SETTLING:
        jobs = site.observer.owners.may_hold(worker, queue.read(time.time()).jobs)
        if not jobs:
            return jobs
        youngest = min(time.time() - (job.started_at or time.time()) for job in jobs)
        if not must_be_idle and max(youngest, time.monotonic() - began) >= needed_age:
            if not confirm:
                return jobs
            try:
                if site.observer.database.has_begun(queue.execution_ids(jobs)):
                    time.sleep(REGISTRATION)
                    return jobs
            except DatabaseAway:
                raise NotNow(
                    "Postgres does not answer, so jobs may be stuck at their start"
                ) from None
            except DatabaseUnknown:
                needed_age, confirm = SETTLED_AGE_UNCONFIRMED, False
        time.sleep(POLL)
    if must_be_idle:
        raise HoldsJobs("it holds jobs")
    raise NotNow("jobs that it has just taken are slow to start")


def _connections_of(queue: Queue, worker: Container) -> set[int] | None:
    """By id, since Bull reconnects at once under the same name. Behind NAT, everyone's."""
    connections = queue.connections()
    if connections is None:
        return None
    takers = [connection for connection in connections if connection.takes_jobs]
    own = {c.id for c in takers if c.address in worker.addresses}
    direct = queue.sees_addresses(connections) and worker.addresses
    return own if own or direct else {connection.id for connection in takers}


def mark_and_signal(
    site: Site, container: Container, intent: Intent, in_time: Callable[[], bool] = lambda: True
) -> None:
    """If Docker hangs in between, the mark stays, and upkeep finds out what happened."""
    try:
        site.mark(container, intent)
        if not in_time():
            raise shutdown_signal.NotSent("Docker was too slow")
        shutdown_signal.send(site.engine, container)
    except (shutdown_signal.NotSent, QueueError) as error:
        site.unmark(container.id)
        raise NotNow(str(error).rstrip(".")) from None


def _await_deafness(queue: Queue, token: str, watched: set[int] | None) -> None:
    if watched is None:
        time.sleep(UNSEEN_REACTION)
        return
    while watched and queue.hold_left(token) > 0.2:
        if watched - {connection.id for connection in queue.connections() or ()}:
            return
        time.sleep(POLL)
