"""Stacks that are awkward to copy or to drain."""

import pytest

from tests.support import shapes
from tests.support.containers import environment_of, run_in
from tests.support.invariants import EAGER, layout, runners_by_worker, wait_for_layout
from tests.support.waiting import wait_until

pytestmark = pytest.mark.long


def wait_for_runners(stack, workers, each=1):
    def counts():
        return list(runners_by_worker(stack).values())

    wait_until(lambda: counts() == [each] * workers, 60, "their own runners", explain=counts)


def test_each_worker_keeps_its_own_runner_through_scaling_and_a_restart(stack, scaler):
    stack.start(runner=True, concurrency=5, timers=300)
    before = layout(stack)
    scaler.start(EAGER + "[workers]\nmax = 4")

    stack.burst(20, 1, "code")
    scaler.run("scale", "4")
    with stack.steady(2, [("code", 1)]):
        stack.wait_workers(4)
        wait_for_runners(stack, 4)
        assert [len(worker["sidecars"]) for worker in scaler.status()["workers"]] == [1] * 4
        scaler.run("scale", "2")
        stack.wait_workers(2)
        scaler.run("restart", check=True)
    stack.assert_nothing_lost()

    original, copy = stack.containers("runner")
    original.restart(timeout=0)
    copy.kill()
    wait_for_runners(stack, 2)

    scaler.stop()
    stack.compose("up", "--detach")
    assert layout(stack) == before


def test_a_launcher_starts_when_its_extra_answers_though_the_daemon_has_died(stack, scaler):
    stack.start(runner=True, timers=300)
    scaler.start(EAGER + "[workers]\nmin = 2")
    runner = wait_until(lambda: stack.containers("runner")[1:], 30, "the extra's runner")[0]
    scaler.kill()

    def processes():
        return [row[-1] for row in runner.top(ps_args="-efww")["Processes"]]

    def has_started():
        assert "sleep 5" not in processes(), "the launcher was too early, and waits for its poll"
        return any(process.endswith("start.js") for process in processes())

    wait_until(has_started, 60, "the JavaScript runner")
    stack.wait_workers(2)
    stack.burst(20, 1, "code")
    stack.assert_nothing_lost()


def test_runners_of_every_kind_are_copied_and_the_mains_is_left_alone(stack, scaler):
    inside = {
        **shapes.attach_runner({"environment": {}}, "worker"),
        "network_mode": "service:worker",
    }
    inside["environment"]["N8N_RUNNERS_TASK_BROKER_URI"] = "http://127.0.0.1:5679"
    of_main = shapes.attach_runner({"environment": {}}, "main")
    stack.start(runner=True, timers=300, services={"inside": inside, "main-runner": of_main})
    before, untouched = layout(stack), stack.container("main-runner")
    scaler.start(EAGER + "[workers]\nmin = 2")
    wait_for_runners(stack, 2, each=2)

    scaler.run("scale", "1")
    stack.wait_workers(1)
    old = stack.ids("worker", "runner", "inside")
    scaler.run("restart", check=True)
    wait_for_runners(stack, 1, each=2)
    wait_for_layout(stack, before)
    assert not old & stack.ids()
    fresh = stack.ids()
    stack.compose("up", "--detach")
    assert stack.ids() == fresh
    assert stack.containers("main-runner") == [untouched]
    stack.burst(4, 0, "code")
    stack.assert_nothing_lost()


def test_replicas_behind_one_runner_address_each_get_a_runner(stack, scaler):
    stack.start(workers=2, runner=True)
    scaler.start(EAGER)
    wait_until(lambda: min(runners_by_worker(stack).values()) >= 1, what="no worker without one")
    stack.burst(20, 1, "code")
    stack.assert_nothing_lost()


def test_a_silent_wrapped_worker_with_private_nodes_and_a_fixed_address(stack, scaler):
    def fix_address(definition):
        subnet = {"ipam": {"config": [{"subnet": "172.31.77.0/24"}]}}
        definition["networks"] = {"fixed": subnet}
        networks = {"default": {}, "fixed": {"ipv4_address": "172.31.77.10"}}
        definition["services"]["worker"]["networks"] = networks

    worker = {
        "entrypoint": ["sh", "-c"],
        "command": ["n8n worker --concurrency=3; sleep 600"],
        "volumes": None,
        "stop_signal": "SIGINT",
        "restart": "always",
        "logging": {"driver": "none"},
    }
    stack.start(worker=worker, worker_env={"N8N_LOG_LEVEL": "warn"}, edit=fix_address)
    original, before = stack.container("worker"), layout(stack)
    node = f"{shapes.N8N_FOLDER}/nodes/node_modules/n8n-nodes-mine"
    run_in(original, "sh", "-c", f"mkdir -p {node} && echo '{{}}' >{node}/kept")
    scaler.start(EAGER + "[workers]\nmax = 2")

    stack.burst(6, 9)
    _, extra = stack.wait_workers(2)
    assert run_in(extra, "stat", "-c", "%U", f"{node}/kept").strip() == "node"
    assert environment_of(extra)["N8N_LOG_LEVEL"] == "warn"
    scaler.wait_for_status(lambda s: [w["active_jobs"] for w in s["workers"]] == [3, 3])
    scaler.run("scale", "1")
    stack.assert_nothing_lost()
    wait_for_layout(stack, before)

    scaler.run("restart", check=True)
    wait_for_layout(stack, before)
    fresh = stack.container("worker")
    assert fresh != original
    networks = fresh.attrs["NetworkSettings"]["Networks"]
    assert networks[f"{stack.name}_fixed"]["IPAddress"] == "172.31.77.10"
    assert run_in(fresh, "cat", f"{node}/kept").strip() == "{}"


def test_numbered_services_with_an_injected_secret_and_json_logs_are_one_pool(stack, scaler):
    def numbered():
        env = {"N8N_LOG_FORMAT": "json", "QUEUE_BULL_REDIS_PASSWORD": None}
        env["QUEUE_BULL_REDIS_PASSWORD_FILE"] = "/run/secrets/redis"
        return shapes.worker_service(2, env=env) | {"secrets": ["redis"]}

    def add_secret(definition):
        # Compose writes such a secret into the container, where no mount shows it.
        definition["secrets"] = {"redis": {"environment": "SECRET"}}

    services = {"n8n-worker-1": numbered(), "n8n-worker-2": numbered()}
    files = {".env": f"SECRET={shapes.REDIS_PASSWORD}"}
    stack.start(workers=0, services=services, edit=add_secret, files=files)
    before = layout(stack)
    stack.burst(6, 6)
    scaler.start(EAGER + "[workers]\nmax = 3")

    stack.wait_workers(3)
    assert scaler.status()["bounds"]["min"] == 2
    stack.assert_nothing_lost()
    wait_for_layout(stack, before)
