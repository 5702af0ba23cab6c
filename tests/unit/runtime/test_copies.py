"""What a copy keeps of the worker that Compose made, and what it drops."""

import copy

import pytest

from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Process, Role
from n8n_scaler.n8n.sidecars import BROKER_URI
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container, parse_env
from n8n_scaler.runtime.docker import compile_cache, copies
from tests.support.described_stack import inspection

IMAGE, NETWORK, ANONYMOUS = "n8nio/n8n:2.38.5", "shop_default", "a" * 64
TIMEOUT = "N8N_GRACEFUL_SHUTDOWN_TIMEOUT"
PORTS = {"5678/tcp": [{"HostIp": "127.0.0.1", "HostPort": "5680"}]}
ADDRESS = {"IPv4Address": "172.18.0.9"}


def as_worker(raw):
    container = Container(raw)
    return Instance(container, Process(Role.WORKER, ["worker"], container.env), {}.get)


def written(grace=None, **environment):
    keys = {
        "image": IMAGE,
        "command": ["worker"],
        "environment": {"N8N_ENCRYPTION_KEY": "s3cret=="} | environment,
        "stop_grace_period": grace,
        "mem_limit": 2**30,
        "labels": {marks.CONFIG_HASH: "abc"},
    }
    raw = inspection("worker", keys, 1)
    raw["Config"] |= {"Hostname": "fixed", "MacAddress": "02:42:ac:11:00:02"}
    raw["HostConfig"] |= {
        "PortBindings": PORTS,
        "RestartPolicy": {"Name": "on-failure", "MaximumRetryCount": 3},
        "Binds": ["shop_n8n:/home/node/.n8n:rw"],
        "Mounts": [{"Type": "volume", "Source": ANONYMOUS, "Target": "/scratch"}],
    }
    raw["Mounts"] = [{"Name": ANONYMOUS, "Destination": "/scratch"}]
    raw["NetworkSettings"]["Networks"][NETWORK]["IPAMConfig"] = ADDRESS
    return as_worker(raw)


def created(body, name):
    """What the engine would say about the container made from this body."""
    config = {k: v for k, v in body.items() if k not in ("HostConfig", "NetworkingConfig")}
    raw = inspection("worker", {"image": IMAGE}, 9)
    return as_worker(raw | {"Name": name, "Config": config, "HostConfig": body["HostConfig"]})


def extra(worker, concurrency=None):
    return copies.extra(worker, concurrency, "shop-worker-2", 2)


def replacement(worker, tag_is_current=True):
    return copies.replacement(worker, worker.container, tag_is_current)


def endpoint(body):
    return body["NetworkingConfig"]["EndpointsConfig"][NETWORK]


@pytest.mark.parametrize("make", [extra, replacement])
def test_a_copy_is_an_ordinary_replica_with_its_own_event_log(make):
    worker = written()
    before = copy.deepcopy(worker.container.raw)
    body = make(worker)
    env = parse_env(body["Env"])
    assert env.pop(copies.EVENT_LOG).startswith("/tmp/")
    assert (env.pop(compile_cache.VARIABLE, None) is not None) == (make is extra)
    assert env == worker.env | {TIMEOUT: "86400"}
    assert body["HostConfig"]["Binds"] == before["HostConfig"]["Binds"]
    assert body["HostConfig"]["Memory"] == 2**30
    for label in (marks.PROJECT, marks.SERVICE, marks.CONFIG_HASH):
        assert body["Labels"][label] == worker.container.labels[label]
    assert "s3cret" not in str(body["Labels"])
    assert worker.container.raw == before


def test_an_extra_drops_what_cannot_be_shared():
    worker = written()
    body = extra(worker)
    host = body["HostConfig"]
    assert (body["Image"], body["Labels"][marks.NUMBER]) == (worker.container.image_id, "2")
    assert not (body["Hostname"] or body.get("MacAddress") or host["PortBindings"])
    assert (endpoint(body)["Aliases"], endpoint(body)["IPAMConfig"]) == (["shop-worker-2"], None)
    scratch = {"Type": "volume", "Target": "/scratch"}
    assert host["Mounts"] == [scratch, compile_cache.mount(worker.container)]
    assert host["RestartPolicy"]["Name"] == "no"
    assert host["OomScoreAdj"] > 0
    assert body["Labels"]["com.centurylinklabs.watchtower.enable"] == "false"


def test_a_replacement_keeps_all_that_the_worker_had():
    worker = written()
    body = replacement(worker)
    for key in ("PortBindings", "RestartPolicy", "Mounts"):
        assert body["HostConfig"][key] == worker.container.raw["HostConfig"][key]
    assert (body["Image"], body["Hostname"], body["Labels"][marks.NUMBER]) == (IMAGE, "fixed", "1")
    assert endpoint(body)["IPAMConfig"] == ADDRESS
    assert sorted(endpoint(body)["Aliases"]) == ["shop-worker-1", "worker"]
    assert not created(body, "shop-worker-1").container.temporary


def test_a_replacement_gets_the_restart_policy_that_the_drain_cleared():
    raw = written().container.raw
    raw["Name"], raw["HostConfig"]["RestartPolicy"] = "/w_replacing_always", {"Name": "no"}
    assert replacement(as_worker(raw))["HostConfig"]["RestartPolicy"]["Name"] == "always"


def test_a_tag_that_has_moved_does_not_upgrade_a_replacement():
    worker = written()
    body = replacement(worker, tag_is_current=False)
    assert body["Image"] == worker.container.image_id
    assert created(body, "shop-worker-1").container.image == IMAGE


@pytest.mark.parametrize(
    ("grace", "timeout", "timers"),
    [
        (None, 30, (86400, 3600)),
        ("300s", 200_000, (200_000, 300)),
        ("100000s", 30, (100_000, 100_000)),
        (None, 10**10, (copies.LONGEST_TIMER, 3600)),
    ],
)
def test_timers(grace, timeout, timers):
    body = extra(written(grace, **{TIMEOUT: timeout}))
    assert (created(body, "copy").shutdown_timeout, body["StopTimeout"]) == timers


def test_the_deprecated_timeout_cannot_undo_the_long_one():
    assert created(extra(written(QUEUE_WORKER_TIMEOUT=45)), "copy").shutdown_timeout == 86400


def test_only_an_extra_has_the_compile_cache_and_never_over_the_users_own():
    def caches(body):
        return [m for m in body["HostConfig"]["Mounts"] if m["Target"] == compile_cache.MOUNT_POINT]

    first = created(extra(written()), "shop-worker-2")
    assert (len(caches(extra(first))), len(caches(replacement(first)))) == (1, 0)
    own = extra(written(NODE_COMPILE_CACHE="/mine"))
    assert (parse_env(own["Env"])[compile_cache.VARIABLE], caches(own)) == ("/mine", [])


def test_a_copy_of_a_copy_starts_from_what_the_user_wrote():
    worker = written(**{TIMEOUT: 45})
    wide = created(extra(worker, concurrency=40), "shop-worker-2")
    assert wide.concurrency == 40
    second = created(extra(wide), "shop-worker-3")
    assert second.concurrency == 10
    assert second.as_written.env == worker.env
    assert second.container.stop_grace_period is None


def test_an_extras_runner_is_addressed_to_it_and_as_wide():
    wide = created(extra(written(), concurrency=40), "shop-worker-2").container
    keys = {"image": "n8nio/runners:2.38.5", "environment": {BROKER_URI: "http://worker:5679"}}
    model = Container(inspection("runner", keys, 1))
    env = parse_env(copies.extra_sidecar(model, wide, "shop-runner-2", 2)["Env"])
    assert env == {BROKER_URI: "http://shop-worker-2:5679", copies.RUNNER_CONCURRENCY: "40"}


def test_a_runner_that_shares_a_network_shares_the_extras():
    worker = written()
    copied = created(extra(worker), "shop-worker-2").container
    raw = inspection("runner", {"image": "n8nio/runners:2.38.5"}, 1)
    raw["HostConfig"]["NetworkMode"] = f"container:{worker.container.id}"
    body = copies.extra_sidecar(Container(raw), copied, "shop-runner-2", 2)
    assert body["HostConfig"]["NetworkMode"] == f"container:{copied.id}"
