"""A short-lived container beside the scaler's own, and the connection to its input and output."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from docker import APIClient
from docker.errors import APIError

from n8n_scaler.runtime.contained import TITLE_LABEL
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import labels
from n8n_scaler.runtime.docker.client import TIMEOUT, Json
from n8n_scaler.runtime.docker.inspection import native

# Its value is the project.
HELPER_FOR = "n8n-scaler.helper-for"
_INHERITED = ("NetworkMode", "ExtraHosts", "Dns", "DnsSearch", "DnsOptions")


def body(own: Container, image: str, command: Sequence[str]) -> Json:
    host = native(own)["HostConfig"]
    # An image that Compose built names its project, and `down` must not take the helper too.
    blanked = dict.fromkeys((labels.PROJECT, labels.SERVICE, TITLE_LABEL), "")
    return {
        "Image": image,
        "Entrypoint": list(command),
        "Labels": blanked | {HELPER_FOR: own.project},
        "Healthcheck": {"Test": ["NONE"]},
        "User": "65534",
        # The engine closes its input when the one attached client has gone.
        "OpenStdin": True,
        "StdinOnce": True,
        "HostConfig": {key: host.get(key) for key in _INHERITED}
        | {
            "AutoRemove": True,
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "LogConfig": {"Type": "none"},
        },
        "NetworkingConfig": {"EndpointsConfig": {network: {} for network in own.networks}},
    }


class Attachment:
    def __init__(self, stream: Any) -> None:
        # docker-py wraps a Unix socket for reading only, and closes it along with the wrapper.
        self._stream = stream
        self._socket: socket.socket = getattr(stream, "_sock", stream)
        self._socket.settimeout(TIMEOUT)

    def send(self, data: bytes) -> None:
        with suppress(OSError):
            self._socket.sendall(data)

    def answers(self) -> bool:
        with suppress(OSError):
            return bool(self._socket.recv(1024))
        return False

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        self._stream._response.close()
        self._socket.close()


def start(api: APIClient, container_id: str) -> Attachment:
    wanted = {"stdin": 1, "stdout": 1, "stream": 1}
    attachment = Attachment(api.attach_socket(container_id, wanted))
    try:
        api.start(container_id)
    except BaseException:
        attachment.close()
        raise
    return attachment


def remove_unstarted(api: APIClient, project: str) -> None:
    """A scaler that was killed between creating and starting one has left it behind."""
    ours: Json = {"label": f"{HELPER_FOR}={project}", "status": "created"}
    for summary in api.containers(all=True, filters=ours):
        with suppress(APIError):
            api.remove_container(summary["Id"])
