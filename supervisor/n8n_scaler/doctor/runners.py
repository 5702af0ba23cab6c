"""Whether each worker has a task runner for its Code nodes."""

import re
from collections.abc import Iterator

from n8n_scaler.doctor.facts import LAUNCHER_CONFIG, Facts, one_per_service
from n8n_scaler.doctor.finding import (
    Finding,
    Findings,
    Severity,
    in_service,
    listed,
    quoted,
    set_variable,
    setting,
)
from n8n_scaler.n8n.endpoints import LOOPBACK
from n8n_scaler.n8n.images import version_of
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.sidecars import BROKER_URI, broker_host
from n8n_scaler.runtime.container import Container

RUNNER_CONCURRENCY = "N8N_RUNNERS_MAX_CONCURRENCY"
DEFAULT_RUNNER_CONCURRENCY = 10
LISTEN_ADDRESS = "N8N_RUNNERS_BROKER_LISTEN_ADDRESS"
TOKEN = "N8N_RUNNERS_AUTH_TOKEN"
TASK_TIMEOUT, ENABLED = "N8N_RUNNERS_TASK_TIMEOUT", "N8N_RUNNERS_ENABLED"
LAUNCHER_TASK_TIMEOUT, N8N_TASK_TIMEOUT = 60, 300
ALLOWED_MODULES = ("NODE_FUNCTION_ALLOW_BUILTIN", "NODE_FUNCTION_ALLOW_EXTERNAL")
COST = "Every Code node there waits 60 s and fails."


def _pairs(facts: Facts) -> Iterator[tuple[Instance, Container]]:
    for worker in facts.workers:
        if worker.external_runners:
            yield from ((worker, runner) for runner in facts.stack.sidecar_models(worker.container))


def missing(facts: Facts) -> Findings:
    stack = facts.stack
    lacking = [
        worker
        for worker in stack.workers
        if worker.external_runners
        and worker.container.running
        and not any(runner.running for runner in stack.sidecar_models(worker.container))
    ]
    # A runner at a main that takes none was meant for a worker.
    unused = [main.container for main in facts.mains if not main.external_runners]
    misplaced = [runner for main in unused for runner in stack.own_sidecars(main)]
    spare = {runner.service: runner for runner in (*facts.stray_runners, *misplaced)}
    for worker in one_per_service(lacking):
        service = worker.container.service
        if stopped := stack.sidecar_models(worker.container):
            fix = f"docker compose up -d {stopped[0].service}"
        elif spare:
            # A runner is often named after its worker.
            runner = spare.pop(min(spare, key=lambda name: not name.startswith(service)))
            yield _cannot_connect(worker, runner)
            continue
        else:
            fix = (
                f"Add a service:\n  {service}-runner:\n"
                f"    image: n8nio/runners:{worker.version or 'latest'}\n    environment:\n"
                f"      {BROKER_URI}: http://{service}:{worker.broker_port}\n"
                f"      {TOKEN}: ${{{TOKEN}}}"
            )
        message = f"{service} expects an external task runner, and none is running for it. {COST}"
        yield Finding("runner_missing", Severity.ERROR, message, fix)


def _cannot_connect(worker: Instance, runner: Container) -> Finding:
    service, address = worker.container.service, worker.text(LISTEN_ADDRESS, "127.0.0.1")
    beside = runner.shares_network_of(worker.container)
    uri = f"http://{'127.0.0.1' if beside else service}:{worker.broker_port}"
    fix = [set_variable(runner.service, BROKER_URI, uri)]
    apart = not (beside or runner.networks.keys() & worker.container.networks.keys())
    if not beside:
        fix.append(set_variable(service, LISTEN_ADDRESS, "0.0.0.0"))
    if apart:
        fix.append(f"Put {runner.service} on a network of {service}.")
    calls = quoted(runner.env[BROKER_URI]) if runner.env.get(BROKER_URI) else "its own loopback"
    return Finding(
        "runner_cannot_connect",
        Severity.ERROR,
        f"{runner.service} cannot reach {service}. It calls {calls} ({BROKER_URI}), and {service} "
        f"listens on {quoted(address)} ({LISTEN_ADDRESS}), port {worker.broker_port}"
        f"{', on another network' if apart else ''}. {COST}",
        "\n".join(fix),
    )


def _reaches(worker: Instance, runner: Container) -> bool:
    """For a runner whose address or network is known to be that worker's."""
    uri = runner.env.get(BROKER_URI, "").strip()
    port = re.search(r":(\d+)(/|$)", uri)
    if uri and (int(port[1]) if port else 80) != worker.broker_port:
        return False
    on_loopback = runner.shares_network_of(worker.container) and broker_host(runner) in (
        "",
        *LOOPBACK,
    )
    return on_loopback or worker.text(LISTEN_ADDRESS, "127.0.0.1") not in LOOPBACK


def shared_address(facts: Facts) -> Findings:
    stack = facts.stack
    for sidecar in stack.sidecars:
        workers = [w for w in stack.workers if w.container.id in sidecar.owner_ids]
        if len(workers) < 2 or BROKER_URI not in sidecar.container.env:
            continue
        # Those that the scaler has given a runner of their own are served.
        exposed = [w for w in workers if not stack.own_sidecars(w.container)]
        if exposed and not sidecar.container.temporary:
            yield Finding(
                "runner_address_shared",
                Severity.ERROR,
                f"{len(workers)} workers answer at the one address that "
                f"{sidecar.container.service} connects to, and a runner serves whichever it "
                f"finds. Some worker is left without one. {COST}",
                in_service(workers[0].container.service, "deploy:", "  replicas: 1")
                + "\nThe scaler adds the others, each with its own runner. In its config:\n"
                + f"  [workers]\n  min = {len(workers)}",
            )


def connection(facts: Facts) -> Findings:
    for worker, runner in _pairs(facts):
        service = worker.container.service
        if not _reaches(worker, runner):
            yield _cannot_connect(worker, runner)
        if TOKEN in runner.env and runner.env[TOKEN] != worker.text(TOKEN):
            yield Finding(
                "runner_token_mismatch",
                Severity.ERROR,
                f"{service} and {runner.service} have different values of {TOKEN}, so the runner "
                f"is turned away. {COST}",
                in_service(
                    listed([service, runner.service]), "environment:", f"  {TOKEN}: ${{{TOKEN}}}"
                ),
            )


def version(facts: Facts) -> Findings:
    for worker, runner in _pairs(facts):
        own = version_of(runner)
        if own and worker.version and own != worker.version:
            yield Finding(
                "runner_version_mismatch",
                Severity.WARNING,
                f"{runner.service} is version {own}, but {worker.container.service} runs n8n "
                f"{worker.version}. n8n requires them to match; Code nodes may fail.",
                in_service(runner.service, f"image: n8nio/runners:{worker.version}"),
            )


def concurrency(facts: Facts) -> Findings:
    limits = [
        (worker, worker.container.service, int(worker.number(RUNNER_CONCURRENCY, 0)))
        for worker in facts.workers
        if worker.has_broker and not worker.external_runners
    ]
    for worker, runner in _pairs(facts):
        text = runner.env.get(RUNNER_CONCURRENCY, "").strip()
        limits.append((worker, runner.service, int(text) if text.isdecimal() else 0))
    for worker, service, configured in limits:
        if (limit := configured or DEFAULT_RUNNER_CONCURRENCY) < worker.concurrency:
            yield Finding(
                "runner_concurrency_low",
                Severity.WARNING,
                f"{worker.container.service} runs {worker.concurrency} jobs at once, but its task "
                f"runner has a concurrency of {limit}. Further Code nodes wait, and fail after "
                "60 s.",
                in_service(
                    service, "environment:", setting(RUNNER_CONCURRENCY, worker.concurrency)
                ),
            )


def task_timeout(facts: Facts) -> Findings:
    for worker, runner in _pairs(facts):
        if facts.runner_env[runner.service].get(TASK_TIMEOUT):
            continue
        meant = int(worker.number(TASK_TIMEOUT, 0))
        if not 0 < meant <= LAUNCHER_TASK_TIMEOUT:
            where = f"{worker.container.service} allows {meant} s" if meant else ""
            yield Finding(
                "runner_task_timeout",
                Severity.WARNING if meant else Severity.INFO,
                f"{runner.service} does not set {TASK_TIMEOUT}, so its launcher ends a Code node "
                f"after {LAUNCHER_TASK_TIMEOUT} s, although "
                + (where or f"n8n's own default is {N8N_TASK_TIMEOUT} s")
                + ".",
                set_variable(runner.service, TASK_TIMEOUT, meant or N8N_TASK_TIMEOUT),
            )


def modules(facts: Facts) -> Findings:
    def names(text: str) -> set[str]:
        return {name.strip() for name in text.split(",")} - {""}

    for worker, runner in _pairs(facts):
        for name in ALLOWED_MODULES:
            allowed = names(facts.runner_env[runner.service].get(name, ""))
            if "*" not in allowed and names(worker.text(name)) - allowed:
                yield Finding(
                    "runner_modules_blocked",
                    Severity.WARNING,
                    f"{name} of {worker.container.service} does not reach {runner.service}, where "
                    "Code nodes run. One that requires those modules fails.",
                    f"Mount your own {LAUNCHER_CONFIG} in {runner.service}, with this under the "
                    f'JavaScript runner\'s env-overrides:\n  "{name}": {quoted(worker.text(name))}',
                )


def no_broker(facts: Facts) -> Findings:
    for worker in facts.workers:
        if not worker.has_broker and worker.text("N8N_RUNNERS_MODE") == "external":
            service = worker.container.service
            yield Finding(
                "runner_disabled",
                Severity.WARNING,
                f"{service} runs n8n {worker.version}, which uses no task runner without "
                f"{ENABLED}. Code nodes run inside the worker, where they can reach the "
                "encryption key.",
                set_variable(service, ENABLED, "true"),
            )


def internal(facts: Facts) -> Findings:
    inside = (w for w in facts.workers if w.text("N8N_RUNNERS_MODE") != "external")
    if services := [worker.container.service for worker in inside]:
        yield Finding(
            "runner_internal",
            Severity.INFO,
            f"Code nodes run inside {listed(services)}, with no external task runner. n8n has "
            "deprecated that, as code there can reach the encryption key.",
            set_variable(listed(services), "N8N_RUNNERS_MODE", "external")
            + "\nAdd a service with the n8nio/runners image; the scaler copies it with the worker.",
        )
