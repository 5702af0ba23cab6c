"""Finds the n8n project among the host's containers, and reads it."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.certificates import Authorities
from n8n_scaler.n8n.classifier import Classified, Classifier
from n8n_scaler.n8n.endpoints import Unsupported, find_database, find_redis, queue_identity
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.sidecars import find_sidecars
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.contained import Contained
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.interface import Listing, Runtime

ADD_A_WORKER = (
    "Set EXECUTIONS_MODE=queue and QUEUE_BULL_REDIS_HOST on n8n, add a service with the same "
    "image and environment and `command: worker`, and run `docker compose up -d`."
)
ON_SWARM = (
    "n8n runs here as a Swarm service, and Swarm would undo our changes. "
    "n8n-scaler scales stacks started with `docker compose up -d`."
)


class NoStack(ScalerError):
    """There is no stack to scale, though one may yet be started."""

    def __init__(self, message: str, code: str = "no_stack") -> None:
        super().__init__(message)
        self.code = code


def discover(runtime: Runtime, settings: Settings) -> Stack:
    return find_project(runtime, settings).read()


def find_project(runtime: Runtime, settings: Settings) -> ProjectReader:
    if named := settings.project or (isinstance(runtime, Contained) and runtime.own.project):
        return ProjectReader(runtime, named, settings)
    seen = find_projects(runtime, settings)
    with_workers = [reader for reader in seen if reader.workers()]
    running = [r for r in with_workers if any(i.container.running for i in r.instances())]
    match running or with_workers or seen:
        case [only]:
            return only
        case several:
            raise UsageError(
                f"There are several n8n projects here: {', '.join(r.project for r in several)}. "
                f"Choose one: n8n-scaler --project {several[0].project} ..."
            )


def find_projects(runtime: Runtime, settings: Settings) -> list[ProjectReader]:
    """All that run n8n, and at least one."""
    listings = runtime.listings()
    projects: dict[str, list[Listing]] = {}
    for listing in listings:
        if listing.project:
            projects.setdefault(listing.project, []).append(listing)
    # Inspecting costs a call a container, so look first where the listing hints at n8n.
    hinted = [name for name, members in projects.items() if any(map(_hints_at_n8n, members))]
    for names in (hinted, [name for name in projects if name not in hinted]):
        readers = (ProjectReader(runtime, name, settings) for name in sorted(names))
        if seen := [reader for reader in readers if reader.instances()]:
            return seen
    raise _nothing_found(listings)


def _hints_at_n8n(listing: Listing) -> bool:
    return "n8n" in listing.description or "worker" in listing.description


def _nothing_found(listings: list[Listing]) -> ScalerError:
    if any(listing.swarm_stack is not None and _hints_at_n8n(listing) for listing in listings):
        return Unsupported(ON_SWARM)
    return NoStack(
        "No Compose project here runs n8n. Start your stack with `docker compose up -d`, "
        "or set DOCKER_HOST if it is on another engine."
    )


class ProjectReader:
    """Reads one project again and again, looking inside each container only once."""

    def __init__(
        self,
        runtime: Runtime,
        project: str,
        settings: Settings,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.runtime, self.project, self.settings = runtime, project, settings
        # Whether to read again soon, with or without an event.
        self.unsure = False
        self._classifier, self._authorities = Classifier(runtime, clock), Authorities(runtime)
        self._first: tuple[list[Container], Classified] | None = None
        # The id of the container outside the project that last answered to each name.
        self._neighbour_ids: dict[str, str] = {}

    def containers(self) -> list[Container]:
        self._first = self._first or self._scan()
        return self._first[0]

    def instances(self) -> list[Instance]:
        self._first = self._first or self._scan()
        return self._first[1].instances

    def workers(self) -> list[Instance]:
        return _pool(self.instances(), self.settings)

    def read(self) -> Stack:
        containers, found = self._first or self._scan()
        self._first = None
        instances = found.instances
        workers = _pool(instances, self.settings)
        if not workers:
            raise self._no_workers(containers, instances)
        template = _template(workers, instances)
        n8n_ids = {instance.container.id for instance in instances}
        others = [container for container in containers if container.id not in n8n_ids]
        owners = [*workers, *(i for i in instances if i.role is Role.MAIN)]
        surroundings = (containers, self._neighbours, self._authorities.of)
        stack = Stack(
            project=self.project,
            containers=tuple(containers),
            instances=tuple(instances),
            workers=tuple(workers),
            template=template,
            sidecars=find_sidecars(others, found.runners, [owner.container for owner in owners]),
            redis=find_redis(template, *surroundings, self.settings.redis),
            database=find_database(template, *surroundings),
        )
        if isinstance(self.runtime, Contained) and self.runtime.own.project == self.project:
            self.runtime.join(_networks_of_stores(stack))
        return stack

    def _scan(self) -> tuple[list[Container], Classified]:
        containers = self.runtime.containers(self.project)
        found = self._classifier.classify(containers)
        self.unsure = found.unsure
        return containers, found

    def _neighbours(self, client: Container, host: str) -> Iterator[Container]:
        """Other projects' containers that the client may know as `host`, the likeliest first."""
        if not client.networks:
            return
        if last := self._neighbour_ids.get(host):
            yield from self._running([last])
        others = [
            listing
            for listing in self.runtime.listings(list(client.networks))
            if listing.project != self.project
        ]
        names = {host, host.partition(".")[0]}
        ids = [listing.id for listing in others if names & listing.names]
        # Only inspecting shows aliases. A proxy's network may hold hundreds of containers, so
        # they are not searched for what looks like a managed server.
        if "." not in host:
            ids += [listing.id for listing in others if not names & listing.names]
        for container in self._running(ids):
            if container.network_answering(host, client):
                self._neighbour_ids[host] = container.id
                yield container

    def _running(self, ids: Iterable[str]) -> Iterator[Container]:
        return (c for c in map(self.runtime.inspect, ids) if c and c.running)

    def _no_workers(self, containers: list[Container], instances: list[Instance]) -> ScalerError:
        if not containers:
            if any(listing.swarm_stack == self.project for listing in self.runtime.listings()):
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
            steps = f"`n8n-scaler --project {self.project} doctor` prints what to add"
            needs = "EXECUTIONS_MODE=queue, a Redis and a worker"
            message = f"n8n in {self.project} is not in queue mode. {steps}: {needs}."
            return NoStack(message, "not_queue_mode")
        return NoStack(f"{self.project} has no n8n worker. {ADD_A_WORKER}", "no_worker")


def _networks_of_stores(stack: Stack) -> Iterator[str]:
    """Those on which the workers reach Redis and Postgres."""
    for store in (stack.redis, stack.database):
        if store and store.container:
            used = {address for address, _ in store.addresses}
            networks = store.container.networks.items()
            yield from (name for name, place in networks if used.intersection(place.addresses))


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
