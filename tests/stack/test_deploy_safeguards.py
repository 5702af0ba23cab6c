"""`deploy --dry-run`, `--backup` and the way back, on real Docker and Postgres with stand-ins."""

import json
import os
import stat

import pytest

from n8n_scaler.config.schema import Settings
from n8n_scaler.n8n.backup import Backup, BackupFailed
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.runtime.docker import connect
from tests.support import shapes
from tests.support.database import Database
from tests.support.environment import N8N_IMAGE, N8N_VERSION
from tests.support.printed import run_printed
from tests.support.registry import broken_registry
from tests.support.stand_in import EngineRelay, StandIn, bystander, n8n, redis_server
from tests.support.waiting import wait_until

# Answers as a ready main does.
SERVER = """
require('http').createServer((_, answer) => answer.end('ok')).listen(5678);
process.on('SIGINT', () => process.exit(0)).on('SIGTERM', () => process.exit(0));
"""


@pytest.fixture
def project(docker, tmp_path_factory):
    project = StandIn(tmp_path_factory.mktemp("stack"))
    yield project
    project.down()


@pytest.fixture
def registry(docker, project):
    """Its tag names the usual image here, and a newer, broken one there."""
    with broken_registry(project) as registry:
        docker.images.get(N8N_IMAGE).tag(registry.image)
        yield registry


@pytest.fixture
def cli(project, make_scaler):
    return make_scaler(project.name)


def services(postgres=True, **keys):
    keys = {"pull_policy": "never", "restart": "unless-stopped"} | keys
    found = {"redis": redis_server(), "main": n8n(**keys), "worker": n8n("worker", **keys)}
    return found | ({"postgres": shapes.definition()["services"]["postgres"]} if postgres else {})


def start(project, definition):
    project.up(definition, files={"n8n": SERVER}, volumes={"postgres": {}})
    if "postgres" in definition:
        Database(project).wait_ready()
    return Database(project)


def rewrite(project, **keys):
    """Changes the main and the worker in the Compose file, without applying it."""
    file = project.folder / "compose.yaml"
    content = json.loads(file.read_text())
    for service in ("main", "worker"):
        content["services"][service] |= keys
    file.write_text(json.dumps(content))


def ids(project):
    return {container.id for container in project.containers(stopped=True)}


def failures(cli):
    entries = json.loads(cli.run("history", "--json", check=True).stdout)["events"]
    return [entry["message"] for entry in entries if entry["kind"] == "rollout_failed"]


def backup_of(project, file):
    runtime = connect()
    return Backup(runtime, discover(runtime, Settings(project=project.name)).database, file)


def test_a_dry_run_pulls_nothing_and_a_declined_plan_names_the_moved_tag(
    project, cli, docker, registry, tmp_path_factory
):
    start(project, services(postgres=False, image=registry.image, pull_policy=None))
    old, before = docker.images.get(N8N_IMAGE), ids(project)

    with EngineRelay(tmp_path_factory.mktemp("relay") / "sock", os.environ["DOCKER_HOST"]) as relay:
        dry = cli.run("deploy", "--dry-run", check=True, env={"DOCKER_HOST": relay.host})
    assert "  main: a new image\n  worker: a new image\n" in dry.stdout
    assert all(call.startswith(("GET", "HEAD")) or "/exec" in call for call in relay.requests)
    assert docker.images.get(registry.image) == old

    declined = cli.run("deploy", input="n\n")
    assert declined.returncode == 1
    assert f"A pull has moved the tag {registry.image}" in declined.stderr
    assert "Nothing was changed" not in declined.stderr
    assert f"version {N8N_VERSION} -> 9.9.9" in cli.run("deploy", "--dry-run").stdout
    assert not cli.state_dir.exists()

    rewrite(project, environment={})
    assert "would lose" in cli.run("deploy", "--yes").stderr
    (failure,) = failures(cli)
    assert "moved an image's tag" in failure

    run_printed(declined.stderr)
    assert (docker.images.get(registry.image), ids(project)) == (old, before)


@pytest.mark.long
def test_a_failed_upgrade_is_undone_by_the_commands_that_it_prints(project, cli, docker, registry):
    database = start(project, services(image=registry.image, pull_policy=None))
    database.execute("CREATE TABLE flows (id int PRIMARY KEY); INSERT INTO flows VALUES (1)")
    old = docker.images.get(N8N_IMAGE)

    failed = cli.run("deploy", "--yes", "--backup", project.folder / "it's a backup")
    assert failed.returncode == 1
    assert f"still is. Before the deploy it ran {registry.image} (n8n " in failures(cli)[0]
    assert f"For main, set  image: {old.id} " in failed.stderr
    again = cli.run("deploy", "--yes").stderr
    assert "the workers are not moved" in again and "docker tag" not in again
    found = {f["code"]: f for f in json.loads(cli.run("doctor", "--json").stdout)["findings"]}
    assert "version_mismatch" not in found
    assert f"n8n {N8N_VERSION}" in found["main_down"]["fix"]

    database.execute("CREATE TABLE migrated (id int REFERENCES flows); TRUNCATE flows CASCADE")
    rewrite(project, image=old.id, pull_policy="never")
    run_printed(failed.stderr)
    restored = database.query("SELECT id, to_regclass('migrated') AS new FROM flows")
    assert restored == [{"id": 1, "new": None}]
    assert [each.image for each in project.containers("main", "worker")] == [old, old]

    # With no backup, another deploy takes the place of the main that keeps crashing.
    rewrite(project, image=registry.image)
    assert "Run `n8n-scaler deploy` again" in cli.run("deploy", "--yes").stderr
    rewrite(project, image=old.id)
    assert "The main was down for" in cli.run("deploy", "--yes", check=True).stderr
    assert "Nothing to deploy" in cli.run("deploy", check=True).stdout


def test_a_backup_is_private_whole_or_absent_and_overwrites_nothing(project, cli, tmp_path):
    name, file = "shop's db", tmp_path / "dump"
    definition = services(env={"DB_POSTGRESDB_DATABASE": name, "DB_POSTGRESDB_USER": "app"})
    database = start(project, definition)
    rewrite(project, stop_grace_period="20s")
    before = ids(project)

    failed = cli.run("deploy", "--yes", "--backup", file)
    assert (failed.returncode, "does not exist" in failed.stderr) == (1, True)
    assert (list(tmp_path.iterdir()), ids(project)) == ([], before)
    (failure,) = failures(cli)
    assert "while backing up" in failure

    # As in n8n's own example, its user is not the server's administrator.
    inside = f'\\connect "{name}"\n'
    database.execute(f'CREATE USER app; CREATE DATABASE "{name}" OWNER app')
    database.execute(f"{inside}SET ROLE app; CREATE TABLE t AS SELECT generate_series(1, 1000) n")
    backup = backup_of(project, file)
    assert backup.write() == file.stat().st_size
    assert (list(tmp_path.iterdir()), stat.S_IMODE(file.stat().st_mode)) == ([file], 0o600)
    assert shapes.DATABASE_PASSWORD not in backup.restore_command()

    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    for taken in (file, tmp_path / "link", tmp_path):
        with pytest.raises(BackupFailed, match="never overwrites"):
            backup_of(project, taken)
    with pytest.raises(BackupFailed, match="not a folder that you may write to"):
        backup_of(project, tmp_path / "missing" / "dump")

    database.execute(f"{inside}DELETE FROM t")
    client = ["psql", "-U", "n8n", "-d", name, "-c", "SELECT pg_sleep(60)"]
    project.container("postgres").exec_run(client, detach=True)
    wait_until(
        lambda: database.query("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
    )
    run_printed(f" {backup.restore_command()}")
    assert database.execute(f"{inside}SET ROLE app; SELECT count(*) FROM t") == "1000\n"


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"DB_TYPE": None}, "uses SQLite"),
        ({"DB_POSTGRESDB_HOST": "127.0.0.1"}, "not a container on this host"),
        ({"DB_POSTGRESDB_HOST": "pooler"}, "a pooler or a proxy"),
    ],
)
def test_a_database_that_cannot_be_dumped_stops_the_deploy(project, cli, tmp_path, env, words):
    project.up({"pooler": bystander(), "worker": n8n("worker", env=env, pull_policy="never")})
    refused = cli.run("deploy", "--yes", "--backup", tmp_path / "dump")
    assert (refused.returncode, words in refused.stderr) == (1, True)
    assert not list(tmp_path.iterdir())
