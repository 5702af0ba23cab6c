"""Whether there is a main to accept work, and a worker to do it."""

from n8n_scaler.doctor.facts import Facts, has_crashed
from n8n_scaler.doctor.finding import Finding, Findings, Severity, listed
from n8n_scaler.domain.health import Health
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.container import Container, Status
from n8n_scaler.runtime.marks import Intent

NO_MAIN = "The editor is unreachable, and no schedule or polling trigger fires"


def _store_is_down(facts: Facts) -> bool:
    """That makes n8n crash, and has a finding of its own."""
    return not all(server.running for server in facts.stores)


def _how_it_ended(container: Container) -> str:
    if container.oom_killed:
        return "ran out of memory"
    if container.status is Status.RESTARTING or container.running:
        return (
            "has crashed, and is starting again"
            if container.restart_count == 1
            else "keeps crashing"
        )
    return f"exited with status {container.exit_code}" if has_crashed(container) else "is stopped"


def _start(services: list[str], crashed: bool) -> str:
    names = " ".join(dict.fromkeys(services))
    look = f"See why with `docker compose logs --tail 50 {names}`, and mend that. " * crashed
    return f"{look}Start it with `docker compose up -d {names}`."


def stack_stopped(facts: Facts) -> Findings:
    stack = facts.stack
    own = [server for server in facts.stores if server.project == stack.project]
    parts = [*own, *(instance.container for instance in stack.instances)]
    if (own or stack.mains) and not any(c.running or has_crashed(c) for c in parts):
        message = f"The stack {stack.project} is stopped, so nothing runs."
        yield Finding("stack_stopped", Severity.ERROR, message, "docker compose up -d")


def main(facts: Facts) -> Findings:
    mains = facts.stack.mains
    if not mains or any(map(facts.is_up, mains)):
        return
    down = max(mains, key=lambda each: (facts.is_failing(each), each.container.created_at))
    container, health = down.container, facts.main_health[down.container.id]
    if facts.is_failing(down) and _store_is_down(facts):
        return
    if health is Health.STARTING:
        message = f"{container.name} has just started, and does not answer yet."
        yield Finding("main_starting", Severity.INFO, message, "Run `n8n-scaler doctor` again.")
        return
    if container.status is Status.PAUSED:
        state, fix = "is paused", f"docker unpause {container.name}"
    elif health is Health.HUNG:
        state = "runs, but does not answer"
        fix = (
            f"See why with `docker compose logs --tail 50 {container.service}`. Unless it is "
            f"migrating the database, restart it with `docker compose restart {container.service}`."
        )
    else:
        state = _how_it_ended(container)
        fix = _start([container.service], crashed=facts.is_failing(down))
    message = f"The main, {container.name}, {state}. {NO_MAIN}."
    yield Finding("main_down", Severity.ERROR, message, fix + _failed_upgrade(facts, down))


def _failed_upgrade(facts: Facts, down: Instance) -> str:
    running = (worker for worker in facts.workers if worker.container.running)
    if not (worker := next((each for each in running if not each.same_version(down)), None)):
        return ""
    return (
        f"\nIt is on n8n {down.version}, and the workers are on {worker.version}. Leave them as "
        "they are until the main is up.\nIf an upgrade has failed, set every n8n service in the "
        f"Compose file back to n8n {worker.version}, and run `n8n-scaler deploy`. If the main then "
        "fails too, restore the database from before the upgrade."
    )


def workers(facts: Facts) -> Findings:
    containers = [worker.container for worker in facts.stack.workers]
    if any(container.status is Status.RUNNING for container in containers):
        return
    crashed = [container for container in containers if has_crashed(container)]
    if crashed and _store_is_down(facts):
        return
    if not crashed and any(c.mark and c.mark.intent is Intent.PARKED for c in containers):
        message = "The scaler has stopped every worker, and starts one when a job arrives."
        fix = "Jobs wait while its daemon is not running: `n8n-scaler status` shows whether it is."
        yield Finding("workers_parked", Severity.INFO, message, fix)
        return
    paused = [container for container in containers if container.status is Status.PAUSED]
    first = (crashed or paused or containers)[0]
    fix = _start([container.service for container in crashed or containers], bool(crashed))
    state = _how_it_ended(first)
    if first in paused:
        state, fix = "is paused", f"docker unpause {' '.join(c.name for c in paused)}"
    services = listed(container.service for container in containers)
    message = f"No worker is running in {services}: {first.name} {state}. Every job waits."
    yield Finding("workers_down", Severity.ERROR, message, fix)
