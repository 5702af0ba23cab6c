"""Which containers are task runners, and whose.

What a container runs says that it is a runner. Its variables and its network say only whose:
one shared env_file gives Postgres the broker's address too.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from n8n_scaler.n8n.images import is_from_n8n
from n8n_scaler.n8n.process import SHELLS, programs_in
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.interface import Runtime
from n8n_scaler.runtime.marks import Kind

BROKER_URI = "N8N_RUNNERS_TASK_BROKER_URI"
LAUNCHER = "task-runner-launcher"
_JAVASCRIPT_RUNNER = re.compile(r"(@n8n/task-runner|task-runner-javascript)/dist/start\.js$")


def starts_runner(script: str) -> bool:
    """Whether a command line or a shell script does."""
    return any(
        PurePosixPath(program).name == LAUNCHER or _JAVASCRIPT_RUNNER.search(program)
        for program, *_ in programs_in(script)
    )


def script_starts_runner(runtime: Runtime, container: Container) -> bool:
    """For a stopped container, which has no processes to show. Reads its wrapper's file."""
    if not is_from_n8n(container):
        return False
    words = container.command
    scripts = (
        word
        for before, word in zip(("", *words), words, strict=False)
        if word.startswith("/") and (word.endswith(".sh") or PurePosixPath(before).name in SHELLS)
    )
    return any(starts_runner(runtime.read_file(container, path) or "") for path in scripts)


@dataclass(frozen=True)
class Sidecar:
    container: Container
    # The ids of the workers or mains that it may connect to. Several means a shared name, and
    # none of them can rely on it.
    owner_ids: frozenset[str]


def broker_host(container: Container) -> str:
    uri = container.env.get(BROKER_URI, "")
    try:
        return urlsplit(uri if "//" in uri else f"//{uri}").hostname or ""
    except ValueError:
        return ""


def find_sidecars(
    others: Sequence[Container], runners: Sequence[Container], owners: Sequence[Container]
) -> tuple[Sidecar, ...]:
    """A copy of ours whose worker is gone, or that is no runner, is listed with no owner."""
    found = []
    for container in others:
        ids = _owner_ids(container, owners) if container in runners else frozenset()
        if ids or container.kind is Kind.SIDECAR:
            found.append(Sidecar(container, ids))
    return tuple(found)


def _owner_ids(runner: Container, owners: Sequence[Container]) -> frozenset[str]:
    replaced, host = {owner.replaces for owner in owners}, broker_host(runner)
    return frozenset(o.id for o in owners if runner.shares_network_of(o)) or frozenset(
        o.id for o in owners if host and o.id not in replaced and o.network_answering(host, runner)
    )
