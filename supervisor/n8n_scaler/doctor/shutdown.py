"""Whether a worker that is told to stop gets to finish its executions."""

from dataclasses import replace

from n8n_scaler.doctor.facts import Facts
from n8n_scaler.doctor.finding import (
    Finding,
    Findings,
    Severity,
    in_service,
    listed,
    remove_variable,
    set_variable,
    setting,
    urgency,
)
from n8n_scaler.domain.formatting import span
from n8n_scaler.n8n.instance import (
    DEFAULT_SHUTDOWN_TIMEOUT,
    OLD_SHUTDOWN_TIMEOUT,
    SHUTDOWN_TIMEOUT,
    Instance,
)
from n8n_scaler.n8n.shutdown_timers import FORCED_EXIT_DELAY, grace_period
from n8n_scaler.n8n.sizing import GRACE_MARGIN, advisable_timers
from n8n_scaler.policy.timers import timeout_needed

WHEN = "whenever `docker compose up -d`, `stop` or `down` stops it"


def timers(facts: Facts) -> Findings:
    """The same lines mend all that can be wrong with them, so only the worst is reported."""
    for worker in facts.workers:
        checks = (_old_variable, _longest_execution, _grace_period)
        found = [finding for check in checks if (finding := check(worker, facts))]
        if len(found) > 1:
            yield replace(min(found, key=urgency), fix=_both_timers(worker, facts))
        else:
            yield from found


def _both_timers(worker: Instance, facts: Facts) -> str:
    timeout, grace = advisable_timers(worker, facts.database.longest_execution)
    # What the old variable overrides is what its owner meant.
    timeout = max(timeout, int(worker.number(SHUTDOWN_TIMEOUT, 0)))
    grace = max(grace, timeout + GRACE_MARGIN)
    lines = [f"stop_grace_period: {grace}s", "environment:", setting(SHUTDOWN_TIMEOUT, timeout)]
    if worker.env.get(OLD_SHUTDOWN_TIMEOUT):
        lines.append(f"  # and remove {OLD_SHUTDOWN_TIMEOUT}")
    return in_service(worker.container.service, *lines)


def _grace_period(worker: Instance, facts: Facts) -> Finding | None:
    grace, timeout = grace_period(worker), worker.shutdown_timeout
    if grace > timeout + FORCED_EXIT_DELAY:
        return None
    unset = " is unset, so it" if worker.container.stop_grace_period is None else ""
    # Someone who raised n8n's timeout has long executions, and believes them safe.
    defeated = timeout > DEFAULT_SHUTDOWN_TIMEOUT and grace < timeout
    return Finding(
        "grace_period_short",
        Severity.ERROR if defeated else Severity.WARNING,
        f"The stop_grace_period of {worker.container.service}{unset} is {span(grace)}, but "
        f"n8n may take {span(timeout)} and {FORCED_EXIT_DELAY} s more to shut down. Docker "
        f"kills it first {WHEN}; executions still running fail and are not run again.",
        _both_timers(worker, facts),
    )


def _longest_execution(worker: Instance, facts: Facts) -> Finding | None:
    longest = facts.database.longest_execution
    grace, timeout = grace_period(worker), worker.shutdown_timeout
    if longest is None or (grace > longest and timeout >= timeout_needed(longest)):
        return None
    cut_off = min(grace, timeout) <= longest
    cost = "Such an execution is lost" if cut_off else "With so little to spare it may be lost"
    variable = OLD_SHUTDOWN_TIMEOUT if worker.env.get(OLD_SHUTDOWN_TIMEOUT) else SHUTDOWN_TIMEOUT
    return Finding(
        "execution_outlasts_shutdown",
        Severity.ERROR if cut_off else Severity.WARNING,
        f"The longest recent execution took {span(longest)}, and {worker.container.service} "
        f"gets {span(min(grace, timeout))} to finish ({variable} {timeout:g} s, "
        f"stop_grace_period {grace:g} s). {cost} {WHEN}.",
        _both_timers(worker, facts),
    )


def _old_variable(worker: Instance, _facts: Facts) -> Finding | None:
    if not worker.env.get(OLD_SHUTDOWN_TIMEOUT):
        return None
    service, timeout = worker.container.service, worker.shutdown_timeout
    meant = worker.number(SHUTDOWN_TIMEOUT, timeout)
    fix = remove_variable([service], OLD_SHUTDOWN_TIMEOUT)
    if meant <= timeout:
        fix += "\n" + set_variable(service, SHUTDOWN_TIMEOUT, int(timeout))
    return Finding(
        "worker_timeout_overrides",
        Severity.ERROR if meant > timeout else Severity.WARNING,
        f"{service} sets the deprecated {OLD_SHUTDOWN_TIMEOUT}, which overrides "
        f"{SHUTDOWN_TIMEOUT}: whatever that says, n8n cuts off executions {span(timeout)} "
        "after it is told to stop.",
        fix,
    )


def stop_order(facts: Facts) -> Findings:
    stores = [server.service for server in facts.stores if server.project == facts.stack.project]
    for service, known in sorted(facts.depends_on.items()):
        if missing := [store for store in stores if store not in known]:
            yield Finding(
                "depends_on_missing",
                Severity.WARNING,
                f"{service} does not depend on {listed(missing)}, so `docker compose stop` and "
                "`down` stop them together. Executions that are still finishing are then lost.",
                in_service(service, f"depends_on: [{', '.join(missing)}]")
                + ("\nKeep the services that it already lists." if known else ""),
            )


def wrapper_keeps_signals(facts: Facts) -> Findings:
    for service in sorted(facts.deaf_services):
        yield Finding(
            "signal_not_passed",
            Severity.WARNING,
            f"In {service}, n8n runs under a shell that does not pass signals on. It gets no "
            f"warning and is killed with its executions {WHEN}. The scaler's own drains signal "
            "n8n directly.",
            f"In the script or command of {service}, start n8n with exec:\n  exec n8n worker",
        )
