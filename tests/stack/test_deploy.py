"""`deploy`: the Compose file's changes, in the safe order or not at all."""

import signal

import pytest

from tests.support.containers import environment_of
from tests.support.environment import N8N_IMAGE
from tests.support.invariants import EAGER, capacity_never_below, layout, wait_for_layout
from tests.support.printed import run_printed
from tests.support.registry import broken_registry
from tests.support.stack import STORES
from tests.support.timers import DEFAULT
from tests.support.waiting import wait_until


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


@pytest.mark.long
def test_nothing_is_touched_without_a_change_or_with_a_bad_one(stack, scaler):
    stack.start(timers=300, worker={"env_file": "worker.env"}, files={"worker.env": "TOKEN=a$$b"})
    before = stack.ids()
    assert "Nothing to deploy" in scaler.run("deploy", check=True).stdout

    key = stack.definition["services"]["worker"]["environment"]["N8N_ENCRYPTION_KEY"]
    stack.change("worker", N8N_ENCRYPTION_KEY="${KEY_FROM_THE_SHELL}")
    refused = scaler.run("deploy")
    assert refused.returncode == 1
    assert "would lose N8N_ENCRYPTION_KEY (KEY_FROM_THE_SHELL is not set" in refused.stderr

    stack.change(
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
    assert "exited while booting" in broken.stderr
    assert stack.ids() == before
    stack.assert_nothing_lost()

    stack.file.unlink()
    assert "cannot be read here" in scaler.run("deploy").stderr


@pytest.mark.long
def test_an_upgrade_goes_main_then_processors_then_workers(stack, next_version, scaler):
    stack.start(timers=300, runner=True, webhook=True)
    stores = stack.ids("postgres", "redis")
    scaler.start(EAGER)
    for service in ("main", "webhook", "worker"):
        stack.definition["services"][service] |= {"image": next_version, "pull_policy": "never"}
        stack.change(service, NEW_SETTING="a-private-value")
    stack.definition["services"]["runner"]["pull_policy"] = "never"
    stack.change("runner", NEW_SETTING="a-private-value")
    scaler.secrets.append("a-private-value")

    before = stack.ids()
    declined = scaler.run("deploy", input="n\n")
    assert declined.returncode == 1
    for words in ("-> 9.9.9", "NEW_SETTING", "short outage", "back it up"):
        assert words in declined.stdout
    assert scaler.run("deploy", "--dry-run", check=True).stdout.startswith(declined.stdout)
    assert stack.ids() == before

    stack.burst(3, 20, "code")
    backup = scaler.folder / "n8n.dump"
    assert (
        "The main was down for" in scaler.run("deploy", "-y", "--backup", backup, check=True).stderr
    )
    assert backup.read_bytes().startswith(b"PGDMP")
    stack.assert_nothing_lost()
    made = [stack.container(service) for service in ("main", "webhook", "worker", "runner")]
    assert made == sorted(made, key=lambda container: container.attrs["Created"])
    assert {environment_of(container)["NEW_SETTING"] for container in made} == {"a-private-value"}
    assert stack.ids("postgres", "redis") == stores

    deployed = stack.ids()
    assert "Nothing to deploy" in scaler.run("deploy", check=True).stdout
    stack.compose("up", "--detach")
    assert stack.ids() == deployed


@pytest.mark.long
def test_extras_follow_a_definition_that_changed_behind_our_back(stack, scaler):
    stack.start()
    scaler.start(EAGER + "[workers]\nmin = 2")
    _, extra = stack.wait_workers(2)
    stack.change("worker", RELEASE="2")
    # As Watchtower or a platform does: the original is recreated, and the extra left alone.
    stack.compose("up", "--detach", "--no-recreate", "--scale", "worker=3", "worker")
    stack.container("worker").remove(force=True)

    def releases():
        return [environment_of(worker).get("RELEASE") for worker in stack.workers(stopped=True)]

    wait_until(lambda: releases() == ["2", "2"], 60, "both to be new", explain=releases)
    assert f"Replacing {extra.name}" in scaler.log


@pytest.mark.long
def test_a_broken_replacement_gives_way_to_the_old_worker(stack, scaler):
    stack.start(timers=300, runner=True)
    before, containers = layout(stack), stack.ids()
    scaler.configure('[limits]\nmemory_reserve = "64t"')
    stack.definition["services"]["worker"]["command"] = ["worker", "--concurrency=many"]
    stack.write()

    failed = scaler.run("deploy")
    assert (failed.returncode, "exited while booting" in failed.stderr) == (1, True)
    wait_for_layout(stack, before)
    assert stack.ids() == containers
    stack.burst(2, 0, "code")
    stack.assert_nothing_lost()


def images(containers):
    """By their tags: an extra is made from an image's id."""
    return [container.image.tags[0] for container in containers]


def upgrade(stack, image):
    for service in ("main", "worker"):
        stack.definition["services"][service] |= {"image": image, "pull_policy": "never"}
    stack.write()


@pytest.mark.long
def test_a_failed_upgrade_is_an_incident_and_the_printed_way_back_works(stack, scaler):
    stack.start(timers=300)
    scaler.start(EAGER)
    stack.burst(2)
    stack.assert_nothing_lost()
    with broken_registry(stack) as registry:
        for service in ("main", "worker"):
            stack.definition["services"][service]["image"] = registry.image
        stack.write()

        failed = scaler.run("deploy", "--yes", "--backup", "n8n.dump")
        assert failed.returncode == 1
        assert f"For main, set  image: {N8N_IMAGE} " in failed.stderr
        wait_until(lambda: "rollout_failed" in scaler.run("history", "--problems").stdout, 5)
        assert registry.image not in scaler.run("doctor").stdout

        stack.database.execute("ALTER TABLE execution_entity RENAME TO migrated")
        upgrade(stack, N8N_IMAGE)
        run_printed(failed.stderr)
        stack.load.forget_address()
        stack.wait_serving()
        stack.wait_workers(1)
        stack.burst(2)
        stack.assert_nothing_lost()
        assert "Nothing to deploy" in scaler.run("deploy", check=True).stdout


@pytest.mark.long
def test_an_upgrade_succeeds_though_the_worker_is_never_without_a_long_job(
    stack, next_version, scaler
):
    # The main waits out its own timeout for the executions that it has queued.
    stack.start()
    scaler.start(EAGER + "[drain]\npatience = 30")
    upgrade(stack, next_version)

    with stack.steady(6 / DEFAULT.job_seconds, [("sleep", DEFAULT.job_seconds)]):
        stack.executions.wait_running(2)
        scaler.run("deploy", "--yes", check=True)

    assert set(images(stack.containers("main", "worker", stopped=True))) == {next_version}
    stack.assert_nothing_lost(allow_refused=True)


@pytest.mark.long
def test_a_deploy_interrupted_past_the_main_scales_from_the_new_definition(
    stack, next_version, scaler
):
    stack.start(workers=2)
    kept, stopped = stack.workers()
    scaler.start(EAGER)
    scaler.scale(2)
    upgrade(stack, next_version)

    deploy = scaler.spawn("deploy", "--yes")
    wait_until(lambda: images(stack.containers("main")) == [next_version], 90, "the new main")
    assert deploy.stop(signal.SIGINT, timeout=120) == 1
    assert stack.workers()[:2] == [kept, stopped]

    scaler.scale(3)
    assert images(stack.wait_workers(3)) == [N8N_IMAGE, N8N_IMAGE, next_version]
    stack.wait_serving()
    stack.burst(6, 1, "code")
    stack.assert_nothing_lost()

    # A worker that its owner has stopped is upgraded with the rest.
    stopped.stop()
    scaler.run("deploy", "--yes", check=True)
    assert set(images(stack.workers(stopped=True))) == {next_version}
