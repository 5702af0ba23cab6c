"""A Compose project under a name of its own."""

import contextlib
import os
import re
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor

import docker
import psutil

from n8n_scaler.runtime.docker import cache_volume
from tests.support.containers import (
    PROJECT_LABEL,
    SERVICE_LABEL,
    VOLUME_LABEL,
    addresses,
    docker_client,
    logs_of,
    remove,
    service_of,
)

OUR_NAMES = re.compile(r"scalertest-(?P<pid>\d+)-[0-9a-f]{4}")


class Project:
    def __init__(self, folder, name=None):
        self.folder = folder
        self.name = name or f"scalertest-{os.getpid()}-{secrets.token_hex(2)}"
        self.docker = docker_client()

    def compose(self, *arguments, check=True, timeout=400, env=None):
        """Run `docker compose` in the project's folder, as its operator would."""
        done = subprocess.run(
            ["docker", "compose", "--project-name", self.name, *arguments],
            cwd=self.folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not (check and done.returncode), f"compose {arguments} failed:\n{done.stderr}"
        return done

    def containers(self, *services, stopped=False):
        """Containers by name: of the given services, or all that any label ties to the project."""
        found = []
        for summary in self.docker.api.containers(all=stopped):
            labels = summary["Labels"]
            # Inspecting them all, several times a second, would starve the stack under test.
            if self.name in labels.values() and (
                not services or labels.get(SERVICE_LABEL) in services
            ):
                with contextlib.suppress(docker.errors.NotFound):
                    found.append(self.docker.containers.get(summary["Id"]))
        # A container that `deploy` has staged has a service, but in a project of its own.
        members = [each for each in found if each.labels.get(PROJECT_LABEL) == self.name]
        wanted = members if services else found
        return sorted(wanted, key=lambda container: container.name)

    def container(self, service):
        found = self.containers(service, stopped=True)
        if not found:
            raise LookupError(f"{self.name} has no container of service {service}")
        return found[0]

    def address(self, service):
        if found := addresses(self.container(service)):
            return found[0]
        raise LookupError(f"{service} of {self.name} has no address")

    def describe(self, tail=15):
        return "\n".join(
            f"--- {container.name} ({container.status})\n{logs_of(container, tail)}"
            for container in self.containers(stopped=True)
        )

    def remove_containers(self, keep=()):
        # A runner in its worker's network namespace, or a copy being made, can need a second pass.
        while doomed := [c for c in self.containers(stopped=True) if service_of(c) not in keep]:
            with ThreadPoolExecutor() as pool:
                list(pool.map(remove, doomed))

    def remove_volumes(self, keep=()):
        for volume in self.docker.volumes.list(filters={"label": f"{PROJECT_LABEL}={self.name}"}):
            if volume.attrs["Labels"].get(VOLUME_LABEL) not in keep:
                volume.remove(force=True)

    def down(self):
        """Remove everything at once, by kill."""
        cache_volume.stop_filling(self.docker.api, self.name)
        self.remove_containers()
        self.remove_volumes()
        for network in self.docker.networks.list(filters={"label": f"{PROJECT_LABEL}={self.name}"}):
            network.remove()


def remove_abandoned_projects():
    """Remove what test runs left behind when they were killed; the name holds the run's pid."""
    api = docker_client().api
    things = api.containers(all=True) + api.networks()
    for name in {(thing["Labels"] or {}).get(PROJECT_LABEL, "") for thing in things}:
        if (ours := OUR_NAMES.fullmatch(name)) and not psutil.pid_exists(int(ours["pid"])):
            Project(None, name).down()
