"""`deploy`: the Compose file's changes, in the safe order or not at all."""

import pytest

from tests.support.containers import environment_of
from tests.support.environment import N8N_IMAGE
from tests.support.invariants import EAGER, capacity_never_below, layout, wait_for_layout
from tests.support.stack import STORES
from tests.support.waiting import wait_until


def ids(stack, *services):
    return {container.id for container in stack.containers(*services, stopped=True)}


def change(stack, service, **variables):
    stack.definition["services"][service]["environment"] |= variables
    stack.write()


@pytest.fixture
def next_version(docker, stack):
    """The same n8n under another version's label."""
    container = docker.containers.create(N8N_IMAGE)
    image = container.commit(
        "scalertest-n8n", "next", changes="LABEL org.opencontainers.image.version=9.9.9"
    )
    container.remove()
    yield "scalertest-n8n:next"
    stack.remove_containers(keep=STORES)
    docker.images.remove(image.id, force=True)


def test_nothing_is_touched_without_a_change_or_with_a_bad_one(stack, scaler):
    stack.start(timers=300, worker={"env_file": "worker.env"}, files={"worker.env": "TOKEN=a$$b"})
    before = ids(stack)
    assert "Nothing to deploy" in scaler.run("deploy", check=True).stdout

    key = stack.definition["services"]["worker"]["environment"]["N8N_ENCRYPTION_KEY"]
    change(stack, "worker", N8N_ENCRYPTION_KEY="${KEY_FROM_THE_SHELL}")
    refused = scaler.run("deploy")
    assert refused.returncode == 1
    assert "would lose N8N_ENCRYPTION_KEY (KEY_FROM_THE_SHELL is not set" in refused.stderr

    change(
        stack,
        "worker",
        N8N_ENCRYPTION_KEY=key,
        DB_POSTGRESDB_DATABASE="missing",
        DB_TYPE="postgresdb",
    )
    stack.definition["services"]["worker"]["command"] = ["worker", "--concurrency=many"]
    stack.write()
    with stack.steady(2), capacity_never_below(stack, 1):
        broken = scaler.run("deploy")
    assert broken.returncode == 1
    assert "exited while booting. Its last log lines" in broken.stderr
    assert ids(stack) == before
    stack.assert_nothing_lost()

    stack.file.unlink()
    assert "cannot be read here" in scaler.run("deploy").stderr


def test_an_upgrade_goes_main_then_processors_then_workers(stack, next_version, scaler):
    stack.start(timers=300, runner=True, webhook=True)
    stores = ids(stack, "postgres", "redis")
    scaler.start(EAGER)
    for service in ("main", "webhook", "worker"):
        stack.definition["services"][service]["image"] = next_version
        change(stack, service, NEW_SETTING="a-private-value")
    change(stack, "runner", NEW_SETTING="a-private-value")
    scaler.secrets.append("a-private-value")

    before = ids(stack)
    declined = scaler.run("deploy", input="n\n")
    assert declined.returncode == 1
    for words in ("-> 9.9.9", "NEW_SETTING", "short outage", "back it up"):
        assert words in declined.stdout
    assert ids(stack) == before

    stack.burst(3, 20, "code")
    scaler.run("deploy", "--yes", check=True)
    stack.assert_nothing_lost()
    made = [stack.container(service) for service in ("main", "webhook", "worker", "runner")]
    assert made == sorted(made, key=lambda container: container.attrs["Created"])
    assert {environment_of(container)["NEW_SETTING"] for container in made} == {"a-private-value"}
    assert ids(stack, "postgres", "redis") == stores

    deployed = ids(stack)
    assert "Nothing to deploy" in scaler.run("deploy", check=True).stdout
    stack.compose("up", "--detach")
    assert ids(stack) == deployed


@pytest.mark.long
def test_extras_follow_a_definition_that_changed_behind_our_back(stack, scaler):
    stack.start()
    scaler.start(EAGER + "[workers]\nmin = 2")
    _, extra = stack.wait_workers(2)
    change(stack, "worker", RELEASE="2")
    # As Watchtower or a platform does: the original is recreated, and the extra left alone.
    stack.compose("up", "--detach", "--no-recreate", "--scale", "worker=3", "worker")
    stack.container("worker").remove(force=True)

    def releases():
        return [environment_of(worker).get("RELEASE") for worker in stack.workers(stopped=True)]

    wait_until(lambda: releases() == ["2", "2"], 60, "both to be new", explain=releases)
    assert f"Replacing {extra.name}" in scaler.log


@pytest.mark.long
def test_a_broken_successor_gives_way_to_the_old_worker(stack, scaler):
    stack.start(timers=300, runner=True)
    before, containers = layout(stack), ids(stack)
    scaler.configure('[limits]\nmemory_reserve = "64t"')
    stack.definition["services"]["worker"]["command"] = ["worker", "--concurrency=many"]
    stack.write()

    assert scaler.run("deploy").returncode == 1
    wait_for_layout(stack, before)
    assert ids(stack) == containers
    stack.burst(2, 0, "code")
    stack.assert_nothing_lost()
