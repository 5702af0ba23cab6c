"""The runtime for Docker and Compose. Its library is imported only when it is needed."""

import os

lazy from docker.context.api import ContextAPI

from n8n_scaler.runtime.contained import is_inside
from n8n_scaler.runtime.errors import RuntimeUnreachable
from n8n_scaler.runtime.interface import Runtime
lazy from n8n_scaler.runtime.docker.client import open_client
lazy from n8n_scaler.runtime.docker.contained import ContainedRuntime
lazy from n8n_scaler.runtime.docker.engine import DockerRuntime


def address() -> str:
    """DOCKER_HOST, else the current context, as the docker command chooses."""
    if host := os.environ.get("DOCKER_HOST"):
        return host
    name = os.environ.get("DOCKER_CONTEXT")
    try:
        context = ContextAPI.get_context(name) if name else ContextAPI.get_current_context()
    except Exception as error:  # docker-py raises a bare Exception for a damaged context
        raise RuntimeUnreachable(f"Cannot read the Docker context: {error}") from None
    if context is None or not context.Host:
        raise RuntimeUnreachable("The chosen Docker context is missing. See `docker context ls`.")
    return str(context.Host).removeprefix("http+")


def connect(for_loop: bool = False) -> Runtime:
    """In a container, usage is asked of the engine, and only a command may wait for that."""
    if is_inside():
        return ContainedRuntime(open_client(address()), in_background=for_loop)
    return DockerRuntime(open_client(address()))
