"""The real script, on files written as n8n writes them."""

import json
import subprocess
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from n8n_scaler.n8n import event_log
from n8n_scaler.n8n.event_log import EventLog
from n8n_scaler.runtime.container import Mount
from n8n_scaler.runtime.interface import Output
from tests.support.workers import START, instance

FULL_PATH = "N8N_EVENTBUS_LOGWRITER_LOGFULLPATH"


@pytest.fixture
def log(tmp_path):
    worker, printed = instance({FULL_PATH: f"{tmp_path}/events.log"}), []

    def execute(_, command):
        done = subprocess.run(command, capture_output=True, text=True)
        printed.append(done.stdout)
        return Output(done.returncode, done.stdout)

    def write(second, event, execution, file="events", **payload):
        stamp = datetime.fromtimestamp(START + second, UTC).isoformat(timespec="milliseconds")
        payload = {"executionId": str(execution), "mode": "integrated", **payload}
        message = {"id": "x", "ts": stamp, "eventName": f"n8n.{event}", "payload": payload}
        with (tmp_path / f"{file}.log").open("a") as stream:
            print(json.dumps(message, separators=(",", ":")), file=stream)

    def read(before=None):
        return event_log.read(SimpleNamespace(execute=execute), worker, before or EventLog())

    return SimpleNamespace(write=write, read=read, printed=printed, folder=tmp_path)


def test_what_began_in_this_run_and_has_not_ended_is_unfinished(log):
    log.write(-5, "workflow.started", 1, "events-1")
    log.write(1, "workflow.started", 2, "events-1")
    log.write(2, "workflow.started", 3, "events-1")
    log.write(3, "workflow.failed", 3, errorMessage="private")
    log.write(4, "node.finished", 2)
    found = log.read()
    assert list(found.unfinished) == [2]
    assert (found.ran, found.complete_since) == ({3: START + 3}, 0)
    assert "private" not in log.printed[0]


def test_jobs_and_children_are_known_before_they_begin(log):
    log.write(1, "queue.job.dequeued", 1)
    log.write(3, "node.started", 1, nodeType="n8n-nodes-base.executeWorkflow")
    log.write(4, "node.finished", 1, nodeType="n8n-nodes-base.set")
    first = log.read()
    assert (set(first.ran), first.last_call, first.names_children) == ({1}, START + 3, False)
    assert first.last_write == pytest.approx(time.time(), abs=60)

    log.write(5, "audit.workflow.executed", 2, source="integrated", userEmail="private")
    log.write(5, "audit.workflow.executed", 3, source="integrated")
    log.write(6, "workflow.started", 3)
    log.write(7, "queue.job.enqueued", 4)
    log.write(7, "audit.workflow.executed", 4, source="error")
    found = log.read(first)
    assert (found.starting, list(found.unfinished)) == ({2: START + 5}, [3])
    assert (set(found.ran), found.queued) == ({1, 2, 3}, {4: START + 7})
    assert found.names_children
    assert "private" not in log.printed[1]


def test_a_workflows_name_cannot_end_an_execution(log):
    forged = '"ts":"2027-01-15T08:00:09Z","eventName":"n8n.workflow.success","executionId":"2"'
    log.write(1, "workflow.started", 2, workflowName=forged)
    assert list(log.read().unfinished) == [2]


def test_a_later_read_takes_only_what_is_new_and_survives_a_rotation(log):
    log.write(1, "workflow.started", 1)
    for execution in range(2, 500):
        log.write(2, "workflow.success", execution)
    first = log.read()
    log.write(3, "workflow.started", 600)
    second = log.read(first)
    assert list(second.unfinished) == [1, 600]
    assert len(log.printed[1]) < len(log.printed[0]) / 10

    log.write(4, "workflow.success", 1)
    (log.folder / "events.log").rename(log.folder / "events-1.log")
    log.write(5, "workflow.started", 700)
    assert list(log.read(second).unfinished) == [600, 700]


def test_a_log_whose_beginning_may_be_gone_says_from_when_it_is_complete(log):
    log.write(50, "node.started", 1, "events-3")
    log.write(90, "node.finished", 1)
    assert log.read().complete_since == START + 50


def test_a_missing_log_is_unknown_and_not_empty(log):
    assert log.read() is None


def test_workers_share_a_log_only_on_one_volume_under_one_name():
    def location(number, env, image="n8nio/n8n:2.38.5"):
        mounts = (Mount("/home/node/.n8n", "/volumes/n8n"),)
        return event_log.location(instance(env, number, mounts=mounts, user="node", image=image))

    private = {FULL_PATH: "/tmp/own.log"}
    assert location(1, {}) == location(2, {}) == "/volumes/n8n/n8nEventLog-worker"
    assert location(1, private) != location(2, private)
    assert location(1, private, "n8nio/n8n:1.123.0") == location(2, {})
