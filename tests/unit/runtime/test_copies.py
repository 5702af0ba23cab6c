"""What a copy keeps of the container that Compose made, and what it drops."""

from copy import deepcopy

import pytest

from n8n_scaler.runtime.docker.copies import body_of
from n8n_scaler.runtime.interface import Copy
from n8n_scaler.runtime.marks import Kind
from tests.support.inspections import NETWORK, created, inspected

ANONYMOUS, MAC = "a" * 64, "02:11:22:33:44:55"
ADDRESS = {"IPv4Address": "172.18.0.9"}


def written(mac=MAC, **top):
    return inspected(
        env={"N8N_ENCRYPTION_KEY": "s3cret=="},
        config={"Hostname": "fixed", "MacAddress": MAC},
        host={
            "Memory": 2**30,
            "PortBindings": {"5678/tcp": [{"HostIp": "127.0.0.1", "HostPort": "5680"}]},
            "RestartPolicy": {"Name": "on-failure", "MaximumRetryCount": 3},
            "Binds": ["shop_n8n:/home/node/.n8n:rw"],
            "Mounts": [{"Type": "volume", "Source": ANONYMOUS, "Target": "/scratch"}],
        },
        Mounts=[{"Name": ANONYMOUS, "Destination": "/scratch"}],
        endpoint={
            "IPAMConfig": ADDRESS,
            "IPAddress": "172.18.0.9",
            "MacAddress": mac,
            "GwPriority": 5,
            "Links": ["shop-redis-1:store"],
        },
        **top,
    )


def extra(**options):
    return Copy(kind=Kind.EXTRA, name="shop-worker-2", number=2, **options)


def replacing(old, **options):
    return Copy(kind=Kind.REPLACEMENT, name=old.name, number=1, replaces=old, **options)


def endpoint(body):
    return body["NetworkingConfig"]["EndpointsConfig"][NETWORK]


@pytest.mark.parametrize("copy", [extra(), replacing(written())])
def test_a_copy_is_an_ordinary_replica(copy):
    worker = written()
    before = deepcopy(worker.native)
    new = created(worker, copy)
    assert (new.env, new.memory_limit, new.kind) == (worker.env, 2**30, copy.kind)
    assert new.labels.items() >= worker.labels.items()
    assert new.networks[NETWORK].links == {"store": "shop-redis-1"}
    assert endpoint(body_of(worker, copy, "image"))["GwPriority"] == 5
    assert "s3cret" not in str(new.labels)
    assert worker.native == before


def test_an_extra_drops_what_cannot_be_shared():
    body = body_of(written(), extra(), "image")
    host = body["HostConfig"]
    assert not (body["Hostname"] or body.get("MacAddress") or host["PortBindings"])
    assert endpoint(body)["Aliases"] == ["shop-worker-2"]
    assert not endpoint(body).keys() & {"IPAMConfig", "MacAddress"}
    assert host["Mounts"] == [{"Type": "volume", "Target": "/scratch"}]
    assert (host["RestartPolicy"]["Name"], host["OomScoreAdj"]) == ("no", 500)
    assert body["Labels"]["com.centurylinklabs.watchtower.enable"] == "false"


def test_a_replacement_keeps_all_that_the_worker_had():
    worker = written()
    body = body_of(worker, replacing(worker), "image")
    for key in ("PortBindings", "RestartPolicy", "Mounts", "Binds"):
        assert body["HostConfig"][key] == worker.native["HostConfig"][key]
    assert body["Hostname"] == "fixed"
    assert (endpoint(body)["IPAMConfig"], endpoint(body)["MacAddress"]) == (ADDRESS, MAC)
    assert endpoint(body)["Aliases"] == ["shop-worker-1", "worker"]


def test_a_mac_that_docker_derived_from_the_address_is_not_kept():
    worker = written(mac="02:42:ac:12:00:09")
    assert "MacAddress" not in endpoint(body_of(worker, replacing(worker), "image"))


def test_a_replacement_does_not_take_the_mac_of_a_running_sibling():
    assert "MacAddress" not in endpoint(body_of(written(), replacing(written(Id="old")), "image"))


def test_a_replacement_gets_the_restart_policy_that_the_mark_cleared():
    old = inspected(Name="/w_replacing_always", host={"RestartPolicy": {"Name": "no"}})
    assert body_of(old, replacing(old), "image")["HostConfig"]["RestartPolicy"]["Name"] == "always"


def test_a_cache_is_not_handed_down():
    first = created(inspected(), extra(cache_folder="/cache/node"))
    for copy, targets in ((extra(cache_folder="/cache/node"), ["/cache"]), (replacing(first), [])):
        mounts = body_of(first, copy, "image")["HostConfig"]["Mounts"]
        assert [mount["Target"] for mount in mounts] == targets


def test_a_runner_that_shares_namespaces_shares_its_new_workers():
    host = {"NetworkMode": "container:old", "PidMode": "container:old", "IpcMode": "private"}
    runner, worker = inspected("runner", host=host, NetworkSettings={}), inspected()
    new = created(runner, Copy(kind=Kind.SIDECAR, name="r", number=2, beside=worker))
    assert new.shares_network_of(worker)
    shared = new.native["HostConfig"]
    assert (shared["PidMode"], shared["IpcMode"]) == (f"container:{worker.id}", "private")
