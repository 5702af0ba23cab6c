"""Engines other than the one that the stack tests have: older, newer, remote or failing."""

import errno
import os
from unittest.mock import create_autospec

import psutil
import pytest
import requests
from docker import APIClient
from docker.errors import APIError

from n8n_scaler.runtime.docker import connect, kernel
from n8n_scaler.runtime.docker.client import translated
from n8n_scaler.runtime.docker.engine import DockerRuntime
from n8n_scaler.runtime.errors import RuntimeRefused, RuntimeUnreachable
from n8n_scaler.runtime.interface import Copy, Usage
from n8n_scaler.runtime.marks import Kind
from tests.support.inspections import NETWORK, inspected

EXTRA = Copy(kind=Kind.EXTRA, name="shop-worker-2", number=2)


def engine(images, version="1.52"):
    """Has these images by name, and describes any container as the one last created."""
    api = create_autospec(APIClient, instance=True)
    api.base_url, api.api_version, api.timeout = "", version, 1

    def answer(method, url, **_):
        image = images.get(url.partition("/images/")[2].removesuffix("/json"))
        response = requests.Response()
        response.status_code, response._content = 200 if image or method == "POST" else 404, b"{}"
        response.json = lambda: image or {"message": "No such image"}
        return response

    def inspect(_):
        body = api.create_container_from_config.call_args.args[0]
        return inspected().native | {"Config": body, "Image": body["Image"]}

    api.request.side_effect, api.inspect_container.side_effect = answer, inspect
    api.create_container_from_config.return_value = {"Id": "new"}
    return api


def rebuilt(content):
    def manifest(digest, architecture):
        data = {"Platform": {"architecture": architecture}} if architecture else None
        return {"Available": True, "Descriptor": {"digest": digest}, "ImageData": data}

    manifests = [manifest("attested", None), manifest("x", "arm64"), manifest(content, "amd64")]
    return {"shop-n8n": {"Id": "sha256:rebuilt", "Architecture": "amd64", "Manifests": manifests}}


def test_a_build_that_deleted_the_image_stops_copies_only_if_the_content_changed():
    worker = inspected(image="shop-n8n", ImageManifestDescriptor={"digest": "sha256:same"})
    runtime = DockerRuntime(engine(rebuilt("sha256:same")))
    assert runtime.why_not_copyable(worker) is None
    new = runtime.create(worker, EXTRA)
    assert (new.native["Image"], new.image_id) == ("sha256:rebuilt", worker.image_id)

    runtime = DockerRuntime(engine(rebuilt("sha256:other")))
    assert "Run `n8n-scaler deploy`" in runtime.why_not_copyable(worker)


@pytest.mark.parametrize(("version", "at_once"), [("1.43", [NETWORK]), ("1.44", [NETWORK, "back"])])
def test_an_old_engine_joins_further_networks_afterwards(version, at_once):
    networks = {NETWORK: {}, "back": {"Links": ["shop-redis-1:store"]}}
    api = engine({"sha256:built": {"Id": "sha256:built"}}, version)
    DockerRuntime(api).create(inspected(NetworkSettings={"Networks": networks}), EXTRA)
    body = api.create_container_from_config.call_args.args[0]
    assert list(body["NetworkingConfig"]["EndpointsConfig"]) == at_once
    later = [c.kwargs["json"] for c in api.request.call_args_list if c.args[0] == "POST"]
    links = [joining["EndpointConfig"]["Links"] for joining in later]
    assert links == [["shop-redis-1:store"]] * (2 - len(at_once))


@pytest.mark.parametrize("other", [{}, {"Name": "far"}, {"KernelVersion": "1"}, {"MemTotal": 1}])
def test_an_engine_is_local_only_on_this_very_machine(other, monkeypatch, tmp_path):
    monkeypatch.setattr(kernel, "IN_A_CONTAINER", tmp_path / "absent")
    api, here, memory = engine({}), os.uname(), psutil.virtual_memory().total
    info = {"Name": here.nodename, "KernelVersion": here.release, "MemTotal": memory}
    api.info.return_value = info | other
    assert DockerRuntime(api).is_local == (not other)


def test_usage_on_cgroup_v2_and_only_of_the_containers_own_process(monkeypatch, tmp_path):
    worker = inspected("v2")
    scope = f"system.slice/docker-{worker.id}.scope"
    files = {
        "7/cgroup": f"0::/{scope}\n",
        f"{scope}/memory.current": "1000\n",
        f"{scope}/memory.stat": "active_file 1\ninactive_file 300\n",
        f"{scope}/cpu.stat": "usage_usec 2500000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(kernel, "CGROUPS", tmp_path)
    monkeypatch.setattr(kernel, "PROCESSES", tmp_path)
    assert kernel.usage(worker) == Usage(700, 2.5)
    assert kernel.usage(inspected("remote")) is None


def test_a_refusal_quotes_no_secret_and_keeps_its_other_words():
    env = {"DB_PASSWORD": "n8n", "API_KEY": "a-long-secret"}
    said = "n8n-worker-1: bad DB_PASSWORD=n8n, xa-long-secret, redis://u:hunter2@host"
    with pytest.raises(RuntimeRefused) as refusal, translated(env):
        raise APIError("", explanation=said)
    expected = "Docker refused: n8n-worker-1: bad DB_PASSWORD=***, x***, redis://u:***@host"
    assert str(refusal.value) == expected


def test_only_dockers_own_failures_are_blamed_on_it():
    with pytest.raises(RuntimeUnreachable), translated():
        raise requests.ReadTimeout
    with pytest.raises(OSError, match="disk"), translated():
        raise OSError(errno.ENOSPC, "the disk is full")


def test_an_absent_engine_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    with pytest.raises(RuntimeUnreachable, match=r"does not answer at unix://.*none\.sock"):
        connect()
