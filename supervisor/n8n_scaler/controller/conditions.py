"""Gathers what, beside its state and its goal, decides a member's next step."""

from n8n_scaler.controller.members import Member
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.operation import Run
from n8n_scaler.controller.sidecar_watch import SidecarWatch
from n8n_scaler.domain.lifecycle import Conditions, State, Step
from n8n_scaler.domain.pool import Role


def conditions_of(
    observer: Observer, sidecars: SidecarWatch, member: Member, run: Run, may_leave: bool
) -> Conditions:
    container, role, clock = member.container, member.instance.role, observer.services.clock
    is_main, on_trial = role is Role.MAIN, member.predecessor is not None
    # What happens to a main is its owner's business, unless we are replacing it.
    ours = not is_main or run.booting or on_trial or container.mark is not None
    late = clock.time() - container.started_at > observer.boot_timeout(role)
    service = [m for m in observer.members[role] if m.container.service == container.service]
    # A runner that cannot be mended must not keep its worker from being drained.
    may_mend = on_trial or clock.monotonic() >= run.retry_at.get(Step.MEND_RUNNERS, 0)
    may_mend &= not member.superseded
    marked = container.mark is not None and (container.running or not member.parked)
    return Conditions(
        extra=container.temporary,
        marked=member.state is State.STOPPING if member.superseded else marked,
        on_trial=on_trial,
        irreversible=is_main,
        last_of_service=len(service) == 1 and member.state is not State.CREATED,
        unreported_exit=ours and _has_unreported_exit(observer, member, run),
        boot_failed=(late and (container.temporary or on_trial or is_main))
        or (on_trial and container.restart_count > 0 and not is_main),
        signal_missing=run.signal_missing,
        needs_probe=role is not Role.WORKER,
        runners_need_mending=ours and may_mend and sidecars.need_mending(member),
        may_leave=may_leave,
        may_start=not observer.watcher.changing(),
    )


def _has_unreported_exit(observer: Observer, member: Member, run: Run) -> bool:
    ended = not member.state.running
    if member.state is State.STOPPED:
        # It looks meant, but a container of ours that ends as it boots was not asked to.
        watcher = observer.watcher
        ended = run.booting and not (watcher.changing() or watcher.asked_to_stop(member.container))
    return (ended and not run.exit_reported) or run.restarted_from is not None
