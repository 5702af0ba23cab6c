import threading

import pytest

from n8n_scaler.cli import alert
from n8n_scaler.cli.options import Options
from n8n_scaler.domain.errors import UsageError
from n8n_scaler.telemetry import outbox, sender
from tests.support.waiting import wait_until


def note(title):
    return sender.Message(title, "", sender.Tone.INFO)


def test_a_hung_endpoint_holds_up_nobody_and_its_queue_is_bounded(monkeypatch):
    hung, released, got = threading.Event(), threading.Event(), {"hung": [], "good": []}

    def send(url, message):
        if url == "bad":
            return sender.Failure("is no URL.", permanent=True)
        if message and url == "hung":
            hung.set()
            released.wait(30)
        if message:
            got[url].append(int(message.title))
        return None

    monkeypatch.setattr(sender, "send", send)
    box = outbox.Outbox()
    box.configure(["hung", "good", "bad"])
    for number in range(22):
        box.post(note(str(number)))
        wait_until(lambda n=number: n in got["good"] and hung.is_set(), interval=0.001)
    released.set()
    box.close()
    assert got == {"good": list(range(22)), "hung": [0, *range(2, 22)]}
    assert sorted(box.problems()) == [
        "alerts.urls[1] is 20 messages behind. The oldest was dropped.",
        "alerts.urls[3] is no URL.",
    ]


def test_the_command_says_how_to_add_a_url(tmp_path):
    (tmp_path / "config.toml").touch()
    with pytest.raises(UsageError, match=r"\[alerts\]"):
        alert.test(Options(tmp_path / "config.toml", None))
