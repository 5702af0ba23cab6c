"""Which containers belong to which worker: its task runners, and whatever shares its network."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from n8n_scaler.stack import marks
from n8n_scaler.stack.container import Container

BROKER_URI = "N8N_RUNNERS_TASK_BROKER_URI"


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


def find_sidecars(others: Sequence[Container], workers: Sequence[Container]) -> tuple[Sidecar, ...]:
    """A sidecar of ours whose worker is gone is listed with no worker."""
    replaced = {worker.labels.get(marks.REPLACES) for worker in workers}
    found = []
    for container in others:
        host = broker_host(container)
        ids = {w.id for w in workers if container.shares_network_of(w)} or {
            w.id for w in workers if w.id not in replaced and w.network_answering(host, container)
        }
        if ids or container.labels.get(marks.KIND) == marks.Kind.SIDECAR:
            found.append(Sidecar(container, frozenset(ids)))
    return tuple(found)
