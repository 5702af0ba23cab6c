"""Small questions and actions on containers."""

import contextlib
import functools

import docker

from tests.support.waiting import wait_until

PROJECT_LABEL = "com.docker.compose.project"
VOLUME_LABEL = "com.docker.compose.volume"
SERVICE_LABEL = "com.docker.compose.service"


@functools.cache
def docker_client():
    try:
        return docker.from_env(version="auto")
    except docker.errors.DockerException as error:
        raise RuntimeError("No Docker engine: run this through tests/with-engine") from error


def service_of(container):
    return container.labels.get(SERVICE_LABEL)


def addresses(container):
    networks = container.attrs["NetworkSettings"]["Networks"].values()
    return [network["IPAddress"] for network in networks if network["IPAddress"]]


def environment_of(container):
    return dict(entry.partition("=")[::2] for entry in container.attrs["Config"]["Env"])


def logs_of(container, tail="all"):
    try:
        return container.logs(tail=tail).decode(errors="replace")
    except docker.errors.APIError as error:
        return f"(no log: {error.explanation})"


def run_in(container, *command):
    status, output = container.exec_run(list(command))
    assert status == 0, f"{command} failed in {container.name}: {output.decode()}"
    return output.decode()


def remove(container):
    """Kill and remove, also when the container is frozen or someone else is removing it."""

    def attempt():
        with contextlib.suppress(docker.errors.NotFound):
            container.remove(force=True, v=True)
        return True

    wait_until(attempt, 30, f"the removal of {container.name}", ignore=docker.errors.APIError)
