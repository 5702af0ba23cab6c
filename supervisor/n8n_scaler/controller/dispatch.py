"""Binds a step to the function that carries it out, and to what that needs to know."""

from collections.abc import Callable
from functools import partial

from n8n_scaler.controller import drain, exits, sidecar_repairs, starts
from n8n_scaler.controller.drain_watch import drain_options
from n8n_scaler.controller.members import Member
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.operation import Operation
from n8n_scaler.controller.step import Context
from n8n_scaler.domain.lifecycle import State, Step


def work_for(
    step: Step, observer: Observer, member: Member, operation: Operation, silent: frozenset[str]
) -> Callable[[Context], None]:
    """Takes its values now, since the loop goes on changing its own."""
    instance, container, run = member.instance, member.container, operation.run
    now, progress = observer.services.clock.monotonic(), run.drain
    options = drain_options(observer, member, operation)
    spec = observer.specs.for_copy_of(observer.stack, instance)
    marked_for, began = now - (run.marked_at or now), run.cordoned_at or run.marked_at
    boot_timeout = observer.boot_timeout(instance.role)
    ended = run.restarted_from or container.run_id
    report = partial(exits.report_failure, member=member, booting=run.booting, run=ended)
    if member.state is State.DRAINED:
        took = began and now - began
        report = partial(exits.report_drain, member=member, progress=progress, took=took)
    steps: dict[Step, Callable[[Context], None]] = {
        Step.CHECK_READY: lambda c: starts.check_ready(c, instance),
        Step.ABORT_BOOT: lambda c: starts.abort_boot(c, instance, boot_timeout),
        Step.MEND_RUNNERS: lambda c: sidecar_repairs.mend(c, container.id, silent),
        Step.SIGNAL: lambda c: drain.signal(c, instance, options, progress),
        Step.CHECK_EXIT: lambda c: exits.check_exit(c, instance, options, progress, marked_for),
        Step.UNMARK: lambda c: starts.unmark(c, member),
        Step.REPORT_EXIT: report,
        Step.DISCARD: lambda c: starts.discard(c, container),
        Step.PARK: lambda c: starts.park(c, container),
        Step.REPLACE: lambda c: starts.replace(c, member, spec),
        Step.COMMIT: lambda c: starts.commit(c, member),
        Step.REVERT: lambda c: starts.revert(c, member),
    }
    return steps[step]
