"""The daemon's sockets between real users. Becoming another user takes root, as in the lab."""

import multiprocessing
import os
import signal
from contextlib import contextmanager

import pytest

from n8n_scaler.control.client import Client
from n8n_scaler.control.messages import Done, GetStatus, Pause
from n8n_scaler.control.server import ControlServer
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime import docker

pytestmark = pytest.mark.lab

DOCKER_GROUP = 54300
# A uid, and its groups beside its own.
USERS = {
    "root": (0, []),
    "member": (54301, [DOCKER_GROUP]),
    "colleague": (54302, [DOCKER_GROUP]),
    "stranger": (54303, []),
    "rootless": (54304, []),
}


@pytest.fixture(autouse=True)
def docker_socket(host):
    path = host / "docker.sock"
    path.touch()
    path.chmod(0o660)
    os.chown(path, 0, DOCKER_GROUP)
    # Loads its imports, which the other users may be unable to read.
    docker.address()
    return path


@contextmanager
def acting_as(user, action):
    """Yields what the action said. Its process lives until the block ends, and is then killed."""

    def child():
        uid, groups = USERS[user]
        os.setgroups(groups)
        os.setgid(uid)
        os.setuid(uid)
        os.umask(0o077 if user in ("root", "member") else 0)
        try:
            theirs.send(action())
        except ScalerError as error:
            theirs.send(str(error))
        signal.pause()

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=child)
    with ours, theirs:
        process.start()
        try:
            assert ours.poll(20)
            yield ours.recv()
        finally:
            process.kill()
            process.join()


def said_to(user, action):
    with acting_as(user, action) as said:
        return said


def run():
    ControlServer("engine", "shop").serve(lambda request: Done(type(request).__name__))
    return "Running"


def status():
    return Client(None).ask(GetStatus(), Done).message


def pause():
    return Client(None).ask(Pause(), Done).message


@pytest.mark.parametrize("owner", ["root", "member"])
def test_all_may_read_and_only_those_who_may_use_docker_may_steer(owner):
    with acting_as(owner, run):
        assert {said_to(user, status) for user in USERS} == {"GetStatus"}
        assert {said_to(user, pause) for user in ("root", "member", "colleague")} == {"Pause"}
        assert said_to("stranger", pause).endswith("Use sudo.")


def test_a_members_daemon_is_found_without_asking_where_docker_is(host, docker_socket, monkeypatch):
    with acting_as("member", run):
        docker_socket.rename(host / "system.sock")
        monkeypatch.delattr(docker, "address")
        assert said_to("stranger", status) == "GetStatus"


def test_a_group_that_may_not_write_to_dockers_socket_may_not_steer(docker_socket):
    docker_socket.chmod(0o640)
    with acting_as("root", run):
        assert said_to("member", pause).endswith("Use sudo.")


@pytest.mark.parametrize(
    ("first", "second"), [("root", "member"), ("member", "root"), ("member", "colleague")]
)
def test_users_exclude_each_other_until_the_first_is_killed(first, second):
    with acting_as(first, run):
        assert "already looks after shop" in said_to(second, run)
    assert said_to(second, run) == "Running"


@pytest.mark.parametrize("owner", ["root", "member"])
def test_a_user_without_docker_is_not_taken_for_the_daemon_and_keeps_none_out(owner):
    with acting_as("stranger", run) as said:
        assert said == "Running"
        assert "not running" in said_to(owner, status)
        assert said_to(owner, run) == "Running"


@pytest.mark.parametrize(("first", "second"), [("root", "rootless"), ("rootless", "root")])
def test_the_user_of_a_rootless_engine_and_root_exclude_each_other(docker_socket, first, second):
    os.chown(docker_socket, USERS["rootless"][0], 100999)
    with acting_as(first, run):
        assert "already looks after shop" in said_to(second, run)
        assert said_to(first, pause) == said_to("root", pause) == "Pause"
        assert said_to("stranger", pause).endswith("Use sudo.")
