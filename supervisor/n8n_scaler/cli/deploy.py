"""`deploy`: show the plan, then the main, the webhook processors and the workers, in turn."""

import sys
import time
from contextlib import suppress

from docker.errors import APIError

from n8n_scaler.cli.options import Options
from n8n_scaler.cli.rollout import reaching_daemon, roll_out, say
from n8n_scaler.config.schema import Settings
from n8n_scaler.control import client
from n8n_scaler.control.client import Message
from n8n_scaler.controller import deploy_plan
from n8n_scaler.controller.deploy_plan import Change
from n8n_scaler.domain import formatting
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.fleet.launch import log_tail
from n8n_scaler.fleet.rollout import in_order
from n8n_scaler.n8n.discovery import ProjectReader, find_project
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.serving import is_serving
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.docker.compose import ComposeFiles
from n8n_scaler.runtime.docker.engine import connect
from n8n_scaler.runtime.docker.files import sweep_crash_marker

# A migration of a large database takes this long.
MAIN_BOOT_TIMEOUT = 1800.0


def run(options: Options, yes: bool, force: bool) -> int:
    settings = options.settings()
    reader = find_project(connect(), settings)
    stack = reader.read()
    files = ComposeFiles(reader.engine, stack)
    if failure := files.pull(sorted({c.service for c in deploy_plan.deployable(stack, files)})):
        say(f"Could not pull, so the images already here are used. {failure}")
    changes = deploy_plan.changes(reader.engine, stack, files)
    shared = {s.container.id for s in stack.sidecars if len(s.worker_ids) > 1}
    of_mains = [c for c in deploy_plan.runners_of_mains(stack) if c.id in changes]
    mains = [main for main in stack.mains if main.container.id in changes]
    targets = _targets(stack, changes)
    if not (mains or of_mains or targets):
        print("Nothing to deploy: the n8n services match the Compose file.")
        return 0

    _show(stack, changes, mains)
    if shared & changes.keys():
        say("Runners that several workers share stay as they are; each worker gets a new one.")
    if (mains or of_mains) and not yes and not _confirmed():
        raise ScalerError("Nothing was changed. To restart the main, answer yes or pass --yes.")
    designs = _designs(stack, files, targets)
    with reaching_daemon(settings) as name:
        if client.ask(name, "status")["daemon"]["rollout"] is not None:
            raise ScalerError("A restart or deploy is already under way; see `n8n-scaler status`.")
        for main in mains:
            _replace_main(reader, files, main, settings)
        for runner in of_mains:
            files.recreate(runner.service)
        if not targets:
            return 0
        return roll_out(
            name, force=force, targets=[t.container.id for t in targets], designs=designs
        )


def _targets(stack: Stack, changes: dict[str, Change]) -> list[Instance]:
    def changed(instance: Instance) -> bool:
        own = stack.model_for(instance).container
        unit = (own, *stack.sidecar_models(own))
        services = {change.container.service for change in changes.values()}
        return own.id in changes or any(
            c.id in changes or (c.temporary and c.service in services) for c in unit[1:]
        )

    return list(filter(changed, in_order(stack.webhooks, stack.workers)))


def _show(stack: Stack, changes: dict[str, Change], mains: list[Instance]) -> None:
    order = [i.container.id for i in (*stack.mains, *stack.webhooks, *stack.workers)]
    ordered = sorted(changes, key=lambda id_: order.index(id_) if id_ in order else len(order))
    print("Plan, in this order:")
    for line in dict.fromkeys(changes[id_].describe() for id_ in ordered):
        print(f"  {line}")
    if len(mains) == len(stack.mains) == 1:
        print("Restarting the only main means a short outage, and can miss a schedule trigger.")
    if any(changes[main.container.id].new_image for main in mains):
        print("A new version migrates the database, which cannot be undone: back it up first.")
    sys.stdout.flush()


def _confirmed() -> bool:
    print("Restart the main? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _designs(stack: Stack, files: ComposeFiles, targets: list[Instance]) -> dict[str, Message]:
    models = {own.container.service: own for own in map(stack.model_for, targets)}
    sidecars = {
        service: [c for c in stack.sidecar_models(model.container) if files.defines(c.service)]
        for service, model in models.items()
    }
    olds = [model.container for model in models.values()]
    olds += [container for unit in sidecars.values() for container in unit]
    made = files.definitions(olds) if olds else {}
    return {
        service: {
            "like": model.container.id,
            "container": made[service].raw,
            "sidecars": [made[container.service].raw for container in sidecars[service]],
        }
        for service, model in models.items()
    }


def _replace_main(
    reader: ProjectReader, files: ComposeFiles, old: Instance, settings: Settings
) -> None:
    engine, service = reader.engine, old.container.service
    # Compose would kill it after Docker's 10 s, while n8n still waits for manual runs.
    patience = int(max(old.shutdown_timeout + 5, old.container.stop_grace_period or 0))
    say(f"Stopping {old.container.name}, which may take {formatting.span(patience)}.")
    try:
        engine.stop(old.container.id, timeout=patience)
    finally:
        files.recreate(service)
    began, swept = time.monotonic(), False
    while True:
        found = (i for i in reader.read().instances if i.container.service == service)
        main = next(found, None)
        took = time.monotonic() - began
        if main and not swept:
            swept = True
            with suppress(APIError):
                sweep_crash_marker(engine, main.container, main.folder)
        if main and is_serving(engine, main.container, main):
            say(f"{main.container.name} is ready after {formatting.span(took)}.")
            return
        failed = main and (not main.container.running or main.container.raw["RestartCount"])
        if failed or took > (MAIN_BOOT_TIMEOUT if main else settings.workers.boot_timeout):
            log = log_tail(engine, main, main.container) if main else ""
            raise ScalerError(
                f"The new main did not come up.{log}\nThe workers are untouched. Correct the "
                "Compose file and deploy again."
            )
        time.sleep(1)
