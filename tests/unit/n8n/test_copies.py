"""The variables and timers that make a copy of n8n safe."""

from types import SimpleNamespace

import pytest

from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n import copies
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Process
from n8n_scaler.n8n.sidecars import BROKER_URI, starts_runner
from tests.support.inspections import created, inspected

TIMEOUT = "N8N_GRACEFUL_SHUTDOWN_TIMEOUT"
LAUNCHER = "/usr/local/bin/task-runner-launcher"


def extra_runner(model, worker, shell=True):
    runtime = SimpleNamespace(has_path=lambda container, path: shell)
    return created(model, copies.extra_sidecar(runtime, model, worker, "shop-runner-2", 2))


def running(container, role=Role.WORKER):
    return Instance(container, Process(role, [role], container.env), {}.get)


def written(role=Role.WORKER, image="n8nio/n8n:2.38.5", grace=None, **env):
    return running(inspected(role, image, env, {"StopTimeout": grace}), role)


def extra(source, concurrency=None, number=2):
    copy = copies.extra(source, concurrency, f"shop-{source.role}-{number}", number)
    return running(created(source.container, copy), source.role)


def replacement(source):
    copy = copies.replacement(source, source.container)
    return running(created(source.container, copy), source.role)


@pytest.mark.parametrize("make", [extra, replacement])
def test_a_copy_has_a_long_timeout_and_its_own_event_log(make):
    env = dict(make(written(OWN="1")).env)
    assert env.pop(copies.EVENT_LOG).startswith("/tmp/")
    assert (env.pop(copies.COMPILE_CACHE, None) is not None) == (make is extra)
    assert env == {"OWN": "1", TIMEOUT: "86400"}


@pytest.mark.parametrize("image", ["n8nio/n8n:1.123.4", "n8nio/n8n:2.19.9", "shop-n8n"])
def test_before_2_20_no_two_running_copies_share_an_event_log(image):
    worker = written(image=image, **{copies.EVENT_LOG_NAME: "own"})
    second = extra(worker)
    everyone = [worker, second, extra(second, number=3), replacement(worker)]
    names = [each.env[copies.EVENT_LOG_NAME] for each in everyone]
    assert len(set(names)) == 4
    # Later copies take up the same files.
    assert extra(replacement(worker)).env[copies.EVENT_LOG_NAME] == names[1]
    assert replacement(replacement(worker)).env[copies.EVENT_LOG_NAME] == names[3]


@pytest.mark.parametrize(
    ("grace", "timeout", "timers"),
    [
        (None, 30, (86400, 3600)),
        (300, 200_000, (200_000, 300)),
        (100_000, 30, (100_000, 100_000)),
        (None, 10**10, (copies.LONGEST_TIMER, 3600)),
    ],
)
def test_timers(grace, timeout, timers):
    new = extra(written(grace=grace, **{TIMEOUT: timeout}))
    assert (new.shutdown_timeout, new.container.native["Config"]["StopTimeout"]) == timers


def test_the_deprecated_timeout_cannot_undo_the_long_one():
    assert extra(written(QUEUE_WORKER_TIMEOUT=45)).shutdown_timeout == 86400


def test_a_mains_replacement_is_as_written():
    new = replacement(written(Role.MAIN, OWN="1"))
    assert (new.env, new.container.native["Config"]["StopTimeout"]) == ({"OWN": "1"}, None)


def test_the_users_own_compile_cache_is_left_alone():
    copy = copies.extra(written(NODE_COMPILE_CACHE="/mine"), None, "shop-worker-2", 2)
    assert (copies.COMPILE_CACHE in copy.env, copy.cache_folder) == (False, None)


@pytest.mark.parametrize(("role", "answers"), [(Role.WORKER, False), (Role.WEBHOOK, True)])
def test_only_a_processor_answers_to_its_services_name(role, answers):
    new = extra(written(role)).container
    assert bool(new.network_answering(role, inspected("proxy"))) == answers


def test_a_copy_of_a_copy_starts_from_what_the_user_wrote():
    worker = written(**{TIMEOUT: 45})
    wide = extra(worker, concurrency=40)
    assert wide.concurrency == 40
    for second in (extra(wide), replacement(replacement(worker))):
        assert (second.concurrency, second.shutdown_timeout) == (10, 86400)
        assert second.as_written.env == worker.env
        assert second.container.stop_grace_period is None


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("http://Worker:5679", "http://shop-worker-2:5679"),
        ("worker:5679", "shop-worker-2:5679"),
        ("http://t:5679", "http://shop-worker-2:5679"),
    ],
)
def test_an_extras_runner_is_addressed_to_it_and_as_wide(uri, expected):
    wide = extra(written(), concurrency=40).container
    model = inspected("runner", "n8nio/runners:2.38.5", {BROKER_URI: uri})
    new = extra_runner(model, wide)
    assert new.env == {BROKER_URI: expected, copies.RUNNER_CONCURRENCY: "40"}


@pytest.mark.parametrize(
    ("program", "uri", "shell", "waits"),
    [
        (LAUNCHER, "http://worker:5679", True, True),
        (LAUNCHER, "http://worker:5679", False, False),
        (LAUNCHER, "https://worker:5679", True, False),
        ("/opt/task-runner-javascript/dist/start.js", "http://worker:5679", True, False),
    ],
)
def test_an_extras_launcher_waits_for_its_worker_where_it_can(program, uri, shell, waits):
    command = {"Entrypoint": ["tini", "--", program], "Cmd": ["javascript"]}
    run = {"Path": "tini", "Args": ["--", program, "javascript"]}
    model = inspected("runner", "n8nio/runners:2.38.5", {BROKER_URI: uri}, command, **run)
    worker = extra(written()).container
    new = extra_runner(model, worker, shell)
    assert (new.command[0] == "/bin/sh") is waits
    assert new.command[-4:] == ("tini", "--", program, "javascript")
    assert starts_runner(" ".join(new.command))
    assert extra_runner(new, worker, shell).command == new.command
