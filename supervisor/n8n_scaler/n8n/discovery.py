"""Finds the n8n project among the host's containers, and reads it."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from docker.errors import NotFound

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.n8n.endpoints import Unsupported, find_database, find_redis, queue_identity
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Process, Role, identify, may_be_n8n
from n8n_scaler.n8n.sidecars import find_sidecars, runs_a_runner
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import Engine, read_file

# A wrapper may do other work for this long before it starts n8n.
WRAPPER_PATIENCE = 300
ADD_A_WORKER = (
    "Set EXECUTIONS_MODE=queue and QUEUE_BULL_REDIS_HOST on n8n, add a service with the same "
    "image and environment and `command: worker`, and run `docker compose up -d`."
)
SWARM_SERVICE = "com.docker.swarm.service.id"
SWARM_STACK = "com.docker.stack.namespace"
ON_SWARM = (
    "n8n runs here as a Swarm service, and Swarm would undo our changes. "
    "n8n-scaler scales stacks started with `docker compose up -d`."
)


class NoStack(ScalerError):
    """There is no stack to scale, though one may yet be started."""

    def __init__(self, message: str, code: str = "no_stack") -> None:
        super().__init__(message)
        self.code = code


def discover(engine: Engine, settings: Settings) -> Stack:
    return find_project(engine, settings).read()


def find_project(engine: Engine, settings: Settings) -> "ProjectReader":
    if settings.project:
        return ProjectReader(engine, settings.project, settings)
    summaries = engine.containers(all=True)
    projects: dict[str, list[dict[str, Any]]] = {}
    for summary in summaries:
        if name := (summary["Labels"] or {}).get(marks.PROJECT):
            projects.setdefault(name, []).append(summary)
    # Inspecting costs a call a container, so look first where the listing hints at n8n.
    hinted = [name for name, members in projects.items() if any(map(_hints_at_n8n, members))]
    seen: list[ProjectReader] = []
    for names in (hinted, [name for name in projects if name not in hinted]):
        readers = [ProjectReader(engine, name, settings) for name in sorted(names)]
        seen += [reader for reader in readers if reader.instances()]
        if seen:
            break
    with_workers = [reader for reader in seen if reader.workers()]
    running = [r for r in with_workers if any(i.container.running for i in r.instances())]
    match running or with_workers or seen:
        case [only]:
            return only
        case []:
            raise _nothing_found(summaries)
        case several:
            raise UsageError(
                f"There are several n8n projects here: {', '.join(r.project for r in several)}. "
                f"Choose one: n8n-scaler --project {several[0].project} ..."
            )


def _hints_at_n8n(summary: dict[str, Any]) -> bool:
    labels = summary["Labels"] or {}
    text = f"{summary['Image']} {summary['Command']} {summary['Names']} {labels.values()}".lower()
    return "n8n" in text or "worker" in summary["Command"]


def _listed_as(summary: dict[str, Any], host: str) -> bool:
    names = {name.lstrip("/") for name in summary["Names"]}
    names.add((summary["Labels"] or {}).get(marks.SERVICE, ""))
    names.update(n["IPAddress"] for n in summary["NetworkSettings"]["Networks"].values())
    return host in names or host.partition(".")[0] in names


def _nothing_found(summaries: list[dict[str, Any]]) -> ScalerError:
    if any(SWARM_SERVICE in (s["Labels"] or {}) and _hints_at_n8n(s) for s in summaries):
        return Unsupported(ON_SWARM)
    return NoStack(
        "No Compose project here runs n8n. Start your stack with `docker compose up -d`, "
        "or set DOCKER_HOST if it is on another engine."
    )


class ProjectReader:
    """Reads one project again and again, looking inside each container only once."""

    def __init__(self, engine: Engine, project: str, settings: Settings) -> None:
        self.engine, self.project, self.settings = engine, project, settings
        self._known: dict[tuple[str, float], Instance | None] = {}
        # What each service was last seen to run, for its containers that are stopped or booting.
        self._services: dict[str, Process] = {}
        self._first: tuple[list[Container], list[Instance]] | None = None
        self._runners: set[str] = set()
        self.unsure = False

    def instances(self) -> list[Instance]:
        self._first = self._first or self._scan()
        return self._first[1]

    def workers(self) -> list[Instance]:
        return _pool(self.instances(), self.settings)

    def read(self) -> Stack:
        containers, instances = self._first or self._scan()
        self._first = None
        workers = _pool(instances, self.settings)
        if not workers:
            raise self._no_workers(containers, instances)
        template = _template(workers, instances)
        n8n_ids = {instance.container.id for instance in instances}
        others = [container for container in containers if container.id not in n8n_ids]
        self._runners |= {
            c.service
            for c in others
            if c.service not in self._runners and runs_a_runner(self.engine, c)
        }
        return Stack(
            project=self.project,
            containers=tuple(containers),
            instances=tuple(instances),
            workers=tuple(workers),
            template=template,
            sidecars=find_sidecars(others, [w.container for w in workers], self._runners),
            runner_services=frozenset(self._runners),
            redis=find_redis(template, containers, self._neighbours, self.settings.redis),
            database=find_database(template, containers, self._neighbours),
        )

    def _inspect(self, summaries: Iterable[dict[str, Any]]) -> Iterator[Container]:
        for summary in summaries:
            with contextlib.suppress(NotFound):
                yield Container(self.engine.inspect_container(summary["Id"]))

    def _scan(self) -> tuple[list[Container], list[Instance]]:
        filters: dict[str, Any] = {"label": f"{marks.PROJECT}={self.project}"}
        members = self._inspect(self.engine.containers(filters=filters, all=True))
        containers = [c for c in members if c.labels.get(marks.ONE_OFF, "").lower() != "true"]
        containers.sort(key=lambda container: (container.service, container.number))
        lives = {container.run_id for container in containers}
        self._known = {life: known for life, known in self._known.items() if life in lives}
        self.unsure = False
        running_first = sorted(containers, key=lambda container: not container.running)
        found = {container.id: self._instance(container) for container in running_first}
        return containers, [instance for c in containers if (instance := found[c.id])]

    def _instance(self, container: Container) -> Instance | None:
        if container.run_id in self._known:
            known = self._known[container.run_id]
            return known and replace(known, container=container)
        process = identify(self.engine, container)
        certain = process is not None and not process.guessed
        if process and certain:
            self._services[container.service] = process
        elif sibling := self._services.get(container.service):
            process = replace(sibling, env={**sibling.env, **container.env}, guessed=True)
        elif not process and container.service in self.settings.workers.services:
            process = Process(Role.WORKER, ["worker"], container.env, guessed=True)
        instance = Instance(container, process, self._file_reader(container)) if process else None
        young = time.time() - container.started_at < WRAPPER_PATIENCE
        possible = may_be_n8n(container) and container.service not in self._runners
        if not certain and container.running and young and (process or possible):
            self.unsure = True
        elif certain or container.running:
            self._known[container.run_id] = instance
        return instance

    def _file_reader(self, container: Container) -> Callable[[str], str | None]:
        return functools.cache(functools.partial(read_file, self.engine, container.id))

    def _neighbours(self, client: Container, host: str) -> Iterator[Container]:
        """Other projects' containers that the client may know as `host`, the likeliest first."""
        if not client.networks:
            return
        summaries = self.engine.containers(filters={"network": list(client.networks)})
        others = [s for s in summaries if (s["Labels"] or {}).get(marks.PROJECT) != self.project]
        yield from self._inspect(s for s in others if _listed_as(s, host))
        # Only inspecting shows aliases. A proxy's network may hold hundreds of containers, so
        # they are not searched for what looks like a managed server.
        if "." not in host:
            yield from self._inspect(s for s in others if not _listed_as(s, host))

    def _no_workers(self, containers: list[Container], instances: list[Instance]) -> ScalerError:
        if not containers:
            if self.engine.containers(filters={"label": f"{SWARM_STACK}={self.project}"}):
                return Unsupported(ON_SWARM)
            return NoStack(
                f"The Compose project {self.project} has no containers. Start it with "
                "`docker compose up -d`, or check its name with `docker compose ls`."
            )
        if services := self.settings.workers.services:
            return NoStack(
                f"{self.project} has no worker in {', '.join(services)}. "
                "Correct workers.services in the config, or remove it.",
                "no_worker",
            )
        mains = sorted({i.container.service for i in instances if i.role is Role.MAIN})
        if len(mains) > 1:
            return NoStack(
                f"{self.project} has no worker: {' and '.join(mains)} each run as a main. "
                "Give the one meant as a worker `command: worker`.",
                "second_main",
            )
        if instances and not any(instance.queue_mode for instance in instances):
            message = f"n8n in {self.project} is not in queue mode. {ADD_A_WORKER}"
            return NoStack(message, "not_queue_mode")
        return NoStack(f"{self.project} has no n8n worker. {ADD_A_WORKER}", "no_worker")


def _pool(instances: list[Instance], settings: Settings) -> list[Instance]:
    """The workers on the main's queue, or else on the queue that most of them serve."""
    chosen = settings.workers.services
    workers = [i for i in instances if i.role is Role.WORKER]
    workers = [w for w in workers if not chosen or w.container.service in chosen]
    if not workers:
        return []
    of_mains = {queue_identity(i) for i in instances if i.role is Role.MAIN}
    votes = Counter(queue_identity(w) for w in workers if not w.container.temporary)
    queue = max(map(queue_identity, workers), key=lambda q: (q in of_mains, votes[q]))
    # Ours stay in the pool, to be drained as stale.
    return [w for w in workers if w.container.temporary or queue_identity(w) == queue]


def _template(workers: list[Instance], instances: list[Instance]) -> Instance:
    """The newest worker that Compose made, on the main's version if there is one."""
    mains = [i for i in instances if i.role is Role.MAIN and i.container.running]

    def fitness(worker: Instance) -> tuple[bool, bool, bool, float]:
        container = worker.container
        in_step = any(map(worker.same_version, mains))
        return not container.temporary, in_step, container.running, container.created_at

    return max(workers, key=fitness)
