"""The scaler in its own container, built from the real Dockerfile, beside stand-ins for n8n."""

import json
import os
import signal

import psutil
import pytest

from tests.support import image, shapes
from tests.support.containers import remove
from tests.support.image import ScalerService
from tests.support.stand_in import StandIn, n8n, redis_server
from tests.support.waiting import assert_stays, wait_until

pytestmark = pytest.mark.long

STARTED = "Found the project"
# Stops inside a fence, as a daemon that is about to be killed there.
FENCE = """
import time
from n8n_scaler.config.schema import Settings
from n8n_scaler.controller.fence_container import watched
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.n8n.queue import Queue
from n8n_scaler.runtime.docker import connect

runtime = connect()
queue = Queue(discover(runtime, Settings()).redis)
with watched(runtime, queue, "token", 10):
    queue.fence("token", SECONDS)
    time.sleep(600)
"""


@pytest.fixture
def project(own_stack):
    project = own_stack(StandIn)
    yield project
    project.remove_containers()
    wait_until(lambda: not ScalerService(project).watchdogs(), 20, "the watchdogs to go")


def up(project, scaler, network="default", redis=(), **top_level):
    place = {"networks": [network]}
    services = {"worker": n8n("worker", **place), "redis": redis_server(*redis, **place)}
    project.up(services | {"scaler": scaler}, volumes={"scaler": {}}, **top_level)
    return ScalerService(project)


def test_it_finds_its_stack_and_reads_it_through_the_socket_alone(project, own_stack, make_scaler):
    other = own_stack(StandIn).up({"worker": n8n("worker"), "redis": redis_server()})
    variables = n8n()["environment"] | {
        "N8N_RUNNERS_TASK_BROKER_URI": "http://worker:5679",
        "N8N_SCALER_WORKERS_MAX": "1",
    }
    service = image.service(environment=variables, hostname="n8n-worker", mem_limit="300m")
    scaler = up(project, service, "private", networks={"private": {"internal": True}})
    project.enqueue(3)
    scaler.wait_for_log(STARTED)

    def measured():
        status = scaler.status()
        return status["workers"][0]["cpu_percent"] is not None and status

    status = wait_until(measured, 40)
    assert (status["project"], status["daemon"]["running"]) == (project.name, True)
    assert (status["queue"]["waiting"], status["bounds"]["max"]) == (3, 1)
    assert status["host"]["cores"] == os.cpu_count()
    assert status["host"]["memory_total_bytes"] == psutil.virtual_memory().total
    (worker,) = status["workers"]
    assert worker["sidecars"] == [] and 2**20 < worker["memory_bytes"] < 200 * 2**20
    assert worker["cpu_percent"] < 50

    health = scaler.container.attrs["Config"]["Healthcheck"]["Test"][1:]
    assert scaler.container.exec_run(health).exit_code == 0
    tables = scaler.container.exec_run(["cat", "/proc/net/tcp", "/proc/net/tcp6"]).output.decode()
    docker_dns = "0B00007F"
    assert not [row for row in tables.splitlines() if " 0A " in row and docker_dns not in row]

    listed = make_scaler(None).run("status", "--all", "--json").stdout
    daemons = {each["project"]: each.get("daemon") for each in json.loads(listed)}
    assert daemons[project.name]["running"] and not daemons[other.name]["running"]

    assert "not part of" in scaler.run("--project", other.name, "status", status=1)
    assert f"{project.folder}:{project.folder}:ro" in scaler.run("deploy", status=1)

    scaler.run("pause")
    project.compose("up", "--detach", "--force-recreate", "scaler")
    scaler.wait_for_log(STARTED)
    assert scaler.status()["paused"]
    assert not any(secret in scaler.log for secret in shapes.SECRETS)


@pytest.mark.parametrize(
    ("ending", "seconds"),
    # A fence that outlasts the test, where only the watchdog can end it.
    [(remove, 600), (lambda container: container.pause(), 3)],
    ids=["removed", "frozen"],
)
def test_no_job_is_stranded_when_it_ends_inside_a_fence(project, ending, seconds):
    script = FENCE.replace("SECONDS", str(seconds))
    scaler = up(project, image.service(entrypoint=["sleep", "600"]))
    project.enqueue(3)
    scaler.container.exec_run(["python3", "-c", script], detach=True)
    with project.redis() as redis:
        wait_until(lambda: redis.llen("bull:jobs:paused") == 3, 60, "the fence", interval=0.05)
        (watchdog,) = scaler.watchdogs()
        described = json.dumps(project.docker.api.inspect_container(watchdog["Id"]))
        assert shapes.REDIS_PASSWORD not in described

        ending(scaler.container)

        wait_until(lambda: redis.lrange("bull:jobs:wait", 0, -1) == [b"3", b"2", b"1"], 20)
        assert not redis.exists("bull:jobs:meta-paused", "bull:jobs:paused")


def test_it_never_acts_together_with_a_daemon_on_the_host(project, make_scaler):
    scaler = up(project, image.service(profiles=["later"]))
    host = make_scaler(project.name)
    host.start().popen.send_signal(signal.SIGSTOP)

    project.compose("up", "--detach", "scaler")
    scaler.wait_for_log("on the host is still at work")
    assert_stays(lambda: STARTED not in scaler.log, 3)
    health = scaler.container.attrs["Config"]["Healthcheck"]["Test"][1:]
    assert scaler.container.exec_run(health).exit_code == 1

    host.daemon.popen.send_signal(signal.SIGCONT)
    assert host.daemon.wait() == 1 and scaler.container.name in host.log
    scaler.wait_for_log(STARTED)
    refused = host.run("restart")
    assert refused.returncode == 1 and f"exec -it {scaler.container.name}" in refused.stderr
    second = project.compose("run", "--rm", "scaler", "retire", check=False)
    assert second.returncode == 1 and "looks after" in second.stdout + second.stderr

    waiting = host.spawn("run", "--wait")
    waiting.wait_for_log("Waiting: The container")
    scaler.container.kill()
    waiting.wait_for_log(STARTED)


def test_two_containers_get_one_worker_where_there_is_room_for_one(project, own_stack, tmp_path):
    budget = (available := psutil.virtual_memory().available) // 4
    variables = {
        "N8N_SCALER_WORKERS_MEMORY": f"{budget}b",
        "N8N_SCALER_LIMITS_MEMORY_RESERVE": f"{available - int(3.5 * budget)}b",
        "N8N_SCALER_LIMITS_CPU_PERCENT": "100",
    }
    projects = [project, own_stack(StandIn)]
    scalers = [up(each, image.service(shared=tmp_path, environment=variables)) for each in projects]
    for scaler in scalers:
        scaler.wait_for_log(STARTED)

    for each in projects:
        each.enqueue(40)

    def workers():
        return sum(len(each.containers("worker", stopped=True)) for each in projects)

    wait_until(lambda: workers() > 2)
    for scaler in scalers:
        scaler.wait_for_log("memory_low")
    assert_stays(lambda: workers() == 3, 3)


def test_it_gives_the_host_time_where_redis_hides_its_clients(project):
    acl = ["--user", "default", "on", f">{shapes.REDIS_PASSWORD}", "~*", "&*", "+@all", "-client"]
    scaler = up(project, image.service(), redis=acl)
    assert_stays(lambda: STARTED not in scaler.log, 8)
    scaler.wait_for_log(STARTED)
