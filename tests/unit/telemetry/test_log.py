import json
import os
import re
import sys

import pytest

from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.telemetry.log import Log, event_lines
from tests.support.ticks import tick

SNAPSHOT, DECISION = tick(reason=Reason.CPU_PEGGED)
HOLDING = Event(EventKind.DECISION, "Holding.", decision=DECISION, snapshot=SNAPSHOT, at=0)
FAILED = Event(EventKind.BOOT_FAILED, "It said:\n<0>\x1b[2J\r\x9b\u2028é\n", Level.ERROR, "w-2")


def logged(capfd, format, *events):
    log = Log(format)
    for event in events:
        log.event(event)
    return capfd.readouterr().err.splitlines()


def test_the_journal_gets_a_priority_on_every_line(capfd, monkeypatch):
    stream = os.fstat(sys.stderr.fileno())
    monkeypatch.setenv("JOURNAL_STREAM", f"{stream.st_dev}:{stream.st_ino}")
    assert logged(capfd, "text", HOLDING, FAILED) == [
        "<6>[cpu_pegged] Holding.",
        "<3>It said:",
        r"<3><0>\x1b[2J\r\x9b\u2028é",
    ]
    assert logged(capfd, "json", FAILED)[0].startswith("<3>{")


def test_anything_else_gets_a_time_even_if_the_variable_is_inherited(capfd, monkeypatch):
    monkeypatch.setenv("JOURNAL_STREAM", "1:1")
    first, second = logged(capfd, "text", FAILED)
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ERROR   It said:", first)
    assert second.startswith(first.removesuffix("It said:"))


def test_json_is_one_object_a_line(capfd):
    holding, failed = map(json.loads, logged(capfd, "json", HOLDING, FAILED))
    assert holding["time"] == "1970-01-01T00:00:00.000+00:00"
    assert (holding["reason"], holding["host"]) == ("cpu_pegged", None)
    assert holding["queue"]["waiting"] == 0
    assert (failed["level"], failed["worker"]) == ("error", "w-2")
    assert failed["message"] == FAILED.message


def test_logging_outlives_a_broken_stderr(capfd, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    broken = os.fdopen(writer, "w")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", broken)
        Log("text").event(FAILED)
        with pytest.raises(BrokenPipeError):
            broken.close()
        Log("text").event(FAILED)
        patch.setattr(sys, "stderr", None)
        Log("text").event(FAILED)
    assert len(logged(capfd, "text", HOLDING)) == 1


def test_a_containers_last_lines_follow_the_message_and_cannot_forge_one(capfd):
    event = Event(EventKind.BOOT_FAILED, "w-2 exited.", log_tail=("one", "two\n<0>\x1b[2J"))
    expected = ["w-2 exited. Its last log lines:", "  | one", r"  | two\n<0>\x1b[2J"]
    assert event_lines(event) == expected
    assert [line.partition("INFO    ")[2] for line in logged(capfd, "text", event)] == expected
    (line,) = logged(capfd, "json", event)
    assert json.loads(line)["message"].splitlines() == expected
