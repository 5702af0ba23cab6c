"""Finds containers that scale the same workers. Only what can act on Docker counts."""

import re
from collections.abc import Iterable

from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.interface import Runtime

# The settings of the autoscalers that are passed around for n8n on Compose.
SERVICE = "N8N_WORKER_SERVICE_NAME"
PROJECTS = ("N8N_DOCKER_PROJECT_NAME", "COMPOSE_PROJECT_NAME")
THRESHOLDS = ("SCALE_UP_QUEUE_THRESHOLD", "QUEUE_THRESHOLD")
_AUTOSCALER = re.compile("auto-?_?scal")
# They hold the socket for another job, and one env_file may give them every setting.
_HARMLESS = re.compile("n8n[-_]scaler|watchtower|traefik|portainer")


def find_autoscalers(runtime: Runtime, stack: Stack) -> list[Container]:
    hinted = (
        listing.id
        for listing in runtime.listings()
        if listing.project != stack.project and _AUTOSCALER.search(listing.description)
    )
    outside = filter(None, map(runtime.inspect, hinted))
    return [
        container
        for container in (*stack.containers, *outside)
        if container.running and _has_docker(container) and _scales(container, stack)
    ]


def _has_docker(container: Container) -> bool:
    paths = (path for mount in container.mounts for path in (mount.source, mount.target))
    return any(path.endswith("docker.sock") for path in paths) or "DOCKER_HOST" in container.env


def _scales(container: Container, stack: Stack) -> bool:
    # An image that Compose builds is named after its project, whatever the service does.
    image = re.sub(rf"^{re.escape(container.project)}[-_]", "", container.image)
    what = " ".join([image, *container.command]).lower()
    if _HARMLESS.search(what) or stack.instance(container.id):
        return False
    env = container.env
    project = next((env[name] for name in PROJECTS if env.get(name)), container.project)
    services = {worker.container.service for worker in stack.workers}
    if project != stack.project or (SERVICE in env and env[SERVICE] not in services):
        return False
    return bool(_AUTOSCALER.search(what)) or _has_own_threshold(container, stack.containers)


def _has_own_threshold(container: Container, project: Iterable[Container]) -> bool:
    """A variable that a container with no socket has too comes from a shared env_file."""
    shared = {name for other in project if not _has_docker(other) for name in other.env}
    return any(name in container.env and name not in shared for name in THRESHOLDS)
