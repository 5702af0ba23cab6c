"""The steps that create, replace and remove containers. Each is safe to cut short and repeat.

A replacement takes its predecessor's name. The predecessor stays, stopped and renamed, until the
new container is ready, so that a failure can be undone.
"""

from contextlib import suppress

from n8n_scaler.controller import sidecar_repairs
from n8n_scaler.controller.members import Member
from n8n_scaler.controller.sidecar_repairs import sidecars_of
from n8n_scaler.controller.specs import WorkerSpec
from n8n_scaler.controller.step import Context
from n8n_scaler.domain.events import EventKind, Level
from n8n_scaler.domain.formatting import span
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n import copies
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.readiness import says_it_is_ready
from n8n_scaler.n8n.serving import is_serving
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.errors import RuntimeRefused
from n8n_scaler.runtime.interface import Copy
from n8n_scaler.runtime.marks import Intent

PROBE_EVERY = 1.0


def start_extra(context: Context, spec: WorkerSpec, copy: Copy, recount: bool) -> None:
    """`recount` says that it was decided on with no fresh count of Postgres's connections."""
    if recount:
        free = context.result.free_connections = context.database.free_connections()
        if free is not None and free < spec.instance.pool_size:
            return
    if new := _launch(context, spec, copy):
        context.report(EventKind.WORKER_STARTED, new, f"Started {new.name}.")


def replace(context: Context, member: Member, spec: WorkerSpec) -> None:
    old = member.container
    context.runtime.mark(old, Intent.REPLACING)
    # They would serve the new worker for a moment, and then be stopped in the middle of a task.
    for sidecar in context.watcher.view.stack.own_sidecars(old):
        context.stop(sidecar)
    if new := _launch(context, spec, copies.replacement(spec.instance, old)):
        context.report(EventKind.WORKER_STARTED, new, f"Started a fresh {new.name}.")
    else:
        _bring_back(context, member.instance, old)


def _launch(context: Context, spec: WorkerSpec, copy: Copy) -> Container | None:
    runtime, source, new = context.runtime, spec.instance, None
    try:
        if why_not := runtime.why_not_copyable(source.container):
            raise RuntimeRefused(why_not)
        new = runtime.create(source.container, copy)
        copies.carry_files(runtime, source, spec.files_from, new)
        start(context, source, new)
        sidecar_repairs.mend(context, new.id)
    except RuntimeRefused as error:
        if new and (new := runtime.inspect(new.id)):
            if new.started_at and not new.running:
                return new  # The next step reports its exit better.
            # It is seconds from its first job, which would fail without a runner.
            _kill_and_discard(context, new)
        context.fail(copy.name, f"{copy.name} could not be started. {error}")
        return None
    return new


def start(context: Context, like: Instance, container: Container) -> None:
    context.runtime.start(container)
    with suppress(RuntimeRefused):  # it has exited already
        copies.sweep_crash_marker(context.runtime, container, like.folder)


def check_ready(context: Context, instance: Instance) -> None:
    context.result.ready = is_serving(context.runtime, instance)
    context.result.retry_after = 0.0 if context.result.ready else PROBE_EVERY


def abort_boot(context: Context, instance: Instance, waited: float) -> None:
    container = instance.container
    if _may_be_serving(context, instance):
        context.result.ready = True
        return
    message = f"{container.name} was not ready after {span(waited)}."
    if container.restart_count:
        message = f"{container.name} exited while booting."
    context.report(EventKind.BOOT_FAILED, container, message, Level.ERROR, instance)
    if instance.role is Role.MAIN:
        context.result.ready = True  # It is left to its owner, since nothing can take its place.
    else:
        context.runtime.mark(container, Intent.DRAINING)
        context.stop(container, 0)


def _may_be_serving(context: Context, instance: Instance) -> bool:
    """A daemon that has just started has not seen it become ready."""
    if instance.role is not Role.WORKER:
        return is_serving(context.runtime, instance)
    connections = context.queue.connections()
    certain = connections is not None and context.queue.sees_addresses(connections)
    return not certain and says_it_is_ready(
        context.runtime, instance.container, context.clock.time()
    )


def commit(context: Context, member: Member) -> None:
    stack = context.watcher.refresh()
    for sidecar in sidecars_of(stack, member.container):
        if new := stack.replacement_of(sidecar):
            context.remove(sidecar if new.started_at else new)
    assert member.predecessor
    context.watcher.expect(member.predecessor)
    context.runtime.remove(member.predecessor)


def revert(context: Context, member: Member) -> None:
    assert member.predecessor
    _kill_and_discard(context, member.container)
    _bring_back(context, member.instance, member.predecessor)


def _kill_and_discard(context: Context, container: Container) -> None:
    """For one that never became ready. The mark keeps its restart policy from bringing it back."""
    context.runtime.mark(container, Intent.DRAINING)
    context.stop(container, 0)
    discard(context, container)


def _bring_back(context: Context, like: Instance, old: Container) -> None:
    # Started first: stopped and unmarked, it would look stopped by its owner.
    start(context, like, old)
    context.runtime.unmark(old)
    context.report(EventKind.WORKER_STARTED, old, f"Started {old.name} again as it was.")
    sidecar_repairs.mend(context, old.id)


def discard(context: Context, container: Container) -> None:
    """Its runners go first, since they are found through it."""
    stack = context.watcher.refresh()
    for sidecar in stack.own_sidecars(container):
        spare = sidecar.temporary or stack.container(sidecar.replaces or "")
        if spare and sidecar.created_at >= container.created_at:
            context.remove(sidecar)
    # Not `context.remove`: if someone has started it since, this must be refused.
    context.watcher.expect(container)
    context.runtime.remove(container)


def park(context: Context, container: Container) -> None:
    for sidecar in context.watcher.view.stack.own_sidecars(container):
        context.stop(sidecar)
    context.runtime.mark(container, Intent.PARKED)


def unmark(context: Context, member: Member) -> None:
    container = member.container
    if member.superseded:
        context.runtime.mark(container, Intent.REPLACING)  # Its own name is taken.
        return
    context.runtime.unmark(container)
    if container.running:
        context.report(EventKind.REPAIRED, container, f"{container.name} is back in service.")
