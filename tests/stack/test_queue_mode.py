"""From one container to queue mode, by following what `doctor` prints."""

import json
import re
import subprocess
import textwrap
from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Settings
from n8n_scaler.doctor.queue_mode import QueueModeSteps
from n8n_scaler.n8n.discovery import find_project
from n8n_scaler.runtime.docker import connect
from tests.support import shapes
from tests.support.containers import environment_of, logs_of
from tests.support.stand_in import StandIn, n8n
from tests.support.waiting import wait_until

KEY = "N8N_ENCRYPTION_KEY"
REGULAR = dict.fromkeys(
    (
        "EXECUTIONS_MODE",
        "QUEUE_BULL_REDIS_HOST",
        "QUEUE_BULL_REDIS_PASSWORD",
        "OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS",
    )
)


def findings(scaler):
    return json.loads(scaler.run("doctor", "--json").stdout)["findings"]


def follow(steps, folder, up="up -d"):
    """Saves the file and runs the commands as they are printed; returns what those printed."""
    output = ""
    for title, body in re.findall(r"^\d\. (.*)\n((?: .*\n)+)", steps, re.M):
        text = textwrap.dedent(body)
        if saved := re.match(r"Save this as (\S+)", title):
            (folder / saved[1]).write_text(text)
            continue
        script = re.sub(r"up -d$", up, text, flags=re.M)
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, f"{script}{done.stdout}{done.stderr}"
        output += done.stdout + done.stderr
    return output


@pytest.fixture
def project(docker, tmp_path_factory):
    project = StandIn(tmp_path_factory.mktemp("stack"))
    yield project
    project.down()


@pytest.mark.parametrize("arguments", [(), ("-f", "compose.yaml", "-f", "more.yaml")])
def test_the_worker_inherits_the_mains_settings_but_not_its_identity(
    project, make_scaler, arguments
):
    key = "stored+secret/$41d7=="
    main = n8n(
        env=REGULAR | {KEY: None, "OWN": "kept"},
        volumes=[f"./data:{shapes.N8N_FOLDER}", ".:/files:ro"],
        container_name=f"{project.name}-n8n",
        hostname="n8n",
        ports=["127.0.0.1::5678"],
        labels={"traefik.enable": "true"},
        healthcheck={"test": ["CMD", "true"]},
        networks={"back": {"aliases": ["editor"]}},
    )
    (project.folder / "data").mkdir()
    files = {"data/config": json.dumps({"encryptionKey": key}), ".env": "A=b", "more.yaml": "{}"}
    project.up({"n8n": main}, files, arguments, networks={"back": {"internal": True}})
    scaler = make_scaler(project.name, secrets=(*shapes.SECRETS, key))

    (finding,) = findings(scaler)
    assert finding["code"] == "not_queue_mode"
    output = follow(finding["fix"], project.folder, up="config --format json > resolved.json")
    assert key not in output

    services = json.loads((project.folder / "resolved.json").read_text())["services"]
    worker, env = services["n8n-worker"], services["n8n-worker"]["environment"]
    assert not worker.keys() & {"container_name", "hostname", "ports", "labels", "healthcheck"}
    assert [list(each["networks"]) for each in services.values()] == [["back"]] * 4
    assert not worker["networks"]["back"]
    sources = {mount["target"]: mount.get("source") for mount in worker["volumes"]}
    assert (sources[shapes.N8N_FOLDER], sources["/files"]) == (None, str(project.folder))
    assert env.items() >= services["n8n"]["environment"].items()
    assert (env[KEY].replace("$$", "$"), env["OWN"]) == (key, "kept")
    assert (project.folder / ".env").read_text().startswith("A=b\n")


def as_if_on_sqlite(stack):
    """The lab's n8n has no SQLite, so a first Postgres takes its place as the export's source."""
    runtime = connect()
    (main,) = find_project(runtime, Settings(project=stack.name)).instances()
    main = replace(main, process=replace(main.process, env={**main.env, "DB_TYPE": "sqlite"}))
    return QueueModeSteps(main, runtime.outline(main.container), ()).describe()


@pytest.mark.long
@pytest.mark.parametrize("moves_data", [False, True], ids=["on postgres", "export and import"])
def test_one_container_becomes_a_sound_queue_mode_stack(own_stack, make_scaler, moves_data):
    stack = own_stack()
    stack.definition = shapes.definition(workers=0, main_env=REGULAR | {KEY: None})
    del stack.definition["services"]["redis"]
    stack.definition["services"]["main"]["depends_on"] = ["postgres"]
    stack.write()
    stack.compose("up", "--detach", "postgres", "sink")
    stack.database.wait_ready()
    stack.database.prepare()
    # The cached database holds keys that were encrypted with this one.
    config = json.dumps({"encryptionKey": shapes.ENCRYPTION_KEY})
    save = f"umask 077; echo '{config}' > {shapes.N8N_FOLDER}/config"
    stack.compose("run", "--rm", "--no-deps", "--entrypoint", "sh", "main", "-c", save)
    stack.compose("up", "--detach")
    stack.wait_serving()
    scaler = make_scaler(stack.name)

    (finding,) = findings(scaler)
    output = follow(as_if_on_sqlite(stack) if moves_data else finding["fix"], stack.folder)
    assert shapes.ENCRYPTION_KEY not in output
    stack.wait_serving()
    worker = stack.container("main-worker")
    wait_until(lambda: "Registered runner" in logs_of(worker), 90, explain=stack.describe)

    requests = stack.burst(3, 0, "code")
    wait_until(lambda: logs_of(worker).count("Worker finished") == 3, 60, explain=stack.describe)
    if moves_data:
        assert environment_of(worker)["DB_POSTGRESDB_HOST"] == "main-postgres"
        select = ["psql", "-AtU", "n8n", "-c", "SELECT status FROM execution_entity"]
        statuses = stack.compose("exec", "-T", "main-postgres", *select).stdout
        assert statuses.split() == ["success"] * len(requests)
    else:
        stack.assert_nothing_lost()
    assert [each for each in findings(scaler) if each["severity"] != "info"] == []
