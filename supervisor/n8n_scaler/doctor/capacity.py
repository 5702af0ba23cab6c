"""Whether the scaler can add workers here, and how many."""

from n8n_scaler.doctor.facts import Facts
from n8n_scaler.doctor.finding import Finding, Findings, Severity
from n8n_scaler.domain.formatting import count, size
from n8n_scaler.policy.bounds import default_max


def host(facts: Facts) -> Findings:
    fits, reserve = facts.capacity, facts.settings.limits.memory_reserve
    if fits.host is None:
        yield Finding(
            "host_remote",
            Severity.WARNING,
            "Docker runs on another host, whose CPU and memory cannot be read from here. The "
            "scaler adds and drains no worker without them.",
            "Run n8n-scaler on the server that runs the containers.",
        )
        return
    yield Finding(
        "host_capacity",
        Severity.INFO,
        f"This host has memory for {count(fits.by_memory, 'worker')} ({size(fits.memory)} after a "
        f"reserve of {size(reserve)}, at {size(fits.budget)} each until a peak is measured) and "
        f"CPU for {default_max(fits.host.cores)} ({count(fits.host.cores, 'core')}). The scaler's "
        f"bounds are {fits.least} to {fits.most}.",
        "",
    )


def bounds_fit(facts: Facts) -> Findings:
    fits, asked = facts.capacity, facts.settings.workers.max
    needed = asked or max(1, fits.least)
    if fits.host and needed > fits.by_memory:
        yield Finding(
            "host_memory_short",
            Severity.WARNING,
            f"{'workers.max allows' if asked else 'The stack has'} {count(needed, 'worker')}, but "
            f"memory holds {fits.by_memory} at {size(fits.budget)} each. The scaler adds none "
            "that does not fit, so jobs will wait.",
            f"Add {size(needed * fits.budget - fits.memory)} of memory. Or, if your workers stay "
            'smaller under load, say so in the scaler\'s config:\n  [workers]\n  memory = "600m"',
        )


def not_copyable(facts: Facts) -> Findings:
    for service, why in sorted(facts.not_copyable.items()):
        cause, _, fix = why.partition(". ")
        message = f"The scaler cannot copy {service}. {cause.rstrip('.')}."
        yield Finding("not_copyable", Severity.WARNING, message, fix)


def bystanders(facts: Facts) -> Findings:
    for worker in facts.stack.workers:
        service = worker.container.service
        for other in facts.stack.bystanders_of(worker.container):
            yield Finding(
                "network_shared",
                Severity.WARNING,
                f"{other.service} shares the network of {service} and is not a task runner, so "
                f"the scaler leaves it alone. Extra workers run without it, and {service} is never "
                "parked, restarted or deployed, which would cut it off.",
                f"Remove network_mode from the service {other.service}, and have the two reach "
                "each other by their service names.",
            )


def other_autoscaler(facts: Facts) -> Findings:
    for other in facts.autoscalers:
        yield Finding(
            "other_autoscaler",
            Severity.ERROR,
            f"{other.name} is another autoscaler, with access to Docker. It and n8n-scaler would "
            "undo each other's changes, and the workers that it stops lose their executions.",
            f"Keep only one. To keep n8n-scaler, delete the service {other.service or other.name} "
            f"from its Compose file, and run:\n  docker rm --force {other.name}",
        )
