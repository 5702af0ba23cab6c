"""The Docker runtime as seen from the scaler's own container, which has only the socket."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from docker import APIClient
from docker.errors import APIError

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime.contained import Channel, Contained, is_scaler
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import helper, images, labels
from n8n_scaler.runtime.docker.client import translated
from n8n_scaler.runtime.docker.engine import DockerRuntime
from n8n_scaler.runtime.docker.engine_readings import EngineReadings
from n8n_scaler.runtime.interface import ProjectFiles

MOUNTS = Path("/proc/self/mountinfo")
# The engine mounts this file from a folder named after the container. The host name itself can
# be set to anything, and cgroup v2 hides the container's id.
_HOSTNAME_FILE = re.compile(r"([0-9a-f]{64})/hostname /etc/hostname ")
_NOT_FOR_COMPOSE = re.compile("PATH$|DOCKER_|N8N_SCALER_")


class ContainedRuntime(DockerRuntime, Contained):
    def __init__(self, api: APIClient, in_background: bool) -> None:
        super().__init__(api)
        readings = EngineReadings(api, self, in_background)
        self.usage, self.tcp_connections = readings.usage, readings.tcp_connections
        self._joined: set[str] = set()

    @cached_property
    def own(self) -> Container:
        named = _HOSTNAME_FILE.search(MOUNTS.read_text())
        if named and (found := self.inspect(named[1])) and is_scaler(found):
            return found
        raise ScalerError(
            "n8n-scaler cannot find its own container. Mount the socket of the Docker engine that "
            "runs it, and do not give it `network_mode: service:...`."
        )

    def join(self, networks: Iterable[str]) -> None:
        if self.own.on_host_network:
            return
        for network in set(networks) - self.own.networks.keys() - self._joined:
            # Another of our processes may have been first. A real failure shows as an outage.
            with translated(), suppress(APIError):
                self._api.connect_container_to_network(self.own.id, network)
                self._joined.add(network)

    @contextmanager
    def helper(self, command: Sequence[str]) -> Iterator[Channel]:
        with translated():
            own = self.inspect(self.own.id) or self.own
            # A rebuild may have deleted the image that we run.
            image = images.for_copy(self._api, own, by_name=False) or own.image
            helper.remove_unstarted(self._api, own.project)
            name = f"{own.name}-watchdog-{secrets.token_hex(3)}"
            channel = helper.start(self._api, self._create(helper.body(own, image, command), name))
        try:
            yield channel
        finally:
            channel.close()

    def project_files(self, container: Container) -> ProjectFiles:
        folder = container.labels.get(labels.WORKING_DIR)
        if folder and not Path(folder).is_dir():
            raise ScalerError(
                f"The stack was started from {folder}, which this container cannot see. If that "
                f"folder is on the server, add {folder}:{folder}:ro to the scaler's volumes. If "
                "Portainer or Coolify keeps it, run `n8n-scaler scale 0`, deploy from there once "
                "every worker is parked, and then run `n8n-scaler resume`."
            )
        # Compose prefers its environment to .env, and `env_file: .env` left the old values here.
        for name, value in self.own.env.items():
            if os.environ.get(name) == value and not _NOT_FOR_COMPOSE.match(name):
                del os.environ[name]
        if folder:
            os.environ.setdefault("PWD", folder)
        return super().project_files(container)
