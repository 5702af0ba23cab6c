import socket
import uuid

import pytest

from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.systemd.notifier import Notifier
from tests.support.ticks import tick


@pytest.fixture
def systemd(monkeypatch):
    name = uuid.uuid4().hex
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        listener.settimeout(5)
        yield listener


def heard(listener):
    return dict(line.split("=", 1) for line in listener.recv(4096).decode().split("\n"))


def test_a_daemons_life(systemd):
    notifier = Notifier()
    notifier.ready()
    notifier.waiting("Waiting for Docker.")
    notifier.tick(*tick(message="Steady."))
    notifier.event(Event(EventKind.NOTICE, "No sign of life."))
    notifier.tick(*tick(message="Steady."))
    notifier.reloading()
    notifier.close()
    assert heard(systemd) == {"READY": "1"}
    assert heard(systemd) == {"STATUS": "Waiting for Docker.", "WATCHDOG": "1"}
    assert heard(systemd) == {"STATUS": "Steady.", "WATCHDOG": "1"}
    assert heard(systemd) == {"WATCHDOG": "1"}
    assert heard(systemd).keys() == {"RELOADING", "MONOTONIC_USEC"}
    assert heard(systemd) == {"STOPPING": "1"}


def test_a_status_stays_one_short_line(systemd):
    Notifier().waiting("Odd.\nSTOPPING=1\0" + "😀" * 5000)
    assert heard(systemd).keys() == {"STATUS", "WATCHDOG"}


def test_what_systemd_missed_is_sent_again(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    notifier = Notifier()
    notifier.ready()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("notify")
        notifier.waiting("Here.")
        assert heard(listener) == {"READY": "1", "STATUS": "Here.", "WATCHDOG": "1"}


def test_without_systemd_no_socket_is_opened(monkeypatch):
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
    opened = []
    monkeypatch.setattr(socket, "socket", lambda *kind: opened.append(kind))
    Notifier().ready()
    assert opened == []
