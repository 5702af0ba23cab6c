"""Following a rollout, against a daemon that answers from a script."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from n8n_scaler.cli import rollout
from n8n_scaler.control.client import NotRunning, Unresponsive
from n8n_scaler.control.messages import Outcome, RolloutProgress, RolloutStarted, StartRollout
from n8n_scaler.domain.errors import ScalerError
from tests.support.environment import REPOSITORY

REPLACED = Outcome(True, "Replaced 2 containers.")


class ScriptedClient:
    """Each answer is a function of this client, which may change its state or raise."""

    def __init__(self, *script):
        self.script, self.requests = list(script), []
        self.answered_by, self.lines, self.step, self.outcome = "first", [], "", None

    def ask(self, request, _expected):
        self.requests.append(request)
        if isinstance(request, StartRollout):
            return RolloutStarted("id")
        self.script.pop(0)(self)
        return RolloutProgress(tuple(self.lines[request.seen :]), self.step, self.outcome)

    @property
    def cancels(self):
        return [request.cancel for request in self.requests[1:]]


def now(**state):
    return lambda client: vars(client).update(state)


def signalled(*numbers):
    return lambda _: [signal.raise_signal(number) for number in numbers]


def failing(error):
    def fail(_):
        raise error

    return fail


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(rollout, "POLL_SECONDS", 0)


@pytest.mark.parametrize(("ok", "status"), [(True, 0), (False, 1)])
def test_each_line_and_each_step_is_printed_once(capsys, ok, status):
    client = ScriptedClient(
        now(lines=["[red]one"], step="w-1: booting for 1 s"),
        now(step="w-1: booting for 2 s"),
        now(step="w-2: draining"),
        now(lines=["[red]one", "two"], outcome=Outcome(ok, "Over.")),
    )
    assert rollout.roll_out(client, deploy=True, force=False) == status
    assert client.requests[0] == StartRollout(deploy=True, force=False)
    assert capsys.readouterr().err == "[red]one\nw-1: booting for 1 s\nw-2: draining\ntwo\nOver.\n"


@pytest.mark.parametrize(
    ("number", "cancels"), [(signal.SIGINT, True), (signal.SIGTERM, True), (signal.SIGHUP, False)]
)
def test_which_signals_cancel(number, cancels):
    client = ScriptedClient(signalled(number), now(outcome=REPLACED))
    assert rollout.roll_out(client, False, False) == 0
    assert client.cancels == [False, cancels]


def test_a_quick_second_interrupt_leaves_only_once_the_daemon_has_heard_of_the_first():
    client = ScriptedClient(signalled(signal.SIGINT, signal.SIGINT), now())
    with pytest.raises(ScalerError, match="No longer waiting"):
        rollout.roll_out(client, False, False)
    assert client.cancels == [False, True]


def test_a_restarted_daemon_is_followed_from_its_first_line(capsys):
    client = ScriptedClient(
        now(lines=["one", "two"]),
        failing(Unresponsive(7)),
        failing(NotRunning()),
        now(answered_by="second", lines=["three"], outcome=REPLACED),
        now(),
    )
    assert rollout.roll_out(client, False, False) == 0
    assert capsys.readouterr().err.splitlines() == [
        "one",
        "two",
        "The daemon does not answer. Waiting for it to come back.",
        "three",
        "Replaced 2 containers.",
    ]


def test_a_daemon_that_stays_away_leaves_the_rollout_to_the_next(monkeypatch):
    monkeypatch.setattr(rollout, "RESTART_PATIENCE", -1)
    with pytest.raises(ScalerError, match="next daemon carries the rollout on"):
        rollout.roll_out(ScriptedClient(failing(NotRunning())), False, False)


@pytest.mark.parametrize("channel", [pty.openpty, os.pipe])
def test_a_rollout_outlasts_its_terminal_or_pipe(channel):
    program = """
from tests.unit.cli.test_rollout import *
script = lambda _: input("?"), now(lines=["one"], step="draining"), now(outcome=REPLACED)
sys.exit(rollout.roll_out(ScriptedClient(*script), False, False))
"""
    ours, theirs = channel()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": theirs}
    with subprocess.Popen([sys.executable, "-c", program], cwd=REPOSITORY, **pipes) as process:
        os.close(theirs)
        assert process.stdout.read(1) == b"?"
        os.close(ours)
        process.send_signal(signal.SIGHUP)
        process.communicate(b"\n")
    assert process.returncode == 0
