"""`doctor`, `init` and `export helm` where they read Redis, Postgres and files."""

import json
import os
import tomllib

import pytest
import yaml

from tests.support import shapes
from tests.support.database import Database
from tests.support.environment import POSTGRES_IMAGE
from tests.support.stand_in import EngineRelay, StandIn, bystander, n8n, redis_server

KEY = "N8N_ENCRYPTION_KEY"


@pytest.fixture
def project(docker, tmp_path_factory):
    project = StandIn(tmp_path_factory.mktemp("stack"))
    yield project
    project.down()


def examine(scaler, env=None):
    """The exit status, and the errors and warnings by code."""
    done = scaler.run("doctor", "--json", env=env)
    findings = json.loads(done.stdout)["findings"]
    return done.returncode, {f["code"]: f for f in findings if f["severity"] != "info"}


def postgres(*options):
    environment = shapes.definition()["services"]["postgres"]["environment"]
    return {"image": POSTGRES_IMAGE, "environment": environment, "command": ["postgres", *options]}


@pytest.mark.long
def test_the_usual_stack_and_its_longest_execution(stack, scaler):
    stack.start(worker_env={KEY: None})
    stack.burst(1)
    stack.assert_nothing_lost()

    status, found = examine(scaler)
    assert status == 0
    assert found.keys() == {"grace_period_short", "shared_n8n_folder", "redis_no_append_only"}

    stack.database.execute(
        """UPDATE execution_entity SET "startedAt" = "stoppedAt" - interval '10 minutes'"""
    )
    status, found = examine(scaler)
    assert status == 1
    assert "took 10 min" in found["execution_outlasts_shutdown"]["message"]


def test_a_sound_stack_is_clean_untouched_and_can_be_written_down(
    project, make_scaler, tmp_path_factory
):
    env = {"QUEUE_BULL_PREFIX": "shop"}
    project.up(
        {
            "postgres": postgres(),
            "redis": redis_server("--appendonly", "yes", "--maxmemory", "64mb"),
            "main": n8n(env=env, depends_on=["postgres", "redis"]),
            "worker": n8n(
                "worker",
                "--concurrency=8",
                env=env | {"N8N_GRACEFUL_SHUTDOWN_TIMEOUT": "600"},
                stop_grace_period="610s",
                depends_on=["main"],
            ),
        }
    )
    Database(project).wait_ready()
    scaler = make_scaler(project.name)

    with EngineRelay(tmp_path_factory.mktemp("relay") / "sock", os.environ["DOCKER_HOST"]) as relay:
        assert examine(scaler, {"DOCKER_HOST": relay.host}) == (0, {})
    assert all(call.startswith("GET") or "/exec" in call for call in relay.requests)
    with project.redis() as client:
        assert client.dbsize() == 0
    assert scaler.run("doctor").stdout.endswith(f"{project.name}: no problems found.\n")

    scaler.run("--config", scaler.config_file, "init", check=True)
    written = scaler.config_file.read_text()
    assert tomllib.loads(written)["project"] == project.name
    assert not [secret for secret in shapes.SECRETS if secret in written]
    assert examine(scaler) == (0, {})

    scaler.configure("[workers]\nmin = 2\nmax = 7")
    refused = scaler.run("init")
    assert (refused.returncode, "--force" in refused.stderr) == (1, True)
    assert scaler.run("init", "--stdout").stdout == written

    values = yaml.safe_load(scaler.run("export", "helm", check=True).stdout)
    keda = values["keda"]["worker"]
    assert (keda["minReplicaCount"], keda["maxReplicaCount"]) == (2, 7)
    assert keda["triggers"][0]["metadata"]["listName"] == "shop:jobs:wait"
    assert values["queueMode"]["workerConcurrency"] == 8
    assert values["redis"]["worker"]["timeout"] == 600

    scaler.configure("not even TOML")
    scaler.run("init", "--force", check=True)
    assert scaler.config_file.read_text() == written


def test_a_careless_stack(project, make_scaler):
    stored = "stored-secret-41d7b2"
    project.up(
        {
            "postgres": postgres("-c", "max_connections=10"),
            "redis": redis_server("--maxmemory", "4mb", "--maxmemory-policy", "volatile-lru"),
            "main": n8n(env={KEY: None}, volumes=[f"./config:{shapes.N8N_FOLDER}/config:ro"]),
            "worker": n8n("worker", env={"DB_POSTGRESDB_POOL_SIZE": "10"}),
        },
        files={"config": json.dumps({"encryptionKey": stored})},
    )
    with project.redis() as client:
        client.setrange("ballast", 3 * 2**20, "x")
    Database(project).wait_ready()
    scaler = make_scaler(project.name, secrets=(*shapes.SECRETS, stored))

    status, found = examine(scaler)
    assert status == 1
    assert found.keys() == {
        "encryption_key_mismatch",
        "redis_eviction",
        "redis_memory",
        "redis_no_append_only",
        "database_connections",
        "grace_period_short",
        "depends_on_missing",
    }
    assert "allows 10" in found["database_connections"]["message"]

    scaler.start(None, "--dry-run", wait=False)
    scaler.wait_for_log("ERROR .*eviction policy.*`n8n-scaler doctor` shows the fix")
    scaler.stop()

    project.container("redis").pause()
    project.container("postgres").kill()
    assert {"redis_unreadable", "database_down"} <= examine(scaler)[1].keys()


def test_parts_that_are_missing_astray_or_in_the_way(project, make_scaler):
    packages = f"{shapes.N8N_FOLDER}/nodes/node_modules"
    worker = n8n("worker", volumes=[f".:{packages}/n8n-nodes-both:ro"], depends_on=["redis"])
    runner = shapes.attach_runner(worker, "worker")
    # With no network, the launcher's calls to this address go nowhere.
    runner |= {"network_mode": "none"}
    on_main = [f".:{packages}/{name}:ro" for name in ("n8n-nodes-both", "@acme/n8n-nodes-main")]
    # Any file stands in for the socket, since nothing opens it.
    rival = bystander(volumes=["./n8n:/var/run/docker.sock:ro"])
    project.up(
        {
            "postgres": postgres(),
            "redis": redis_server(),
            "main": n8n(volumes=on_main),
            "worker": worker,
            "runner": runner,
            "rival": rival | {"environment": {"SCALE_UP_QUEUE_THRESHOLD": "5"}},
            "viewer": rival,
        }
    )
    scaler = make_scaler(project.name)

    _, found = examine(scaler)
    assert "lacks: @acme/n8n-nodes-main. " in found["community_node_missing"]["message"]
    assert "on another network" in found["runner_cannot_connect"]["message"]
    assert "runner_missing" not in found
    assert found["other_autoscaler"]["message"].startswith(f"{project.name}-rival-1 is")
    assert "depends_on: [postgres]" in found["depends_on_missing"]["fix"]

    # As with Portainer, only the containers' labels are left to go by.
    (project.folder / "compose.yaml").unlink()
    for service in ("main", "worker"):
        project.container(service).kill()
    _, found = examine(scaler)
    assert {"main_down", "workers_down"} <= found.keys()
    assert "depends_on: [postgres]" in found["depends_on_missing"]["fix"]


# Only the lab's own network namespace keeps an open, published Redis out of reach.
@pytest.mark.long
@pytest.mark.lab
def test_a_published_redis_whose_default_user_is_open(own_stack, make_scaler):
    user = ["--user", "n8n", "on", f">{shapes.REDIS_PASSWORD}", "~*", "+@all"]
    project = own_stack(StandIn).up(
        {
            "redis": redis_server(*user, password=None, ports=["6379"]),
            "worker": n8n("worker", env={"QUEUE_BULL_REDIS_USERNAME": "n8n"}),
        }
    )
    scaler = make_scaler(project.name)

    with project.redis(username="n8n") as client:
        assert "redis_exposed" in examine(scaler)[1]
        client.execute_command("ACL", "SETUSER", "default", "off")
    assert "redis_exposed" not in examine(scaler)[1]
