"""Which containers are task runners, and whose.

What a container runs says that it is a runner. Its variables and its network say only whose:
one shared env_file gives Postgres the broker's address too.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from docker.errors import APIError

from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import Engine

BROKER_URI = "N8N_RUNNERS_TASK_BROKER_URI"
_RUNNER = re.compile(r"(^|[\s/])task-runner-launcher(\s|$)|@n8n/task-runner/dist/start\.js")


def runs_a_runner(engine: Engine, container: Container) -> bool:
    """By its command, or else by its processes, which Docker lists without entering it."""
    if _RUNNER.search(" ".join(container.command)):
        return True
    if container.status != "running" or not any(
        n.startswith("N8N_RUNNERS_") for n in container.env
    ):
        return False
    try:
        processes = engine.top(container.id)["Processes"] or ()
    except APIError:
        return False
    return any(_RUNNER.search(process[-1]) for process in processes)


@dataclass(frozen=True)
class Sidecar:
    container: Container
    # The ids of the workers that it may connect to. Several means a shared name, and no
    # worker can rely on it.
    worker_ids: frozenset[str]


def broker_host(container: Container) -> str:
    uri = container.env.get(BROKER_URI, "")
    try:
        return urlsplit(uri if "//" in uri else f"//{uri}").hostname or ""
    except ValueError:
        return ""


def find_sidecars(
    others: Sequence[Container], workers: Sequence[Container], runner_services: Collection[str]
) -> tuple[Sidecar, ...]:
    """A copy of ours whose worker is gone, or that is no runner, is listed with no worker."""
    replaced = {worker.labels.get(marks.REPLACES) for worker in workers}
    found = []
    for container in others:
        host = broker_host(container)
        ids = {w.id for w in workers if container.shares_network_of(w)} or {
            w.id for w in workers if w.id not in replaced and w.network_answering(host, container)
        }
        if container.service not in runner_services:
            ids = set()
        if ids or container.labels.get(marks.KIND) == marks.Kind.SIDECAR:
            found.append(Sidecar(container, frozenset(ids)))
    return tuple(found)
