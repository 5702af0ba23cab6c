"""The runtime on a real engine and Compose, with containers that only sleep."""

import json
import re
import time
from dataclasses import replace

import pytest

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime.container import Status
from n8n_scaler.runtime.docker import connect
from n8n_scaler.runtime.errors import ContainerGone, NameTaken, RuntimeRefused
from n8n_scaler.runtime.interface import Change, Copy
from n8n_scaler.runtime.marks import Intent, Kind
from tests.support.environment import REDIS_IMAGE
from tests.support.stand_in import StandIn, bystander

MAC = "02:11:22:33:44:55"


@pytest.fixture
def runtime():
    return connect()


@pytest.fixture
def project(own_stack, runtime):
    project = own_stack(StandIn)
    yield project
    runtime.remove_staged(project.name)


def member(runtime, project, service):
    return next(c for c in runtime.containers(project.name) if c.service == service)


def ids(runtime, project):
    return {container.id for container in runtime.containers(project.name)}


def extra(source, **options):
    return Copy(kind=Kind.EXTRA, name=f"{source.project}-{source.service}-9", number=9, **options)


def put_in_place(runtime, old, source=None, **options):
    runtime.mark(old, Intent.REPLACING)
    runtime.stop(old, 0)
    old = runtime.inspect(old.id)
    copy = Copy(kind=Kind.REPLACEMENT, name=old.name, number=old.number, replaces=old, **options)
    new = runtime.create(source or old, copy)
    runtime.start(new)
    runtime.remove(old)
    return runtime.inspect(new.id)


def rewrite(project, service, **keys):
    file = project.folder / "compose.yaml"
    model = json.loads(file.read_text())
    model["services"][service] |= keys
    file.write_text(json.dumps(model))


def shell(runtime, container, script):
    output = runtime.execute(container, ["sh", "-c", script])
    assert output.status == 0, output.text
    return output.text.strip()


def test_an_extra_shares_nothing_that_is_the_originals_alone(runtime, project):
    worker = bystander(
        hostname="fixed",
        restart="always",
        ports=["127.0.0.1::80"],
        volumes=["/scratch"],
        environment={"A": "as written"},
        networks=["default", "back"],
    )
    project.up({"worker": worker}, networks={"back": {}})
    source = member(runtime, project, "worker")
    shell(runtime, source, "mkdir -p /tmp/a/b && echo 1 >/tmp/a/b/c && echo 2 >/scratch/d")

    new = runtime.create(source, extra(source, env={"A": "ours"}, cache_folder="/cache/node"))
    runtime.copy_files(source, new, ["/tmp/a/b", "/scratch/d", "/missing"], overwrite=True)
    runtime.start(new)
    new = runtime.inspect(new.id)

    assert new.temporary
    assert (new.number, new.published, new.env_as_written(new.env)) == (9, {}, source.env)
    assert 80 in source.published
    assert new.networks.keys() == source.networks.keys()
    assert source.network_answering("worker", new)
    assert not any(new.network_answering(host, source) for host in ("worker", "fixed"))
    script = "echo $A; cat /tmp/a/b/c /scratch/d; rm /scratch/d; stat -c %a /cache/node"
    assert shell(runtime, new, script).split() == ["ours", "1", "2", "1777"]
    assert runtime.read_file(source, "/scratch/d") == "2\n"
    assert runtime.is_local
    assert runtime.usage(new).memory_bytes > 0
    assert runtime.tcp_connections(new) == []
    assert runtime.processes(new) == ["sleep 600"]
    with pytest.raises(NameTaken):
        runtime.create(source, extra(source))
    with pytest.raises(RuntimeRefused):
        runtime.remove(new)
    runtime.stop(new, 0)
    runtime.remove(new)
    with pytest.raises(ContainerGone):
        runtime.start(new)
    assert project.docker.volumes.list(filters={"name": project.name})
    runtime.remove_unused_caches(project.name)
    assert not project.docker.volumes.list(filters={"name": project.name})


def test_compose_leaves_replacements_alone_also_a_runner_in_its_workers_network(runtime, project):
    networks = {"default": {"aliases": ["known"], "priority": 1}, "back": {"mac_address": MAC}}
    worker = bystander(restart="on-failure:3", volumes=["/scratch"], networks=networks)
    runner = bystander(network_mode="service:worker", volumes_from=["worker"])
    project.up({"worker": worker, "runner": runner}, networks={"back": {}})
    runner, worker = first = runtime.containers(project.name)
    shell(runtime, worker, "echo kept >/scratch/file")

    for _ in range(2):
        worker = put_in_place(runtime, worker, env={"OURS": "1"}, stop_timeout=3600)
        runner = put_in_place(runtime, runner, beside=worker)

    assert runner.shares_network_of(worker)
    assert [(c.name, c.config_hash, c.env_as_written(c.env)) for c in (runner, worker)] == [
        (c.name, c.config_hash, c.env) for c in first
    ]
    assert (worker.stop_grace_period, runtime.read_file(runner, "/scratch/file")) == (
        None,
        "kept\n",
    )
    assert MAC in shell(runtime, worker, "cat /sys/class/net/*/address")
    raw = project.docker.api.inspect_container(worker.id)
    assert raw["HostConfig"]["RestartPolicy"] == {"Name": "on-failure", "MaximumRetryCount": 3}
    aliases = raw["NetworkSettings"]["Networks"][f"{project.name}_default"]["Aliases"]
    assert sorted(aliases) == sorted(["known", "worker", worker.name])
    project.compose("up", "--detach", "--timeout", "0")
    assert ids(runtime, project) == {worker.id, runner.id}


@pytest.mark.parametrize("file", ["changed", "gone"])
def test_a_runner_keeps_its_hash_unless_the_file_still_describes_it(runtime, project, file):
    project.up({"worker": bystander(), "runner": bystander(network_mode="service:worker")})
    runner, worker = runtime.containers(project.name)
    if file == "gone":
        (project.folder / "compose.yaml").unlink()
    else:
        rewrite(project, "runner", environment={"NEW": "1"})

    new = put_in_place(runtime, runner, beside=put_in_place(runtime, worker))

    assert new.labels["com.docker.compose.config-hash"] == runner.config_hash


def test_marks_keep_the_restart_policy_and_events_tell_what_happened(runtime, project):
    began = time.time()
    project.up({"worker": bystander(restart="on-failure:3")})
    worker = member(runtime, project, "worker")

    def state():
        raw = project.docker.api.inspect_container(worker.id)
        suffix = raw["Name"].removeprefix(f"/{worker.name}")
        return suffix, *raw["HostConfig"]["RestartPolicy"].values()

    for _ in range(2):
        runtime.mark(worker, Intent.PARKING)
        assert state() == ("_parking_on-failure3", "no", 0)
    runtime.stop(worker, 0)
    runtime.mark(worker, Intent.PARKED)
    assert state() == ("_parked_on-failure3", "on-failure", 3)
    runtime.mark(worker, Intent.REPLACING)
    for _ in range(2):
        runtime.unmark(worker)
        assert state() == ("", "on-failure", 3)

    def past():
        return [event.change for event in runtime.events(project.name, began, follow=False)]

    assert past()[:2] == [Change.CREATED, Change.STARTED]
    # Our kill must not look like its owner's stop to a later daemon.
    assert Change.STOP_REQUESTED not in past()
    runtime.start(worker)
    runtime.stop(worker, 1)
    assert Change.STOP_REQUESTED in past()
    later = runtime.events(project.name, time.time(), follow=True)
    new = runtime.create(worker, extra(worker))
    # The engine may announce the worker's exit after `stop` has returned.
    event = next(event for event in later if event.container_id != worker.id)
    assert (event.change, event.container_id, event.made_by_us) == (Change.CREATED, new.id, True)


def test_a_copy_of_a_staged_container_is_what_compose_would_have_made(runtime, project):
    name = f"{project.name}-named"
    worker = bystander(container_name=name, links=["data:store"], volumes_from=["data"])
    runner = bystander(network_mode="service:worker")
    project.up({"data": bystander(volumes=["/data"]), "worker": worker, "runner": runner})
    data, runner, worker = runtime.containers(project.name)
    assert not any(map(runtime.project_files(worker).is_redefined, (worker, runner)))
    for service in ("worker", "runner"):
        rewrite(project, service, environment={"NEW": "a$$b"})
    files = runtime.project_files(worker)
    assert all(map(files.is_redefined, (worker, runner)))
    assert files.definition("worker").env == {"NEW": "a$b"}
    assert files.definition("worker").image_id == worker.image_id

    files.stage([data])
    files.stage([worker, runner])

    new_runner, new_worker = staged = connect().staged(project.name)
    assert {(c.project, c.status) for c in staged} == {(project.name, Status.CREATED)}
    assert ids(runtime, project) == {data.id, runner.id, worker.id}
    assert not {c.id for c in staged} & {listing.id for listing in runtime.listings()}
    worker = put_in_place(runtime, worker, new_worker)
    runner = put_in_place(runtime, runner, new_runner, beside=worker)
    runtime.remove_staged(project.name)
    assert runtime.staged(project.name) == []
    assert (worker.name, worker.env["NEW"], runner.env["NEW"]) == (name, "a$b", "a$b")
    assert (worker.config_hash, runner.config_hash) == tuple(c.config_hash for c in staged[::-1])
    assert worker.network_answering("worker", data)
    assert not re.search("n8n-scaler.staged", str([worker.networks, worker.labels]))
    shell(runtime, worker, "getent hosts store && test -d /data")
    assert not any(map(runtime.project_files(worker).is_redefined, (worker, runner)))
    project.compose("up", "--detach", "--timeout", "0")
    assert ids(runtime, project) == {data.id, runner.id, worker.id}

    rewrite(project, "worker", container_name="another")
    with pytest.raises(ScalerError, match="new container_name"):
        runtime.project_files(worker).stage([worker])


def test_a_moved_tag_upgrades_no_copy_and_a_deleted_image_asks_for_deploy(runtime, project):
    api, tag = project.docker.api, f"{project.name}:built"
    base = api.create_container(REDIS_IMAGE)

    def build(release):
        return api.commit(base, *tag.split(":"), changes=f"LABEL release={release}")["Id"]

    first = build(1)
    try:
        project.up({"worker": bystander(image=tag)})
        worker = member(runtime, project, "worker")
        build(2)
        assert runtime.why_not_copyable(worker) is None
        new = put_in_place(runtime, worker)
        assert (api.inspect_container(new.id)["Image"], new.image) == (first, tag)

        runtime.stop(new, 0)
        runtime.remove(new)
        api.remove_image(first, force=True)
        assert "Run `n8n-scaler deploy`" in runtime.why_not_copyable(new)
        with pytest.raises(RuntimeRefused, match="was rebuilt"):
            runtime.create(new, extra(new))

        # As a newer engine reports a build that gave the same content a new ID.
        same = replace(new, image_id=runtime.project_files(new).definition("worker").image_id)
        assert runtime.why_not_copyable(same) is None
        copy = runtime.create(same, extra(same))
        assert (copy.image_id, copy.image) == (same.image_id, tag)
    finally:
        project.remove_containers()
        api.remove_container(base, v=True)
        api.remove_image(tag, force=True)


def test_hooks_are_refused_and_a_hooks_container_is_no_member(runtime, project):
    project.up({"worker": bystander()})
    worker = member(runtime, project, "worker")
    assert runtime.why_not_copyable(worker) is None

    rewrite(project, "worker", post_start=[{"command": ["true"]}])
    assert "worker has post_start" in runtime.why_not_copyable(worker)
    definition = runtime.project_files(worker).definition("worker")
    assert "worker has post_start" in definition.why_not_copyable
    rewrite(project, "worker", environment={"A": "${ONLY_IN_THE_USERS_SHELL:?}"})
    assert "worker has post_start" in runtime.why_not_copyable(worker)

    since = time.time()
    labels = {key: value for key, value in worker.labels.items() if "config-hash" not in key}
    project.docker.api.create_container(REDIS_IMAGE, labels=labels)
    assert ids(runtime, project) == {worker.id}
    assert list(runtime.events(project.name, since, follow=False)) == []
