"""The shapes of stack in which only discovery is at stake. Job ids prove which Redis is read."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import shapes
from tests.support.environment import EXECUTABLE, N8N_IMAGE, REDIS_IMAGE, RUNNERS_IMAGE
from tests.support.stand_in import SCRIPT, EngineRelay, StandIn, bystander, n8n, redis_server

PASSWORD = shapes.REDIS_PASSWORD
HOST = "QUEUE_BULL_REDIS_HOST"


@pytest.fixture
def project(own_stack):
    return own_stack(StandIn)


@pytest.fixture
def cli(project, make_scaler):
    return make_scaler(project.name)


@pytest.fixture
def relay(tmp_path_factory):
    with EngineRelay(
        tmp_path_factory.mktemp("relay") / "sock", os.environ["DOCKER_HOST"]
    ) as server:
        yield server


def waiting(cli):
    return cli.status()["queue"]["waiting"]


def pool(cli, status=None):
    """Each worker's concurrency, by its name within the project."""
    workers = (status or cli.status())["workers"]
    return {w["name"].removeprefix(f"{cli.project}-"): w["concurrency"] for w in workers}


def findings(cli):
    return {f["code"]: f for f in json.loads(cli.run("doctor", "--json").stdout)["findings"]}


def refusal(cli, *command, status=1, env=None):
    done = cli.run(*command or ["status"], env=env, timeout=30)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_redis_with_acl_user_database_prefix_and_secret_files(project, cli):
    acl = ["--user", "default", "off", "--user", "n8n", "on", f">{PASSWORD}", "~*", "&*", "+@all"]
    env = {
        "QUEUE_BULL_REDIS_USERNAME": "n8n",
        "QUEUE_BULL_REDIS_PASSWORD": None,
        "QUEUE_BULL_REDIS_PASSWORD_FILE": "/run/secrets/redis",
        "QUEUE_BULL_REDIS_DB": "2",
        "QUEUE_BULL_PREFIX": '"n8n"',
    }
    project.up(
        {
            "redis": redis_server(*acl, password=None),
            "worker": n8n("worker", env=env, secrets=["redis"]),
        },
        files={"password": f"{PASSWORD}\n"},
        secrets={"redis": {"file": "password"}},
    )
    project.enqueue(3, prefix="n8n", username="n8n", db=2)
    project.enqueue(1, prefix="n8n", username="n8n")
    project.enqueue(2, username="n8n", db=2)

    assert waiting(cli) == 3
    cli.configure('[redis]\nprefix = "bull"')
    assert waiting(cli) == 2


@pytest.mark.long
def test_valkey_over_tls_beside_a_published_redis(project, cli):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=valkey"
    pem = subprocess.check_output(
        ["openssl", *request.split(), "-keyout", "-", "-out", "-"], text=True
    )
    tls = "--port 0 --tls-port 6380 --tls-auth-clients no --tls-cert-file /pem --tls-key-file /pem"
    env = {HOST: "valkey", "QUEUE_BULL_REDIS_PORT": "6380", "QUEUE_BULL_REDIS_TLS": "true"}
    valkey = redis_server(
        *tls.split(), volumes=["./pem:/pem:ro", "./valkey-server:/bin/valkey-server:ro"]
    )
    valkey["command"][0] = "valkey-server"
    project.up(
        {
            "valkey": valkey,
            "redis": redis_server(ports=["127.0.0.1::6379"]),
            "worker": n8n("worker", env=env),
        },
        files={"pem": pem, "valkey-server": '#!/bin/sh\nexec redis-server "$@"\n'},
    )
    project.enqueue(
        4, "valkey", port=6380, ssl=True, ssl_cert_reqs="none", ssl_check_hostname=False
    )
    project.enqueue(1)

    assert waiting(cli) == 4


def test_worker_only_project_with_its_redis_on_an_external_network(project, cli, own_stack):
    stores = own_stack(StandIn)
    stores.up({"cache": redis_server(networks={"default": {"aliases": ["queue"]}})})
    env = {HOST: "queue", "DB_POSTGRESDB_HOST": "managed.example.test"}
    try:
        project.up(
            {"worker": n8n("worker", env=env)},
            networks={"default": {"name": f"{stores.name}_default", "external": True}},
        )
        stores.enqueue(5, "cache")

        status = cli.status()
        assert (status["queue"]["waiting"], pool(cli, status)) == (5, {"worker-1": 10})
        assert findings(cli)["database_unchecked"]["severity"] == "info"
    finally:
        project.down()


def test_workers_are_known_by_what_they_run_and_form_one_pool(project, cli):
    invented = ("N8N_WORKER_CONCURRENCY", "QUEUE_WORKER_CONCURRENCY", "N8N_CONCURRENCY_PRODUCTION")
    limit = {"N8N_CONCURRENCY_PRODUCTION_LIMIT": "8"}
    project.up(
        {
            "redis": redis_server(),
            "n8n": n8n(),
            "n8n-worker-1": n8n("worker", "--concurrency", "6"),
            "n8n-worker-2": n8n("worker", "--concurrency=6", env=limit),
            "jobs": n8n("worker", env=dict.fromkeys(invented, "25"), deploy={"replicas": 2}),
            "n8n_worker": n8n(),
            "langfuse-worker": bystander(environment={"N8N_HOST": "from-a-shared-env-file"}),
        }
    )

    assert pool(cli) == {"n8n-worker-1-1": 6, "n8n-worker-2-1": 8, "jobs-1": 10, "jobs-2": 10}
    report = cli.run("doctor").stdout
    assert all(f"{name}, set on jobs, is not an n8n setting" in report for name in invented)
    assert "In the service n8n_worker:\n         command: worker" in report
    cli.configure('[workers]\nservices = ["jobs"]\nconcurrency = 3')
    assert pool(cli) == {"jobs-1": 3, "jobs-2": 3}


def test_wrappers(project, cli):
    official = ["tini", "--", "/docker-entrypoint.sh"]
    services = {
        "redis": redis_server(),
        "a": n8n("/a", entrypoint=["sh"], volumes=["./a:/a"], env={HOST: None, "JOBS": "7"}),
        "b": n8n(entrypoint=["/b"], volumes=["./b:/b"]),
        "c": n8n(entrypoint=official, volumes=[f"./c:{official[-1]}"]) | {"command": []},
    }
    files = {
        "a": f"export {HOST}=redis\nnode {SCRIPT} worker --concurrency=$JOBS\necho done\n",
        "b": f"#!/bin/sh\nexport N8N_CONCURRENCY_PRODUCTION_LIMIT=12\nexec node {SCRIPT} worker\n",
        "c": f"#!/bin/sh\ntrap 'kill $!' TERM\nnode {SCRIPT} worker --concurrency=9 &\nwait\n",
    }
    project.up(services, files).wait_for_n8n("a", "b", "c")

    assert pool(cli) == {"a-1": 7, "b-1": 12, "c-1": 9}
    report = cli.run("doctor").stdout
    assert report.count("[signal_not_passed]") == 1
    assert "In a, n8n runs under a shell" in report


@pytest.mark.long
def test_a_wrapper_in_a_custom_image(project, cli, docker):
    image = f"{project.name}-automation"
    model = docker.containers.create(N8N_IMAGE, labels={"test": project.name})
    model.commit(image, changes="LABEL org.opencontainers.image.title=automation")
    model.remove()
    services = {
        "redis": redis_server(),
        "b": n8n(entrypoint=["/b"], image=image, volumes=["./b:/b"]),
    }
    try:
        project.up(services, {"b": f"#!/bin/sh\nexec node {SCRIPT} worker\n"}).wait_for_n8n("b")

        assert pool(cli) == {"b-1": 10}
    finally:
        project.remove_containers()
        docker.images.remove(image)


def test_env_file_override_name_profiles_and_links(project, cli):
    variables = shapes.n8n_service(env={"QUEUE_BULL_PREFIX": "filed"})["environment"]
    worker = n8n("worker", environment=None, env_file="n8n.env", profiles=["queue"])
    override = {"worker": {"command": ["worker", "--concurrency=15"], "links": ["store:redis"]}}
    project.up(
        {"store": redis_server(), "worker": worker},
        files={
            "n8n.env": "".join(f"{name}={value}\n" for name, value in variables.items()),
            "compose.override.yaml": json.dumps({"services": override}),
        },
        arguments=["--profile", "queue"],
        name=project.name,
    )
    project.enqueue(2, "store", prefix="filed")
    for file in project.folder.glob("compose*"):
        file.unlink()

    status = cli.status()
    assert (status["project"], status["queue"]["waiting"]) == (project.name, 2)
    assert pool(cli, status) == {"worker-1": 15}


def test_each_runner_belongs_to_its_worker_and_a_pooler_blocks_nothing(project, cli):
    def runner(host, **keys):
        environment = {"N8N_RUNNERS_TASK_BROKER_URI": f"http://{host}:5679"}
        return {"image": RUNNERS_IMAGE, "environment": environment} | keys

    project.up(
        {
            # n8n connects to a Redis with no password even though it has one to give.
            "redis": redis_server(password=None),
            "pgbouncer": bystander(),
            "main": n8n(env={"DB_POSTGRESDB_HOST": "pgbouncer"}),
            "worker": n8n("worker", env={"DB_POSTGRESDB_HOST": "pgbouncer"}),
            "main-runner": runner("main"),
            "javascript": runner("worker", image=N8N_IMAGE, entrypoint=["task-runner-launcher"]),
            "python": runner("127.0.0.1", network_mode="service:worker"),
        }
    )
    project.enqueue(50, password=None)

    status = cli.status()
    (worker,) = status["workers"]
    assert status["queue"]["waiting"] == 50
    assert sorted(worker["sidecars"]) == [f"{project.name}-{s}-1" for s in ("javascript", "python")]
    assert status["decision"]["reason"] != "database_full"
    assert findings(cli)["database_unchecked"]["severity"] == "info"


def test_one_env_file_for_all_makes_no_worker_or_runner_and_nothing_else_is_entered(
    project, cli, relay
):
    env = shapes.n8n_service()["environment"] | {
        "N8N_RUNNERS_TASK_BROKER_URI": "http://worker:5679"
    }
    runner = {"image": RUNNERS_IMAGE, "entrypoint": ["sh", "/start"], "volumes": ["./start:/start"]}
    services = {
        "redis": redis_server(),
        "worker": n8n("worker"),
        "runner": runner,
        "tunnel": bystander(network_mode="service:worker"),
    }
    project.up(
        {name: keys | {"environment": env} for name, keys in services.items()},
        files={"start": "exec /usr/local/bin/task-runner-launcher javascript\n"},
    ).enqueue(1)
    cli.configure('[workers]\nservices = ["worker", "tunnel", "redis"]')

    def sidecars():
        done = cli.run("status", "--json", env={"DOCKER_HOST": relay.host})
        (worker,) = json.loads(done.stdout)["workers"]
        return worker["sidecars"]

    assert sidecars() == [f"{project.name}-runner-1"]
    assert "[network_shared]" in cli.run("doctor", env={"DOCKER_HOST": relay.host}).stdout
    entered = {call.split("/")[-2] for call in relay.requests if call.endswith("/exec")}
    assert entered == {project.container("worker").id}

    project.container("runner").kill()
    assert sidecars() == [f"{project.name}-runner-1"]


@pytest.mark.long
def test_an_unreachable_container_address_has_two_ways_round(project, cli):
    # Redis listens only on the network that the worker is not on.
    server = redis_server(
        "--bind", "outer", "--save", "", networks={"inner": {}, "default": {"aliases": ["outer"]}}
    )
    services = {"redis": server, "worker": n8n("worker", networks=["inner"])}
    networks = {"inner": {"internal": True}}

    def enqueue(jobs):
        endpoints = project.container("redis").attrs["NetworkSettings"]["Networks"]
        address = endpoints[f"{project.name}_default"]["IPAddress"]
        project.enqueue(jobs, host=address)
        return address

    project.up(services, networks=networks)
    address = enqueue(3)
    decision = cli.status()["decision"]
    assert decision["reason"] == "queue_unreadable"
    assert "redis.url" in decision["message"]

    cli.configure(f'[redis]\nurl = "redis://{address}"')
    assert waiting(cli) == 3

    cli.configure("")
    server["ports"] = ["127.0.0.1::6379"]
    project.up(services, networks=networks)
    enqueue(4)
    assert waiting(cli) == 4


def test_a_wrong_redis_password_is_named_and_not_shown(project, cli):
    project.up({"redis": redis_server(password="other"), "worker": n8n("worker")})
    project.enqueue(1, password="other")

    assert "QUEUE_BULL_REDIS_PASSWORD" in refusal(cli)
    assert "refuses the password" in findings(cli)["redis_unreadable"]["message"]


@pytest.mark.parametrize(
    ("services", "code", "words"),
    [
        ({"n8n": n8n(env={"EXECUTIONS_MODE": None})}, "not_queue_mode", "EXECUTIONS_MODE=queue"),
        ({"n8n": n8n()}, "no_worker", "add a service"),
        ({"n8n": n8n(), "worker": n8n()}, "second_main", "command: worker"),
        (
            {"worker": n8n("worker", env={"QUEUE_BULL_REDIS_CLUSTER_NODES": "a:6379,b:6379"})},
            "unsupported",
            "single Redis",
        ),
    ],
    ids=["regular mode", "no worker", "second main", "redis cluster"],
)
def test_a_stack_that_cannot_be_scaled_is_told_why(project, cli, services, code, words):
    project.up({name: keys | {"network_mode": "none"} for name, keys in services.items()})

    assert words in refusal(cli)
    ((found, finding),) = findings(cli).items()
    assert (found, finding["severity"]) == (code, "error")
    assert words in finding["fix"]


def test_swarm_is_refused(project, cli, docker):
    labels = {"com.docker.stack.namespace": project.name, "com.docker.swarm.service.id": "k3x9"}
    task = {"entrypoint": ["sleep", "600"], "labels": labels, "network_mode": "none"}
    docker.containers.run(N8N_IMAGE, detach=True, **task)

    assert "Swarm" in refusal(cli, "run")


@pytest.mark.lab
def test_one_project_is_found_and_two_are_not_guessed_between(project, own_stack, make_scaler):
    services = {"worker": n8n("worker", network_mode="none", env={HOST: None})}
    cli = make_scaler(None)
    assert "docker compose up" in refusal(cli)

    project.up(services)
    assert cli.status()["project"] == project.name

    other = own_stack(StandIn).up(services)
    message = refusal(cli, status=2)
    assert all(word in message for word in (project.name, other.name, "--project"))
    assert make_scaler(other.name).status()["project"] == other.name


def test_docker_host_and_contexts_are_honoured(project, cli, relay, tmp_path):
    project.up({"worker": n8n("worker", network_mode="none", env={HOST: None})})
    by_context = {"DOCKER_HOST": "", "DOCKER_CONFIG": str(tmp_path)}

    def docker_context(*arguments):
        command = ["docker", "context", *arguments]
        subprocess.run(command, env=os.environ | by_context, check=True, capture_output=True)

    docker_context("create", "rootless", "--docker", f"host={relay.host}")
    docker_context("use", "rootless")
    for env in ({"DOCKER_HOST": relay.host}, by_context):
        relay.requests.clear()
        assert json.loads(cli.run("status", "--json", env=env).stdout)["project"] == project.name
        assert relay.requests
    assert "docker context ls" in refusal(cli, env=by_context | {"DOCKER_CONTEXT": "gone"})


def test_no_docker_and_no_permission(make_scaler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    env = {"DOCKER_HOST": f"unix://{folder}/sock"}
    assert "Docker does not answer" in refusal(make_scaler("any"), "doctor", env=env)

    # Root opens any socket until it gives up its capabilities.
    plain_user = "setpriv --bounding-set=-all --inh-caps=-all" if os.geteuid() == 0 else ""
    (folder / "scaler").write_text(f'#!/bin/sh\nexec {plain_user} {EXECUTABLE} "$@"\n')
    (folder / "scaler").chmod(0o755)
    with socket.socket(socket.AF_UNIX) as closed:
        closed.bind(str(folder / "sock"))
        (folder / "sock").chmod(0)
        message = refusal(make_scaler("any", executable=folder / "scaler"), env=env)
    assert "No permission" in message
    assert "docker group" in message


@pytest.mark.long
@pytest.mark.lab
def test_unrelated_containers_cost_no_docker_calls(project, make_scaler, relay, docker):
    env = {"DB_POSTGRESDB_HOST": "managed.example.test"}
    project.up({"redis": redis_server(), "worker": n8n("worker", env=env)}).enqueue(1)
    cli = make_scaler(None)

    def calls(command):
        relay.requests.clear()
        done = cli.run(command, "--json", env={"DOCKER_HOST": relay.host})
        assert json.loads(done.stdout)["project"] == project.name
        return len(relay.requests)

    def create(number):
        labels = {"test": project.name, "com.docker.compose.project": f"unrelated-{number % 50}"}
        docker.containers.create(REDIS_IMAGE, labels=labels, network=f"{project.name}_default")

    before = [calls("status"), calls("doctor")]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(create, range(200)))

    assert min(before) > 0
    assert [calls("status"), calls("doctor")] == before
