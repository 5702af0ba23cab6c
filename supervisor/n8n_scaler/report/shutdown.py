"""Whether the workers' shutdown timers suit the longest execution."""

from collections.abc import Sequence

from n8n_scaler.domain.formatting import span
from n8n_scaler.history.sample import Sample
from n8n_scaler.n8n.instance import OLD_SHUTDOWN_TIMEOUT, SHUTDOWN_TIMEOUT, Instance
from n8n_scaler.n8n.shutdown_timers import FORCED_EXIT_DELAY, grace_period
from n8n_scaler.n8n.sizing import GRACE_MARGIN, advisable_timers
from n8n_scaler.policy.timers import MARGIN, timeout_needed
from n8n_scaler.report.verdict import Verdict, VerdictCode


def shutdown(total: Sample, workers: Sequence[Instance]) -> Verdict:
    """`workers` are those that Compose made, and none where Docker cannot be asked."""
    if not sum(total.runs):
        return Verdict(VerdictCode.TOO_LITTLE_DATA, "Too little data: no execution has finished.")
    needed = timeout_needed(total.longest_run)
    fact = f"The longest execution took {span(total.longest_run)}."
    aim = "So that `docker compose stop` does not cut off one as long"
    if not workers:
        # Nothing to paste, since it might replace longer timers.
        return Verdict(
            VerdictCode.TIMEOUT,
            f"{fact} {aim}, {SHUTDOWN_TIMEOUT} must be at least {needed} s and stop_grace_period "
            f"at least {needed + GRACE_MARGIN} s. The stack's own values could not be read from "
            "Docker. Keep them if they are longer.",
            value=needed,
        )
    grace = MARGIN * total.longest_run + FORCED_EXIT_DELAY
    short = [w for w in workers if w.shutdown_timeout < needed or grace_period(w) < grace]
    if not short:
        least = min(min(worker.shutdown_timeout, grace_period(worker)) for worker in workers)
        message = f"{fact} The workers get {least:g} s to finish, which is enough for that."
        return Verdict(VerdictCode.ENOUGH, message)
    timeouts, graces = zip(*(advisable_timers(w, total.longest_run) for w in short), strict=True)
    lines = [
        f"stop_grace_period: {max(graces)}s",
        "environment:",
        f"  {SHUTDOWN_TIMEOUT}: {max(timeouts)}",
    ]
    if any(worker.env.get(OLD_SHUTDOWN_TIMEOUT) for worker in short):
        lines.append(f"  # and remove {OLD_SHUTDOWN_TIMEOUT}")
    services = " and ".join(sorted({worker.container.service for worker in short}))
    message = f"{fact} {aim}, set this for {services} in the Compose file:"
    return Verdict(VerdictCode.TIMEOUT, message, "\n".join(lines), max(timeouts))
