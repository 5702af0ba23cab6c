"""Which process does what, and which files they share."""

from collections import defaultdict
from pathlib import PurePosixPath

from n8n_scaler.doctor.facts import ENCRYPTION_KEY, Facts
from n8n_scaler.doctor.finding import (
    Finding,
    Findings,
    Severity,
    in_service,
    listed,
    remove_variable,
    set_variable,
    setting,
)
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.instance import Instance

BINARY_MODE = "N8N_DEFAULT_BINARY_DATA_MODE"
SCHEDULER, PUBLICATION = "N8N_SCHEDULER_ENABLED", "N8N_USE_WORKFLOW_PUBLICATION_SERVICE"
NO_WEBHOOKS = "N8N_DISABLE_PRODUCTION_MAIN_PROCESS"
REINSTALL = "N8N_REINSTALL_MISSING_PACKAGES"
OFFLOAD = "OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS"


def folder_on_host(instance: Instance) -> PurePosixPath | None:
    """Where the instance's .n8n folder really is, if it lies in a mount."""
    folder = PurePosixPath(instance.folder)
    covering = [
        m for m in instance.container.mounts if m.source and folder.is_relative_to(m.target)
    ]
    mount = max(covering, key=lambda mount: len(mount.target), default=None)
    return mount.source / folder.relative_to(mount.target) if mount else None


def safe_binary_mode(instance: Instance) -> str:
    return "default" if instance.is_before((2, 0)) else "database"


def binary_data(facts: Facts) -> Findings:
    affected = [i for i in facts.services if i.choice(BINARY_MODE, "") == "filesystem"]
    if not affected:
        return
    services = listed(instance.container.service for instance in affected)
    folders = {folder_on_host(instance) for instance in facts.services}
    shared = len(folders) == 1 and None not in folders
    cost = (
        "It works only as long as every process shares one folder on one server."
        if shared
        else "A file that one process writes is missing on the others, and goes with its worker."
    )
    yield Finding(
        "binary_data_filesystem",
        Severity.WARNING if shared else Severity.ERROR,
        f"Binary data of {services} goes to the filesystem, which queue mode does not support. "
        + cost,
        set_variable(services, BINARY_MODE, safe_binary_mode(affected[0])),
    )


def shared_folder(facts: Facts) -> Findings:
    users: dict[PurePosixPath, list[Instance]] = defaultdict(list)
    for instance in facts.stack.instances:
        if not instance.container.temporary and (folder := folder_on_host(instance)):
            users[folder].append(instance)
    for sharing in users.values():
        workers = [instance for instance in sharing if instance.role is Role.WORKER]
        if not workers or len(sharing) < 2:
            continue
        yield Finding(
            "shared_n8n_folder",
            Severity.WARNING,
            f"The containers of {listed(i.container.service for i in sharing)} share one .n8n "
            "volume. A worker that Compose starts takes the others' files for a crash of its own: "
            "it boots 10 s late and marks other workers' running executions as crashed. The "
            "scaler's copies are shielded from this.",
            in_service(
                listed(worker.container.service for worker in workers),
                f"# remove the volume that holds {workers[0].folder}",
                "environment:",
                f"  {ENCRYPTION_KEY}: ${{{ENCRYPTION_KEY}}}  # the main's",
                setting(REINSTALL, "true") + "  # for community nodes",
            ),
        )


def community_nodes(facts: Facts) -> Findings:
    for worker in facts.workers:
        service = worker.container.service
        if not (missing := facts.missing_packages.get(service)):
            continue
        shown = missing if len(missing) <= 5 else [*missing[:4], f"{len(missing) - 4} more"]
        if worker.flag(REINSTALL):
            fix = (
                f"{REINSTALL} is on, so `n8n-scaler restart` should install what is missing. If it "
                f"does not, `docker compose logs {service}` says why."
            )
        else:
            fix = set_variable(service, REINSTALL, "true") + "\nThen run `n8n-scaler deploy`."
        yield Finding(
            "community_node_missing",
            Severity.ERROR,
            f"The main has community nodes that {service} lacks: {listed(shown)}. A workflow that "
            "uses one looks fine in the editor, and fails on that worker.",
            f"{fix}\nThat covers packages installed in the editor. Install any others in "
            f"{worker.folder}/nodes yourself.",
        )


def second_main(facts: Facts) -> Findings:
    mains = [m for m in facts.stack.mains if m.container.status in ("running", "restarting")]
    if len(mains) < 2 or all(main.flag("N8N_MULTI_MAIN_SETUP_ENABLED") for main in mains):
        return
    services = list(dict.fromkeys(main.container.service for main in mains))
    suspect = next((name for name in services if "work" in name), services[-1])
    yield Finding(
        "second_main",
        Severity.ERROR,
        f"{listed(main.container.name for main in mains)} each run as a main. A second main takes "
        "no jobs and is never scaled, and every schedule and polling trigger fires once on each.",
        in_service(suspect, "command: worker")
        if len(services) > 1
        else in_service(suspect, "deploy:", "  replicas: 1"),
    )


def durable_scheduler(facts: Facts) -> Findings:
    for main in facts.mains:
        # From 2.40 the publication service is on by default, and says nothing of the scheduler.
        by_default = not main.is_before((2, 40))
        scheduler, publication = main.flag(SCHEDULER), main.flag(PUBLICATION, by_default)
        if scheduler == publication or (publication and by_default):
            continue
        on, off = (SCHEDULER, PUBLICATION) if scheduler else (PUBLICATION, SCHEDULER)
        yield Finding(
            "scheduler_half_on",
            Severity.WARNING,
            f"{main.container.service} has {on} on and {off} off, and the durable scheduler needs "
            "both. Schedules stay in memory, and those due during a restart are skipped.",
            set_variable(main.container.service, off, "true"),
        )


def production_webhooks(facts: Facts) -> Findings:
    processors = [webhook.container for webhook in facts.stack.webhooks]
    if any(processor.running for processor in processors):
        return
    for main in facts.mains:
        if main.flag(NO_WEBHOOKS):
            service = main.container.service
            yield Finding(
                "webhooks_unserved",
                Severity.ERROR,
                f"{service} sets {NO_WEBHOOKS}, and no webhook processor runs in this project. "
                "Unless one runs elsewhere, every production webhook and form gets a 404.",
                f"docker compose up -d {processors[0].service}"
                if processors
                else remove_variable([service], NO_WEBHOOKS)
                + " Or add a service with `command: webhook`.",
            )


def manual_runs(facts: Facts) -> Findings:
    for main in facts.mains:
        # n8n compares this one with the exact text, and 3.0 always offloads.
        decided = main.version is not None and not main.is_before((3, 0))
        if main.queue_mode and main.env.get(OFFLOAD) != "true" and not decided:
            yield Finding(
                "manual_runs_on_main",
                Severity.WARNING,
                f"Manual executions run on {main.container.service}, not on the workers. A heavy "
                "test run can take down the editor, the triggers and the webhooks with it.",
                set_variable(main.container.service, OFFLOAD, "true"),
            )
