"""The daemon's sockets and their client, as one user."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from n8n_scaler.control import registry, server, wire
from n8n_scaler.control.client import Client, NotRunning, Unresponsive
from n8n_scaler.control.messages import (
    Done,
    FollowRollout,
    GetStatus,
    Pause,
    Resume,
    RolloutStarted,
    Scale,
    StartRollout,
)
from n8n_scaler.control.server import AlreadyRunning, ControlServer
from n8n_scaler.domain.errors import ScalerError, UsageError

ORDERS = [Pause(), Resume(), Scale(2, 1.5), StartRollout(True, False), FollowRollout("a", 3, True)]
SCRIPT = """
import pathlib, subprocess, sys
from n8n_scaler.control import registry
from n8n_scaler.control.server import ControlServer
registry.ROOT_PLACE, registry.USER_PLACE = map(pathlib.Path, sys.argv[1:])
lock = ControlServer("engine", "shop")
subprocess.Popen(["sh", "-c", "echo; exec cat"], close_fds=False).wait()
"""


@pytest.fixture
def daemon():
    def handle(request):
        if daemon.failure:
            raise daemon.failure
        daemon.handled.append(request)
        return Done("Done.")

    with closing(ControlServer("engine", "shop")) as control:
        folder = Client("shop").find().folder
        daemon = SimpleNamespace(control=control, folder=folder, handled=[], failure=None)
        control.serve(handle)
        yield daemon


def send(path, line):
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
        connection.settimeout(10)
        connection.connect(str(path))
        connection.sendall(line)
        return wire.decode_reply(stream.readline()).message


def test_each_request_arrives_as_it_was_sent(daemon):
    assert {Client("shop").ask(order, Done) for order in ORDERS} == {Done("Done.")}
    assert daemon.handled == ORDERS


def test_a_failure_reaches_the_caller_and_is_not_taken_for_no_daemon(daemon, capsys):
    with pytest.raises(ScalerError, match="not understood"):
        Client("shop").ask(Pause(), RolloutStarted)
    daemon.failure = ScalerError("Not now.")
    with pytest.raises(ScalerError, match="Not now"):
        Client("shop").ask(Pause(), Done)
    daemon.failure = KeyError("bug")
    with pytest.raises(ScalerError, match="Its log has the details"):
        Client("shop").ask(Pause(), Done)
    assert "KeyError" in capsys.readouterr().err


def test_the_status_socket_gives_nothing_else(daemon):
    path = daemon.folder / registry.STATUS_SOCKET
    assert {send(path, wire.encode(o)) for o in ORDERS} == {"This socket only gives the status."}
    assert send(path, wire.encode(GetStatus())) == "Done."
    assert daemon.handled == [GetStatus()]


def test_a_daemon_is_found_by_its_whole_name_and_its_engine():
    first, second = "x" * 300 + "-a", "x" * 300 + "-b"
    with closing(ControlServer("engine", first)):
        assert Client(None).find().project == first
        for absent in (Client(second), Client(first, "other")):
            with pytest.raises(NotRunning):
                absent.find()
        with closing(ControlServer("engine", second)), pytest.raises(UsageError, match=second):
            Client(None).find()
        with closing(ControlServer("other", first)):
            assert Client(first, "other").find().runtime_identity == "other"
            with pytest.raises(UsageError, match="own Docker engine"):
                Client(first).find()


@pytest.mark.usefixtures("daemon")
def test_a_second_daemon_names_the_first():
    with pytest.raises(AlreadyRunning, match=rf"pid {os.getpid()}\b.*shop"):
        ControlServer("engine", "shop")


def test_of_daemons_that_start_together_exactly_one_stays(monkeypatch):
    together, register, waited = threading.Barrier(4), ControlServer._register, set()

    def register_together(control, *arguments):
        if control not in waited:
            waited.add(control)
            together.wait(10)
        register(control, *arguments)

    monkeypatch.setattr(ControlServer, "_register", register_together)
    with ThreadPoolExecutor(4) as pool:
        starts = [pool.submit(ControlServer, "engine", "shop") for _ in range(4)]
    (winner,) = [s.result() for s in starts if not isinstance(s.exception(), AlreadyRunning)]
    assert len(list(registry.entries())) == 1
    winner.close()


def test_a_frozen_daemon_keeps_the_lock_and_a_killed_one_leaves_it_to_no_child():
    command = [sys.executable, "-c", SCRIPT, registry.ROOT_PLACE, registry.USER_PLACE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            process.send_signal(signal.SIGSTOP)
            # More callers than the kernel lets wait.
            for _ in range(80):
                with pytest.raises(Unresponsive, match=rf"pid {process.pid}\b"):
                    Client("shop").status(timeout=0.001)
            with pytest.raises(AlreadyRunning, match=rf"pid {process.pid}\b"):
                ControlServer("engine", "shop")
        finally:
            process.kill()
            process.wait()
        with pytest.raises(NotRunning):
            Client("shop").status()
        with closing(ControlServer("engine", "shop")):
            assert [entry.pid for entry in registry.entries()] == [os.getpid()]


def test_a_daemon_notices_that_its_lock_was_deleted(daemon):
    assert daemon.control.alive
    shutil.rmtree(daemon.folder)
    assert not daemon.control.alive


def test_a_place_that_cannot_be_used_is_named(host, monkeypatch):
    (host / "file").touch()
    for place in ("ROOT_PLACE", "USER_PLACE"):
        monkeypatch.setattr(registry, place, host / "file")
    with pytest.raises(ScalerError, match=f"socket in {host}/file: Not a directory"):
        ControlServer("engine", "shop")


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b"\xff\xfe\xfd",
        b"[]",
        b"{}",
        b"[" * 1000,
        b'{"Done": {"message": ""}}',
        b'{"Scale": {}}',
        b'{"Scale": {"count": -1}}',
        b'{"Scale": {"count": true}}',
        b'{"Scale": {"count": 1, "seconds": NaN}}',
        b'{"Scale": {"count": 1, "seconds": 0}}',
        b'{"FollowRollout": {"id": "a", "seen": -1}}',
        b'{"StartRollout": {"deploy": true, "force": "no"}}',
        b'{"StartRollout": {"deploy": true, "force": false, "image": "other"}}',
        b'{"FollowRollout": {"id": "%s"}}' % (b"x" * server.LARGEST_REQUEST),
    ],
    ids=lambda line: ascii(line[:50]),
)
def test_a_malformed_request_is_refused_and_the_next_is_served(daemon, line):
    assert "did not understand" in send(daemon.folder / registry.CONTROL_SOCKET, line + b"\n")
    Client("shop").ask(Pause(), Done)
    assert daemon.handled == [Pause()]


def test_readers_of_the_status_cannot_keep_an_order_out():
    reading, release = threading.Semaphore(0), threading.Event()

    def handle(request):
        if request == GetStatus():
            reading.release()
            release.wait()
        return Done("Done.")

    with closing(ControlServer("engine", "shop")) as control, ExitStack() as readers:
        readers.callback(release.set)
        control.serve(handle)
        for _ in range(server.MOST_CLIENTS):
            reader = readers.enter_context(socket.socket(socket.AF_UNIX))
            reader.connect(str(Client("shop").find().folder / registry.STATUS_SOCKET))
            reader.sendall(wire.encode(GetStatus()))
            assert reading.acquire(timeout=10)
        for _ in range(server.MOST_CLIENTS + 1):
            assert Client("shop").ask(Pause(), Done) == Done("Done.")
