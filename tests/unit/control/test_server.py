"""The control socket and its client, on a name of the test's own."""

import json
import os
import socket
import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest

from n8n_scaler.control import client, server
from n8n_scaler.control.server import AlreadyRunning, ControlSocket
from n8n_scaler.domain.errors import ScalerError

STRANGER = 54321


@pytest.fixture
def daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/docker.sock")
    project, handled = f"test-{uuid.uuid4().hex}", []

    def handle(request):
        if request["command"] == "refuse":
            raise ScalerError("Not now.")
        handled.append(request)
        return {"did": request["command"]}

    name = client.socket_name("engine", project)
    with closing(ControlSocket(name)) as server:
        server.serve(handle)
        yield SimpleNamespace(name=name, project=project, handled=handled)


@pytest.fixture
def as_stranger(monkeypatch):
    """Each end sees the other as a user without Docker."""
    monkeypatch.setattr(client, "peer", lambda _: (1, STRANGER, STRANGER))


def send(name, line):
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
        connection.settimeout(10)
        connection.connect(f"\0{name}")
        connection.sendall(line)
        return json.loads(stream.readline())


def test_a_daemon_is_found_by_its_project_and_answers(daemon):
    assert client.ask(client.find(daemon.project), "scale", count=2) == {"did": "scale"}
    assert daemon.handled == [{"command": "scale", "count": 2}]
    with pytest.raises(ScalerError, match="Not now"):
        client.ask(daemon.name, "refuse")
    with pytest.raises(client.NotRunning):
        client.find(f"{daemon.project}-other")


def test_a_second_daemon_names_the_first(daemon):
    with pytest.raises(AlreadyRunning, match=rf"pid {os.getpid()}\b.*{daemon.project}"):
        ControlSocket(daemon.name)


def test_a_daemon_that_does_not_answer_is_named_and_a_closed_one_is_not_running():
    name = client.socket_name("engine", f"test-{uuid.uuid4().hex}")
    with closing(ControlSocket(name)), pytest.raises(client.Unresponsive, match=str(os.getpid())):
        client.ask(name, "status", timeout=0.01)
    with pytest.raises(client.NotRunning):
        client.ask(name, "status")


@pytest.mark.usefixtures("as_stranger")
def test_a_user_without_docker_may_read_the_status_but_not_steer(daemon):
    assert client.ask(daemon.name, "status") == {"did": "status"}
    for command in ("pause", "resume", "scale", "roll_out", "follow"):
        with pytest.raises(ScalerError, match="sudo"):
            client.ask(daemon.name, command)
    assert daemon.handled == [{"command": "status"}]


@pytest.mark.usefixtures("as_stranger")
def test_the_stacks_variables_are_not_sent_to_a_user_without_docker(daemon):
    with pytest.raises(ScalerError, match="poses as the daemon"):
        client.ask(daemon.name, "roll_out", designs={"worker": "s3cret"})


@pytest.mark.parametrize(
    "line", [b"", b"status", b"\xff\xfe\xfd", b"[]", b"null", b"{}", b"[" * 10_000], ids=range(7)
)
def test_a_malformed_request_gets_an_error_and_the_next_is_served(daemon, line):
    assert "did not understand" in send(daemon.name, line + b"\n")["error"]
    assert client.ask(daemon.name, "status") == {"did": "status"}


@pytest.mark.parametrize("limit", ["LARGEST_REQUEST", "LARGEST_OPEN_REQUEST"])
def test_an_oversized_request_is_refused_at_the_limit(daemon, limit, request):
    if limit == "LARGEST_OPEN_REQUEST":
        request.getfixturevalue("as_stranger")
    unending = b'{"command": "status", "padding": "'.ljust(getattr(control, limit), b"x")
    assert "error" in send(daemon.name, unending)
    assert daemon.handled == []


def test_every_client_gives_its_slot_back(daemon):
    for _ in range(server.MOST_CLIENTS + 1):
        assert "error" in send(daemon.name, b"\n")
