"""The stack in compose/ and its lock workflow. The tests share one stack, booted once."""

import json
import re
import socket
import stat
from contextlib import closing
from http.client import HTTPConnection

import pytest
import redis

from tests.support import sink, workflows
from tests.support.containers import addresses, environment_of, logs_of, remove, run_in, service_of
from tests.support.environment import N8N_IMAGE
from tests.support.invariants import EAGER
from tests.support.lock_workflow import LockWorkflow
from tests.support.project import Project
from tests.support.reference import ReferenceStack
from tests.support.waiting import wait_until

pytestmark = pytest.mark.long

SERVICES = {"nginx", "main", "webhook", "worker", "runner", "postgres", "redis"}
ADD_ONLY = ("up", "--detach", "--no-deps", "--no-recreate")
ACCEPTED, DUPLICATE, NO_KEY = (202, "accepted"), (200, "duplicate"), (400, "no_key")


@pytest.fixture(scope="module")
def reference(shared_stack, tmp_path_factory):
    shared_stack.down()
    stack = ReferenceStack(tmp_path_factory.mktemp("reference"))
    try:
        stack.start()
        override = {"services": {"sink": sink.service()}}
        (stack.folder / "compose.override.yaml").write_text(json.dumps(override))
        stack.compose(*ADD_ONLY, "sink")
        for workflow in workflows.standalone_workflows():
            stack.editor.publish(workflow)
        yield stack
    finally:
        stack.down()


def upstreams(reference, path):
    """The addresses that nginx gave requests for this path to, by its access log."""
    lines = [line.split() for line in logs_of(reference.container("nginx")).splitlines()]
    return [line[-1].partition(":")[0] for line in lines if line[3:4] == [path]]


@pytest.fixture(autouse=True)
def forget_earlier_requests(reference):
    reference.load.requests.clear()


def readiness(container):
    with closing(HTTPConnection(addresses(container)[0], 5678, timeout=5)) as http:
        http.request("GET", "/healthz/readiness")
        return http.getresponse().status


def test_it_comes_up_healthy_with_only_nginx_published(reference):
    containers = reference.containers(*SERVICES)

    health = {service_of(each): each.attrs["State"]["Health"]["Status"] for each in containers}
    assert health == dict.fromkeys(SERVICES, "healthy")
    assert [service_of(each) for each in containers if any(each.ports.values())] == ["nginx"]
    assert reference.published_address()[0] == "127.0.0.1"
    for container in containers:
        assert "max-size" in container.attrs["HostConfig"]["LogConfig"]["Config"]
    for container in reference.containers("main", "webhook", "worker"):
        n8n_timer = int(environment_of(container)["N8N_GRACEFUL_SHUTDOWN_TIMEOUT"])
        assert container.attrs["Config"]["StopTimeout"] > n8n_timer + 2


def test_secrets_are_generated_once_and_kept_private(reference):
    secrets, containers = reference.secrets, reference.containers()

    reference.run_up_script()

    assert reference.secrets == secrets
    assert reference.containers() == containers
    assert len(set(secrets)) == len(secrets)
    assert all(len(secret) >= 32 for secret in secrets)
    assert stat.S_IMODE(reference.env_file.stat().st_mode) == 0o600


def test_redis_needs_its_password_and_keeps_jobs(reference):
    address = reference.address("redis")
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(address, retry=None).ping()

    settings = redis.Redis(address, password=reference.settings["REDIS_PASSWORD"]).config_get()

    assert (settings["maxmemory-policy"], settings["appendonly"]) == ("noeviction", "yes")
    assert int(settings["maxmemory"]) > 0


@pytest.mark.parametrize(
    ("path", "service"),
    [
        ("/webhook/x", "webhook"),
        ("/webhook-waiting/1", "webhook"),
        ("/webhook-waiting-slack", "webhook"),
        ("/form/x", "webhook"),
        ("/form-waiting/1", "webhook"),
        ("/mcp/x", "webhook"),
        ("/chat", "webhook"),
        ("/webhook-test/x", "main"),
        ("/form-test/x", "main"),
        ("/mcp-test/x", "main"),
        ("/mcp-server/http", "main"),
        ("/rest/settings", "main"),
        ("/", "main"),
    ],
)
def test_routing(reference, path, service):
    reference.request("GET", path)

    assert wait_until(lambda: upstreams(reference, path), 5)[-1] == reference.address(service)


def test_websockets_pass(reference):
    handshake = (
        "GET /chat?sessionId=1&executionId=1 HTTP/1.1\r\nHost: localhost\r\n"
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        f"Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n"
    )
    with socket.create_connection(reference.published_address(), timeout=10) as connection:
        connection.sendall(handshake.encode())
        assert connection.recv(1024).startswith(b"HTTP/1.1 101 ")


def test_workflows_see_the_body_and_the_forwarded_headers(reference):
    hook = workflows.hook("echo", responseMode="lastNode")
    hook["parameters"]["httpMethod"] = "POST"
    reference.editor.publish(workflows.chain("echo", hook))
    body = {"large": "x" * 2_000_000}  # above nginx's default limit
    headers = {"Host": "n8n.example.com", "X-Forwarded-Proto": "https"}

    seen = reference.request("POST", "/webhook/echo?a=b%20c", json=body, headers=headers).json()

    assert (seen["body"], seen["query"]) == (body, {"a": "b c"})
    assert seen["headers"]["x-forwarded-host"] == "n8n.example.com"
    assert seen["headers"]["x-forwarded-proto"] == "https"
    assert seen["headers"]["x-forwarded-for"]


def test_queue_metrics_are_on_but_not_public(reference):
    inside = run_in(reference.container("main"), "wget", "-qO-", "http://127.0.0.1:5678/metrics")

    assert "n8n_scaling_mode_queue_jobs_waiting" in inside
    for path in ("/metrics", "/metrics/", "/METRICS"):
        assert reference.request("GET", path).status_code == 404


def test_doctor_finds_nothing_wrong(reference, make_scaler):
    report = make_scaler(reference.name, reference.secrets).run("doctor", "--json", check=True)

    assert {finding["severity"] for finding in json.loads(report.stdout)["findings"]} == {"info"}


def test_processors_scale_out_restart_and_scale_in_with_no_failed_request(reference, make_scaler):
    scaler = make_scaler(reference.name, reference.secrets)
    config = EAGER + "[workers]\nmax = 1\n[webhooks]\nmax = 2\ncpu_percent = {}"
    originals = reference.containers("webhook", "worker")

    def states():
        return [processor["state"] for processor in scaler.status()["webhook_processors"]]

    mix = [("plain", 0)] * 7 + [("code", 0), ("respond", 1)]
    with reference.load.steady(8, mix, at_most_seconds=240):
        scaler.start(config.format(2))
        wait_until(lambda: states() == ["ready", "ready"], 60, interval=1, explain=states)
        assert "[processors_busy]" in scaler.log
        extra = reference.containers("webhook")[1]
        wait_until(lambda: addresses(extra)[0] in upstreams(reference, "/webhook/plain"))
        scaler.run("restart", check=True)
        scaler.configure(config.format(100))
        scaler.reload()
        wait_until(lambda: states() == ["ready"], 60, interval=1, explain=states)

    reference.executions.assert_nothing_lost()
    assert not {extra, *originals} & set(reference.containers())


def test_no_request_fails_or_repeats_while_the_pool_changes(reference):
    (old,) = reference.containers("webhook")
    # Docker gives a removed processor's address to the next one.
    past = len(upstreams(reference, "/webhook/plain"))
    mix = [("plain", 0)] * 7 + [("code", 0), ("respond", 1)]

    with reference.load.steady(10, mix, at_most_seconds=90) as sent:
        reference.compose(*ADD_ONLY, "--scale", "webhook=2", "webhook")
        (new,) = set(reference.containers("webhook")) - {old}
        wait_until(lambda: addresses(new)[0] in upstreams(reference, "/webhook/plain")[past:], 60)
        reference.load.burst(4, 3, "respond")
        old.kill("SIGTERM")
        # It has to leave the pool while it still answers, or the last requests meet its exit.
        wait_until(lambda: readiness(old) == 503, 5, interval=0.05)
        assert old.wait(timeout=30)["StatusCode"] == 0
        old.remove()
        sent_before = len(sent)
        wait_until(lambda: len(sent) > sent_before + 20)

    reference.executions.assert_nothing_lost()


# Says once that it is ready, having already closed its port: a stop at the worst instant.
VANISHING_PROCESSOR = """
const server = require('http').createServer((_, response) => {
  server.close();
  setTimeout(() => response.end(), 50);
}).listen(5678);
setTimeout(() => {}, 60000);
"""


def test_a_request_that_was_never_sent_goes_to_another_processor(reference):
    vanishing = {
        "image": N8N_IMAGE,
        "entrypoint": ["node", "-e", VANISHING_PROCESSOR],
        "networks": {"default": {"aliases": ["webhook"]}},
    }
    file = reference.folder / "vanishing.yaml"
    file.write_text(json.dumps({"services": {"vanishing": vanishing}}))
    reference.compose("-f", file, "up", "--detach")
    first_try = f" {reference.address('vanishing')}:5678 : "

    def was_chosen():
        reference.load.send()
        return first_try in logs_of(reference.container("nginx"), tail=5)

    wait_until(was_chosen)
    remove(reference.container("vanishing"))

    reference.executions.assert_nothing_lost()


def test_a_request_cut_by_a_dying_processor_is_not_delivered_again(reference):
    (doomed,) = reference.containers("webhook")
    (request,) = reference.load.burst(1, 20, "respond")
    wait_until(lambda: reference.sink.counts()[request.id])
    reference.compose(*ADD_ONLY, "--scale", "webhook=2", "webhook")
    (spare,) = set(reference.containers("webhook")) - {doomed}

    def spare_serves():
        reference.request("GET", "/webhook/unknown")
        return addresses(spare)[0] in upstreams(reference, "/webhook/unknown")

    wait_until(spare_serves)
    doomed.remove(force=True)

    wait_until(lambda: not request.pending)
    assert request.status == 502
    assert reference.sink.counts()[request.id] == 1


@pytest.fixture(scope="module")
def second_server(reference):
    """The worker-only project, on the first one's network in place of a private one."""
    project = Project(reference.folder / "second-server")
    settings = reference.env_file.read_text()
    (project.folder / ".env").write_text(f"{settings}PRIVATE_ADDRESS=first-server\n")
    hosts = {"DB_POSTGRESDB_HOST": "postgres", "QUEUE_BULL_REDIS_HOST": "redis"}
    override = {
        "services": {"worker": {"environment": hosts}},
        "networks": {"default": {"name": f"{reference.name}_default", "external": True}},
    }
    (project.folder / "compose.override.yaml").write_text(json.dumps(override))
    yield project
    project.down()


def test_the_second_server_defines_the_same_worker_and_runner(reference, second_server):
    first, second = (
        json.loads(project.compose("config", "--format", "json").stdout)["services"]
        for project in (reference, second_server)
    )

    assert second.keys() == {"worker", "runner"}
    for name in second:
        assert second[name] | {"depends_on": None} == first[name] | {"depends_on": None}


def test_stores_are_shared_on_the_private_address_only(reference):
    arguments = ("-f", "compose.yaml", "-f", "compose.share.yaml", "config", "--format", "json")

    shared = reference.compose(*arguments, env={"PRIVATE_ADDRESS": "10.0.0.1"})

    services = json.loads(shared.stdout)["services"]
    for name in ("postgres", "redis"):
        assert [port["host_ip"] for port in services[name]["ports"]] == ["10.0.0.1"]
    assert "PRIVATE_ADDRESS" in reference.compose(*arguments, check=False).stderr


@pytest.fixture(scope="module")
def lock_workflow(reference, second_server):
    # These workers get no runners of their own, which only Code nodes would need.
    second_server.compose(*ADD_ONLY, "--scale", "worker=2", "worker")
    workers = reference.containers("worker") + second_server.containers("worker")
    assert len(workers) == 3
    wait_until(lambda: all("worker is now ready" in logs_of(worker) for worker in workers), 90)
    return LockWorkflow(reference, workers)


@pytest.fixture
def lock(lock_workflow):
    lock_workflow.reset()
    return lock_workflow


def started_executions(worker):
    return {int(id) for id in re.findall(r"Worker started execution (\d+)", logs_of(worker))}


def test_fifty_simultaneous_deliveries_of_one_key_run_the_section_once(lock):
    answers = lock.deliver(*[{"key": "order", "seconds": 1}] * 50)
    assert sorted(answers) == [DUPLICATE] * 49 + [ACCEPTED]
    assert lock.outcomes() == ["success"] * 50
    ours = {row["id"] for row in lock.executions()}
    assert all(ours & started_executions(worker) for worker in lock.workers)

    assert lock.deliver({"key": "order"}) == [DUPLICATE]

    assert lock.outcomes() == ["success"] * 51
    assert lock.journal() == ["enter order", "leave order"]


def test_different_deliveries_of_one_key_take_turns(lock):
    lock.deliver(*[{"key": "order", "delivery": name, "seconds": 0.3} for name in "abcdef"])

    assert lock.outcomes() == ["success"] * 6
    order = [entry.split()[1] for entry in lock.journal()[::2]]
    assert sorted(order) == list("abcdef")
    assert lock.journal() == [f"{event} {name}" for name in order for event in ("enter", "leave")]


def test_different_keys_run_in_parallel(lock):
    lock.deliver(*[{"key": key, "seconds": 3} for key in "abcdef"])

    assert lock.outcomes() == ["success"] * 6
    assert [entry.split()[0] for entry in lock.journal()] == ["enter"] * 6 + ["leave"] * 6


def test_a_failed_section_frees_its_key_and_may_be_retried(lock):
    lock.deliver({"key": "order", "fail": True})
    assert lock.outcomes() == ["error"]
    assert not lock.redis.exists("lock:order")

    assert lock.deliver({"key": "order"}) == [ACCEPTED]

    assert lock.outcomes() == ["error", "success"]
    assert lock.journal() == ["enter order", "enter order", "leave order"]


def test_a_delivery_without_a_key_is_refused(lock):
    assert lock.deliver({"delivery": "a"}) == [NO_KEY]

    assert lock.outcomes() == ["error"]
    assert lock.journal() == []


def test_a_holder_that_overstays_leaves_its_successors_lock_alone(lock):
    lock.deliver({"key": "order", "delivery": "slow", "seconds": lock.LOCK_SECONDS + 2.5})
    lock.wait_for("enter slow")
    lock.deliver({"key": "order", "delivery": "next", "seconds": 4})

    wait_until(lambda: lock.executions()[0]["status"] == "success")

    assert lock.journal() == ["enter slow", "enter next", "leave slow"]
    assert lock.redis.exists("lock:order")
    assert lock.outcomes() == ["success"] * 2


def test_a_killed_holders_lock_expires_although_a_contender_polls(lock):
    lock.deliver({"key": "order", "delivery": "killed", "seconds": 60})
    lock.wait_for("enter killed")
    (execution,) = lock.executions()
    (holder,) = [each for each in lock.workers if execution["id"] in started_executions(each)]
    holder.kill()

    assert lock.deliver({"key": "order", "delivery": "next"}) == [ACCEPTED]

    assert lock.redis.exists("lock:order")
    lock.wait_for("leave next")
    assert lock.journal() == ["enter killed", "enter next", "leave next"]
