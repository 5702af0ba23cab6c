import pytest

from n8n_scaler.n8n.discovery import NoStack, ProjectReader
from n8n_scaler.n8n.images import version_in
from n8n_scaler.runtime.marks import Intent, Kind, Mark
from tests.support import shapes
from tests.support.described_stack import PROJECT, STARTED_AT, settings_of, sound_runtime

SHARED_ENV = shapes.n8n_service()["environment"] | {
    "N8N_RUNNERS_TASK_BROKER_URI": "http://worker:5679"
}
N8N_WORKER = "node /usr/local/bin/n8n worker --concurrency=7"
LAUNCHER = "/usr/local/bin/task-runner-launcher"
SCRIPT = {"entrypoint": ["sh", "/start"], "command": []}
PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"


class Clock:
    def __init__(self, age):
        self.age = age

    def __call__(self):
        return STARTED_AT + self.age


def reader_of(config="", clock=None, **shape):
    return ProjectReader(sound_runtime(**shape), PROJECT, settings_of(config), clock or Clock(1))


def read(config="", **shape):
    return reader_of(config, **shape).read()


def services(things):
    return [thing.container.service for thing in things]


def other(image, *command, **keys):
    service = {"image": image, "entrypoint": list(command), "environment": SHARED_ENV}
    return {"services": {"other": service | keys}}


@pytest.mark.parametrize("status", ["running", "exited"])
@pytest.mark.parametrize(
    "shape",
    [
        ("postgres:17", "docker-entrypoint.sh", "postgres"),
        ("acme/jobs", "tini", "--", "/docker-entrypoint.sh", "worker"),
        ("docker:cli", "sh", "-c", "docker compose restart n8n worker"),
        ("n8nio/n8n:2.38.5", "sh", "-c", "echo n8n worker; sleep 99"),
        ("n8nio/n8n:2.38.5", "sh", "-c", "if [ $A ]; then n8n worker; else n8n start; fi"),
        ("n8nio/runners:2.38.5", "sh", "-c", f"cp {LAUNCHER} /shared"),
    ],
    ids=lambda shape: shape[-1],
)
def test_a_likeness_makes_nothing_a_worker_or_a_runner_and_is_never_entered(shape, status):
    reader = reader_of("workers.services = ['worker', 'other']", **other(*shape, status=status))
    stack = reader.read()

    assert services(stack.instances) == ["main", "worker"]
    assert services(stack.sidecars) == ["runner"]
    assert ("execute", "other") not in reader.runtime.calls


def test_naming_a_service_does_not_make_it_a_worker():
    with pytest.raises(NoStack, match="no worker in postgres"):
        read("workers.services = 'postgres'")


def test_a_wrapped_worker_has_the_variables_of_its_process():
    inside = N8N_WORKER.replace(" ", "\0") + "\0\x01QUEUE_BULL_PREFIX=own\0"
    processes = ["sh /start", N8N_WORKER, "node /lib/@n8n/task-runner/dist/start.js"]
    stack = read(worker=SCRIPT | {"processes": processes, "output": inside})

    assert (stack.template.concurrency, stack.redis.prefix) == (7, "own")
    assert services(stack.sidecars) == ["runner"]


def test_a_wrapped_worker_with_no_shell_is_known_by_its_processes():
    assert read(worker=SCRIPT | {"processes": [N8N_WORKER]}).template.concurrency == 7


@pytest.mark.parametrize(
    "fields",
    [{"kind": Kind.REPLACEMENT, "role": "worker"}, {"mark": Mark("w", Intent.PARKED, "no")}],
)
def test_a_stopped_wrapper_is_known_by_our_marks(fields):
    assert read(worker=SCRIPT | {"status": "exited", "fields": fields}).template.process.guessed


def test_a_stopped_runner_is_known_by_its_script():
    files = {"/start": f"#!/bin/sh\necho waiting for n8n worker\nexec {LAUNCHER} javascript\n"}
    stopped = SCRIPT | {"status": "exited"}

    assert services(read(services={"runner": stopped | {"files": files}}).sidecars) == ["runner"]
    assert not read(services={"runner": stopped | {"files": {"/start": "pip install x"}}}).sidecars


def test_a_stopped_runner_is_known_by_what_its_service_ran():
    reader = reader_of(services={"runner": SCRIPT | {"processes": [f"{LAUNCHER} python"]}})
    reader.read()
    reader.runtime.services["runner"] |= {"status": "exited", "processes": []}
    assert services(reader.read().sidecars) == ["runner"]

    reader.runtime.services["runner"] |= {"entrypoint": ["postgres"], "fields": {"id": "redefined"}}
    assert not reader.read().sidecars


def test_our_copy_of_something_else_serves_nobody():
    stack = read(**other("postgres:17", "postgres", fields={"kind": Kind.SIDECAR}))

    owners = {sidecar.container.service: sidecar.owner_ids for sidecar in stack.sidecars}
    assert owners == {"other": set(), "runner": {stack.template.container.id}}


def test_the_mains_runner_is_the_mains():
    env = {"N8N_RUNNERS_TASK_BROKER_URI": "http://main:5679"}
    stack = read(**other("ghcr.io/n8n-io/runners", LAUNCHER, environment=env))

    assert [c.service for c in stack.own_sidecars(stack.mains[0].container)] == ["other"]
    assert [c.service for c in stack.sidecar_models(stack.template.container)] == ["runner"]


@pytest.mark.parametrize("age", [1, 1000])
def test_reading_again_looks_at_no_container_again(age):
    reader = reader_of(clock=Clock(age), **other("postgres:17", "postgres"))
    reader.read()
    reader.runtime.calls.clear()

    reader.read()
    assert reader.runtime.calls == []


def test_a_slow_wrapper_is_looked_at_until_it_starts_n8n():
    clock = Clock(1)
    reader = reader_of(clock=clock, **other("node:22", "sh", "/start"))
    assert (services(reader.read().workers), reader.unsure) == (["worker"], True)

    reader.runtime.services["other"]["processes"] = [N8N_WORKER]
    clock.age = 60
    assert (services(reader.read().workers), reader.unsure) == (["other", "worker"], False)


def on(version, **env):
    return read(worker={"image": f"n8nio/n8n:{version}"}, worker_env=env)


@pytest.mark.parametrize(
    ("version", "enabled", "queue"),
    [("2.39.0", "true", "jobs-gpu"), ("2.39.0", None, "jobs"), ("2.38.5", "true", "jobs")],
)
def test_a_pool_name_counts_only_where_n8n_reads_it(version, enabled, queue):
    stack = on(version, N8N_WORKER_POOL_NAME="gpu", N8N_WORKER_POOLS_ENABLED=enabled)
    assert stack.redis.queue == queue


@pytest.mark.parametrize(
    ("version", "value", "seconds"),
    [("2.40.3", "600s", 600), ("2.41.0", "600s", 30), ("2.41.0", "600", 600)],
)
def test_the_old_timeout_variable_takes_a_unit_only_before_2_41(version, value, seconds):
    assert on(version, QUEUE_WORKER_TIMEOUT=value).template.shutdown_timeout == seconds


def test_n8n_1_has_runners_only_when_they_are_enabled():
    assert not on("1.123.0").template.external_runners
    assert on("1.123.0", N8N_RUNNERS_ENABLED="true").template.external_runners


@pytest.mark.parametrize(
    ("image", "title", "version"),
    [
        ("mine", "n8n task runners", "2.1.0"),
        ("mine", "n8n task runners (distroless)", "2.1.0"),
        ("ghcr.io/n8n-io/runners:2.2.0-distroless", "", "2.2.0"),
        ("docker.n8n.io/n8nio/n8n:2.2.0", "", "2.2.0"),
        ("postgres:17.1.0", "PostgreSQL", None),
    ],
)
def test_versions_of_the_official_images(image, title, version):
    labels = {"org.opencontainers.image.title": title, "org.opencontainers.image.version": "2.1.0"}
    assert version_in(image, labels) == version


def test_custom_certificates_are_trusted_for_managed_servers():
    env = {
        "QUEUE_BULL_REDIS_HOST": "cache.example.test",
        "QUEUE_BULL_REDIS_TLS": "true",
        "DB_POSTGRESDB_HOST": "db.example.test",
        "DB_POSTGRESDB_SSL_ENABLED": "true",
    }
    folder = {"files": {"/opt/custom-certificates": ""}, "output": f"a comment\n{PEM}\n"}
    stack = read(env=env, worker=folder | {"processes": [N8N_WORKER]})

    assert stack.redis.certificate_authority == stack.database.tls.authorities == PEM
    assert stack.database.tls.verify


def test_a_short_password_is_blanked_without_spoiling_names():
    worker = read(env={"DB_POSTGRESDB_PASSWORD": "n8n"}).template

    assert (
        worker.redact("n8n-worker-1: run n8n-scaler deploy")
        == "n8n-worker-1: run n8n-scaler deploy"
    )
    assert worker.redact(f"password=n8n x{shapes.REDIS_PASSWORD}") == "password=*** x***"
