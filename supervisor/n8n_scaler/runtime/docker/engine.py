"""The connection to Docker, and running a command in a container."""

import io
import os
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import docker
from docker.context.api import ContextAPI
from docker.errors import APIError, DockerException, NotFound
from docker.utils import kwargs_from_env
from urllib3.exceptions import HTTPError

from n8n_scaler.domain.errors import ScalerError

Engine = docker.APIClient
# What a call raises when the engine refuses, is away or hangs; requests' errors are OSErrors.
ENGINE_ERRORS = (DockerException, OSError, HTTPError)
TIMEOUT = 15


class EngineUnreachable(ScalerError):
    pass


def address() -> str:
    """DOCKER_HOST, else the current context, as the docker command chooses."""
    if host := os.environ.get("DOCKER_HOST"):
        return host
    name = os.environ.get("DOCKER_CONTEXT")
    try:
        context = ContextAPI.get_context(name) if name else ContextAPI.get_current_context()
    except Exception as error:  # docker-py raises a bare Exception for a damaged context
        raise EngineUnreachable(f"Cannot read the Docker context: {error}") from None
    if context is None or not context.Host:
        raise EngineUnreachable("The chosen Docker context is missing. See `docker context ls`.")
    return str(context.Host).removeprefix("http+")


def connect() -> Engine:
    host = address()
    options = kwargs_from_env() | {"base_url": host}
    try:
        engine = Engine(**options, version="auto", timeout=TIMEOUT, max_pool_size=32)
    except ENGINE_ERRORS as error:
        if "Permission denied" in str(error):
            raise EngineUnreachable(
                f"No permission to use Docker at {host}. Run this with sudo, or join the docker "
                "group (`sudo usermod -aG docker $USER`) and log in again."
            ) from None
        raise EngineUnreachable(
            f"Docker does not answer at {host}. Start it (`sudo systemctl start docker`), "
            "or set DOCKER_HOST to where it listens."
        ) from None
    # Otherwise requests searches the environment for proxies on every call.
    engine.trust_env = False
    return engine


def explain(error: BaseException) -> str:
    if isinstance(error, APIError):
        return f"Docker refused: {error.explanation}"
    return str(error) if isinstance(error, ScalerError) else "Docker does not answer"


@dataclass(frozen=True, repr=False)
class Output:
    status: int | None
    text: str


def execute(
    engine: Engine, container_id: str, command: Sequence[str], env: Mapping[str, str] | None = None
) -> Output:
    """Runs a command as the container's own user. Its output may hold secrets."""
    handle = engine.exec_create(container_id, list(command), environment=dict(env or {}))["Id"]
    text = engine.exec_start(handle).decode(errors="replace")
    return Output(engine.exec_inspect(handle)["ExitCode"], text)


def has_path(engine: Engine, container_id: str, path: str) -> bool:
    """Works on a stopped container too."""
    url = f"{engine.base_url}/v{engine.api_version}/containers/{container_id}/archive"
    return engine.head(url, params={"path": path}, timeout=engine.timeout).ok


def read_file(engine: Engine, container_id: str, path: str) -> str | None:
    """Works on a stopped container too."""
    try:
        chunks, stat = engine.get_archive(container_id, path)
        content = b"".join(chunks)
    except NotFound:
        return None
    if stat and stat["linkTarget"]:
        return read_file(engine, container_id, stat["linkTarget"])
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        file = archive.extractfile(archive.getmembers()[0])
        return file.read().decode(errors="replace") if file else None


def read_log(engine: Engine, container_id: str, lines: int, since: float | None = None) -> str:
    """The end of a container's log, which may hold secrets. Empty if its driver keeps none."""
    try:
        return engine.logs(container_id, tail=lines, since=since).decode(errors="replace")
    except APIError:
        return ""
