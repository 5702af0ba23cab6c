"""What runs, and what went wrong, by name."""

import json
import re

import pytest

from tests.support.faults import signal_n8n
from tests.support.invariants import EAGER
from tests.support.receiver import Receiver
from tests.support.waiting import wait_until
from tests.support.workflows import id_of

ONE_WORKER = EAGER + "[workers]\nmax = 1\n"


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def alerting(receiver):
    return f'[alerts]\nurls = ["{receiver.url}"]\n'


def loads(status):
    return {each["name"]: (each["running"], each["waiting"]) for each in status["workflows"]}


def unfinished(stack):
    return {
        row["id"] for row in stack.sql("SELECT id FROM execution_entity WHERE status = 'running'")
    }


def test_status_names_a_workflow_and_a_kill_names_what_it_cost(stack, scaler, receiver):
    stack.start()
    stack.burst(25, 60, "plain")
    stack.executions.wait_running(10)
    assert loads(scaler.status()) == {"plain": (10, 15)}
    scaler.start(ONE_WORKER + alerting(receiver))
    status = scaler.wait_for_status(lambda status: loads(status) == {"plain": (10, 15)})
    running = unfinished(stack)
    assert {each["id"] for each in status["workers"][0]["executions"]} == running
    assert status["main"]["state"] == "up"
    assert re.search(r"^plain +10 +15 ", scaler.run("status").stdout, re.M)
    scaler.run("pause")

    stack.container("worker").kill()

    (alert,) = wait_until(lambda: receiver.alerts, what="an alert")
    assert (
        'was killed. That cost 10 executions, which n8n will not run again: 10 of "plain"'
        in alert["message"]
    )
    links = re.findall(rf"/workflow/{id_of('plain')}/executions/(\d+)", alert["message"])
    assert set(map(int, links)) == running
    status = scaler.status()
    assert (status["queue"]["active"], status["queue"]["lost"]) == (0, 10)
    assert loads(status) == {"plain": (0, 15)}
    scaler.stop()
    assert scaler.status()["queue"]["lost"] == 10
    (incident,) = json.loads(scaler.run("report", "--json", check=True).stdout)["incidents"]
    assert {(e["id"], e["workflow_name"]) for e in incident["executions"]} == {
        (id_, "plain") for id_ in running
    }
    assert scaler.run("history", "--problems").stdout.count("/executions/") == 10
    assert len(receiver.alerts) == 1


@pytest.mark.long
def test_a_frozen_main_gives_one_alert_and_one_when_it_is_back(stack, scaler, receiver):
    stack.start()
    scaler.start(alerting(receiver))
    main = stack.container("main")
    signal_n8n(main, "STOP")
    try:
        wait_until(lambda: receiver.alerts, 45, "an alert")
        assert scaler.status()["main"]["state"] == "hung"
    finally:
        signal_n8n(main, "CONT")
    wait_until(lambda: len(receiver.alerts) > 1, 30, "a second alert")
    assert [alert["type"] for alert in receiver.alerts] == ["failure", "success"]
    assert "does not answer" in receiver.alerts[0]["message"]


@pytest.mark.long
def test_running_out_of_memory_is_called_that_and_costs_subworkflows_too(stack, scaler):
    """Docker restarts the worker at once, and then no longer shows why it ended."""
    stack.start(
        runner=True,
        worker={
            "restart": "always",
            "mem_limit": "700m",
            "memswap_limit": "700m",
            "shm_size": "1g",
        },
    )
    scaler.start(ONE_WORKER)
    stack.burst(2, 60, "unawaited")
    stack.burst(1, 60, "plain")
    expected = {"child": (2, 0), "plain": (1, 0)}
    scaler.wait_for_status(lambda status: loads(status) == expected)
    scaler.wait_for_status(lambda status: status["workers"][0]["runner_connected"])

    fill = f"head -c {700 * 2**20} /dev/zero >/dev/shm/ballast"
    stack.container("worker").exec_run(["sh", "-c", fill])

    scaler.wait_for_log(r'ran out of memory .* cost 3 executions.*: 2 of "child", 1 of "plain"\.')
    scaler.wait_for_status(lambda status: status["queue"]["lost"] == 1 and not loads(status))


@pytest.mark.long
def test_another_tool_that_scales_is_given_way_to_and_its_harm_is_named(stack, scaler):
    stack.start(concurrency=1)
    scaler.start(EAGER)
    scaler.scale(2)
    for change in range(3):
        stack.wait_workers(2)
        if change == 2:
            stack.burst(2, 60, "plain")
            scaler.wait_for_status(lambda s: [w["active_jobs"] for w in s["workers"]] == [1, 1])
        stack.compose("up", "--detach", "--timeout", "1", "--scale", "worker=1", "worker")
    scaler.wait_for_log(r'not by n8n-scaler\. That cost 1 execution.*: 1 of "plain"')
    scaler.wait_for_reason("other_scaler")
    assert len(stack.workers()) == 1


def test_reload_says_whether_the_file_was_accepted(stack, scaler):
    stack.start()
    assert "not running" in scaler.run("reload").stderr
    scaler.start(ONE_WORKER)

    scaler.configure("[workers]\nmaximum = 2")
    refused = scaler.run("reload")
    assert (refused.returncode, refused.stderr.count("workers.maximum")) == (1, 1)

    scaler.configure('[workers]\nmax = 2\n[[schedule]]\ncron = "0 0 29 2 *"\nduration = 1\nmin = 3')
    accepted = scaler.run("reload", check=True)
    assert "min = 3, which is above workers.max = 2" in accepted.stderr
    assert scaler.status()["bounds"]["max"] == 2
