"""The steps from one n8n container to queue mode, written out for that stack.

The additions go in a file of their own, and the worker `extends` the main. So it follows the
main's image and variables for good, and no secret has to be printed.
"""

import json
import shlex
import textwrap
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from n8n_scaler.doctor.facts import ENCRYPTION_KEY
from n8n_scaler.doctor.layout import (
    BINARY_MODE,
    OFFLOAD,
    REINSTALL,
    folder_on_host,
    safe_binary_mode,
)
from n8n_scaler.doctor.runners import (
    ENABLED,
    LISTEN_ADDRESS,
    N8N_TASK_TIMEOUT,
    RUNNER_CONCURRENCY,
    TASK_TIMEOUT,
    TOKEN,
)
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.discovery import ProjectReader
from n8n_scaler.n8n.instance import SHUTDOWN_TIMEOUT, Instance
from n8n_scaler.n8n.process import is_wrapped
from n8n_scaler.n8n.sidecars import BROKER_URI
from n8n_scaler.n8n.sizing import advisable_timers
from n8n_scaler.runtime.interface import Outline

REDIS_SECRET, RUNNER_SECRET = "N8N_QUEUE_REDIS_PASSWORD", "N8N_WORKER_RUNNER_TOKEN"
POSTGRES_SECRET = "N8N_POSTGRES_PASSWORD"
FIRST_RUNNERS_IMAGE = (1, 111)
# Compose reads NAME.override.EXTENSION beside one of these without being told.
DEFAULT_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
# What would clash with the main's, or send its requests to the worker; each with its empty value.
NOT_INHERITED = {
    "container_name": "null",
    "hostname": "null",
    "mac_address": "null",
    "ports": "[]",
    "labels": "{}",
    "healthcheck": "{}",
}


def steps_to_queue_mode(reader: ProjectReader) -> str | None:
    """None unless the project has one n8n container, which a worker can be modelled on."""
    match reader.instances():
        case [main] if main.role is Role.MAIN:
            outline = reader.runtime.outline(main.container)
            if _can_be_extended(main, outline):
                services = {container.service for container in reader.containers()}
                return QueueModeSteps(main, outline, services).describe()
    return None


def _can_be_extended(main: Instance, outline: Outline) -> bool:
    """A script of the user's may ignore `command`, and a borrowed network hides the services."""
    own_networks = main.container.networks.keys() - {"none", "host", "bridge"}
    return bool(outline.files and own_networks) and not is_wrapped(main.container)


def _secret(name: str) -> str:
    return f"${{{name}:?set it in .env}}"


def _block(title: str, lines: Collection[str]) -> list[str]:
    return [title, *(f"  {line}" for line in lines)]


def _variables(values: dict[str, object]) -> list[str]:
    return [f"{name}: {json.dumps(str(value))}" for name, value in values.items()]


class QueueModeSteps:
    def __init__(self, main: Instance, outline: Outline, services: Collection[str]) -> None:
        self._main, self._outline, self._service = main.as_written, outline, main.container.service
        self._worker, self._runner, self._redis, self._postgres = (
            self._free_name(part, services) for part in ("worker", "runner", "redis", "postgres")
        )
        self._needs_redis = not main.queue_mode
        self._needs_postgres = main.choice("DB_TYPE", "sqlite") == "sqlite"
        self._has_runner = not main.is_before(FIRST_RUNNERS_IMAGE)
        self._needs_key = not main.text(ENCRYPTION_KEY)
        first = PurePosixPath(outline.files[0])
        self._automatic = len(outline.files) == 1 and first.name in DEFAULT_FILES
        self._file = (
            f"{first.stem}.override{first.suffix}" if self._automatic else "queue-mode.yaml"
        )

    def _free_name(self, part: str, services: Collection[str]) -> str:
        name = f"{self._service}-{part}"
        while name in services:
            name += "-2"
        return name

    def describe(self) -> str:
        main, outline = self._main, self._outline
        if not folder_on_host(main) and self._needs_postgres:
            return (
                f"First put {main.folder} in a volume. n8n's data is only inside its container, "
                f"and any change to the service would delete it. Stop n8n, copy the folder out "
                f"with `docker cp`, mount the copy, and run `n8n-scaler doctor` again."
            )
        steps = [
            _block("Add the secrets to .env. These commands do not show them:", self._secrets())
        ]
        if self._needs_postgres:
            steps.append(
                _block("Queue mode needs Postgres. Stop n8n and export its data:", self._export())
            )
        steps.append(_block(f"Save this as {self._file} in that folder:", self._additions()))
        if self._needs_postgres:
            steps.append(_block("Import the data into Postgres:", self._import()))
        start = [self._compose("up", "-d")]
        steps.append(_block("Start it while no execution runs, since n8n restarts:", start))
        lines = [
            f"{number}. " + textwrap.indent("\n".join(step), "   ").lstrip()
            for number, step in enumerate(steps, 1)
        ]
        if len(outline.files) > 1:
            lines.append(
                f"The worker inherits only from {outline.files[0]}. Repeat for it what your other "
                f"files set on {self._service}."
            )
        if outline.keys is None:
            lines.append(
                "The Compose file cannot be read here. If a panel keeps it, merge these lines into "
                "it there, without the line `file:`, and set the secrets in the panel."
            )
        return "\n".join([*lines, "Then run `n8n-scaler doctor` again."])

    def _compose(self, *arguments: str, extended: bool = True) -> str:
        outline, project = self._outline, self._main.container.project
        words = ["docker", "compose"]
        if project != PurePosixPath(outline.folder).name:
            words += ["-p", project]
        if not self._automatic:
            files = [*outline.files, *([self._file] if extended else [])]
            words += [word for file in files for word in ("-f", file)]
        words += [word for file in outline.env_files for word in ("--env-file", file)]
        return shlex.join([*words, *arguments])

    def _secrets(self) -> list[str]:
        file = shlex.quote(self._outline.env_files[-1] if self._outline.env_files else ".env")
        wanted = {
            REDIS_SECRET: self._needs_redis,
            RUNNER_SECRET: self._has_runner,
            POSTGRES_SECRET: self._needs_postgres,
        }
        # The empty line first, in case the file's last line has no end.
        lines = [f"cd {shlex.quote(self._outline.folder)}", f"echo >> {file} && chmod 600 {file}"]
        lines += [
            f'echo "{name}=$(openssl rand -hex 24)" >> {file}' for name in wanted if wanted[name]
        ]
        if self._needs_key:
            config = json.dumps(f"{self._main.folder}/config")
            read = f"JSON.parse(fs.readFileSync({config})).encryptionKey"
            key = shlex.join(["docker", "exec", self._main.container.name, "node", "-p", read])
            lines.append(f"""key=$({key}) && echo "{ENCRYPTION_KEY}='$key'" >> {file}""")
        return lines

    def _n8n(self, *arguments: str, extended: bool = True) -> str:
        run = ("run", "--rm", "--no-deps", "--entrypoint", "n8n", self._service)
        return self._compose(*run, *arguments, extended=extended)

    def _export(self) -> list[str]:
        options = (
            f"--outputDir={self._main.folder}/export",
            "--includeExecutionHistoryDataTables=true",
        )
        return [
            self._compose("stop", self._service, extended=False),
            self._n8n("export:entities", *options, extended=False),
        ]

    def _import(self) -> list[str]:
        return [
            self._compose("up", "-d", "--wait", self._postgres),
            self._n8n(
                "import:entities", f"--inputDir={self._main.folder}/export", "--truncateTables"
            ),
        ]

    def _additions(self) -> list[str]:
        stores = {self._redis: self._needs_redis, self._postgres: self._needs_postgres}
        volumes = [f"{name}:" for name, needed in stores.items() if needed]
        shared = _block("environment: &queue-mode", _variables(self._shared_variables()))
        services = [
            *_block(f"{self._service}:", [*shared, *self._depends_on()]),
            *_block(f"{self._worker}:", list(self._worker_service())),
            *(_block(f"{self._runner}:", self._runner_service()) if self._has_runner else ()),
            *(_block(f"{self._redis}:", self._redis_service()) if self._needs_redis else ()),
            *(
                _block(f"{self._postgres}:", self._postgres_service())
                if self._needs_postgres
                else ()
            ),
        ]
        return [*_block("services:", services), *(_block("volumes:", volumes) if volumes else ())]

    def _shared_variables(self) -> dict[str, object]:
        main = self._main
        values: dict[str, object] = {"EXECUTIONS_MODE": "queue", OFFLOAD: "true"}
        if self._needs_redis:
            values["QUEUE_BULL_REDIS_HOST"] = self._redis
            values["QUEUE_BULL_REDIS_PASSWORD"] = _secret(REDIS_SECRET)
        if self._needs_postgres:
            values |= {"DB_TYPE": "postgresdb", "DB_POSTGRESDB_HOST": self._postgres}
            values |= {"DB_POSTGRESDB_DATABASE": "n8n", "DB_POSTGRESDB_USER": "n8n"}
            values["DB_POSTGRESDB_PASSWORD"] = _secret(POSTGRES_SECRET)
        if self._needs_key:
            values[ENCRYPTION_KEY] = _secret(ENCRYPTION_KEY)
        if main.choice(BINARY_MODE, "") == "filesystem":
            values[BINARY_MODE] = safe_binary_mode(main)
        return values

    def _depends_on(self, *started: str) -> list[str]:
        healthy = [self._redis] * self._needs_redis + [self._postgres] * self._needs_postgres
        lines = [f"{name}: {{condition: service_healthy}}" for name in healthy]
        lines += [f"{name}: {{condition: service_started}}" for name in started]
        return _block("depends_on:", lines) if lines else []

    def _networks(self) -> list[str]:
        names = list(self._outline.networks)
        return [] if names == ["default"] else [f"networks: {json.dumps(names)}"]

    def _worker_service(self) -> Iterator[str]:
        main, outline = self._main, self._outline
        timeout, grace = advisable_timers(main, None)
        first = PurePosixPath(outline.files[0])
        file = first.name if str(first.parent) == outline.folder else str(first)
        yield from _block("extends:", [f"file: {json.dumps(file)}", f"service: {self._service}"])
        if "entrypoint" in (outline.keys or ()):
            # Its own may or may not name n8n, and leave that to the command.
            words = main.container.command
            yield f"entrypoint: {json.dumps(words[: len(words) - len(main.process.arguments)])}"
        yield "command: worker"
        for key, empty in NOT_INHERITED.items():
            if outline.keys is None or key in outline.keys:
                yield f"{key}: !reset {empty}"
        # Without the main's aliases and fixed addresses.
        yield f"networks: !override {json.dumps(list(outline.networks))}"
        if folder_on_host(main):
            yield f"volumes: [{json.dumps(main.folder)}]  # its own, in place of the main's"
        yield "restart: unless-stopped"
        yield f"stop_grace_period: {grace}s"
        values: dict[str, object] = {SHUTDOWN_TIMEOUT: timeout, REINSTALL: "true"}
        if self._has_runner:
            values |= {ENABLED: "true"} if main.is_before((2, 0)) else {}
            values |= {"N8N_RUNNERS_MODE": "external", LISTEN_ADDRESS: "0.0.0.0"}
            values[TOKEN] = _secret(RUNNER_SECRET)
        yield from _block("environment:", ["<<: *queue-mode", *_variables(values)])
        # Compose then stops the runner only after the worker has finished its jobs.
        yield from self._depends_on(self._service, *[self._runner] * self._has_runner)

    def _runner_service(self) -> list[str]:
        main = self._main
        values: dict[str, object] = {
            BROKER_URI: f"http://{self._worker}:{main.broker_port}",
            TOKEN: _secret(RUNNER_SECRET),
            RUNNER_CONCURRENCY: main.concurrency,
            TASK_TIMEOUT: int(main.number(TASK_TIMEOUT, 0)) or N8N_TASK_TIMEOUT,
        }
        if zone := main.text("GENERIC_TIMEZONE"):
            values["GENERIC_TIMEZONE"] = zone
        return [
            f"image: n8nio/runners:{main.version or 'latest'}  # always n8n's own version",
            "restart: unless-stopped",
            *self._networks(),
            *_block("environment:", _variables(values)),
        ]

    def _redis_service(self) -> list[str]:
        password = _secret(REDIS_SECRET)
        command = ["redis-server", "--appendonly", "yes", "--requirepass", password]
        return [
            "image: redis:7",
            "restart: unless-stopped",
            *self._networks(),
            f"command: {json.dumps(command)}",
            *_block("environment:", _variables({"REDISCLI_AUTH": password})),
            f'volumes: ["{self._redis}:/data"]',
            'healthcheck: {test: "redis-cli ping | grep -q PONG", interval: 5s, start_period: 2m}',
        ]

    def _postgres_service(self) -> list[str]:
        values: dict[str, object] = {"POSTGRES_USER": "n8n", "POSTGRES_DB": "n8n"}
        values["POSTGRES_PASSWORD"] = _secret(POSTGRES_SECRET)
        return [
            "image: postgres:17",
            "restart: unless-stopped",
            *self._networks(),
            *_block("environment:", _variables(values)),
            f'volumes: ["{self._postgres}:/var/lib/postgresql/data"]',
            'healthcheck: {test: "pg_isready -h 127.0.0.1 -U n8n", interval: 5s, start_period: 2m}',
        ]
