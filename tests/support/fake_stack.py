"""Docker, n8n workers and their queue in memory. Whatever would cost an execution is `harm`."""

import hashlib
import itertools
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace

from docker.errors import APIError, NotFound
from requests import Response

from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.n8n import queue
from n8n_scaler.n8n.queue import Connection, Fault, Job, QueueError, QueueState
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import parse_env
from n8n_scaler.runtime.docker import compile_cache
from tests.support.described_stack import PROJECT, inspection

IMAGE = "n8nio/n8n:2.38.5"
NETWORK = f"{PROJECT}_default"
BOOT_SECONDS, EXIT_SECONDS, CALL_SECONDS = 2.0, 0.5, 0.1
# n8n loses a job that it took this shortly before a signal.
REGISTRATION_SECONDS = 0.5


@dataclass(eq=False)
class Box:
    """A container, and the n8n process in it."""

    raw: dict
    status: str = "created"
    started: float = 0.0
    started_at: float = 0.0
    exit_code: int = 0
    doomed: bool = False
    ready: bool = False
    signalled: float | None = None
    connection: int = 0
    token: str = ""
    # By job: when it was taken, and for how long it runs.
    jobs: dict = field(default_factory=dict)
    log: list = field(default_factory=list)

    def __post_init__(self):
        self.id, self.name = self.raw["Id"], self.raw["Name"].lstrip("/")
        self.labels, env = self.raw["Config"]["Labels"], parse_env(self.raw["Config"]["Env"])
        self.restart = self.raw["HostConfig"].get("RestartPolicy", {"Name": "unless-stopped"})
        self.is_worker = self.labels[marks.SERVICE] == "worker"
        self.extra = self.labels.get(marks.KIND) == marks.Kind.EXTRA
        self.concurrency = int(env.get("N8N_CONCURRENCY_PRODUCTION_LIMIT", 0))
        self.timeout = int(env.get("N8N_GRACEFUL_SHUTDOWN_TIMEOUT", 30))
        self.address = self.raw["NetworkSettings"]["Networks"][NETWORK]["IPAddress"]

    @property
    def live(self):
        return self.status == "running" and self.signalled is None


class World:
    def __init__(self, clock, replicas=1, concurrency=2, timeout=300):
        self.clock, self.numbers = clock, itertools.count(10)
        self.boxes, self.events, self.harm = {}, [], []
        self.waiting, self.arrivals, self.redis_up = deque(), 0, True
        self.hold = ("", 0.0)
        # Whether each of the next boots fails.
        self.dooms = deque()
        env = {"EXECUTIONS_MODE": "queue", "QUEUE_BULL_REDIS_HOST": "redis"}
        worker_env = env | {
            "N8N_CONCURRENCY_PRODUCTION_LIMIT": concurrency,
            "N8N_GRACEFUL_SHUTDOWN_TIMEOUT": timeout,
        }
        worker = {"image": IMAGE, "environment": worker_env, "command": ["worker"]}
        members = [("redis", {"image": "redis"}, 1), ("n8n", worker | {"command": []}, 1)]
        for member in members + [("worker", worker, n + 1) for n in range(replicas)]:
            box = self.add(inspection(*member))
            self.start(box)
            box.started, box.started_at = 0.0, clock.time() - clock.monotonic()
            box.ready = member[0] != "redis"

    @property
    def workers(self):
        return [box for box in self.boxes.values() if box.is_worker]

    @property
    def serving(self):
        return [box for box in self.workers if box.live and box.ready]

    @property
    def held(self):
        return self.hold[1] > self.clock.monotonic()

    @property
    def unfinished(self):
        return len(self.waiting) + sum(len(box.jobs) for box in self.workers)

    def enqueue(self, count, seconds):
        for _ in range(count):
            self.arrivals += 1
            self.waiting.append((str(self.arrivals), self.clock.time(), seconds))

    def add(self, raw):
        raw["NetworkSettings"]["Networks"][NETWORK]["IPAddress"] = f"10.0.0.{next(self.numbers)}"
        box = self.boxes[raw["Id"]] = Box(raw)
        return box

    def announce(self, action, box, **attributes):
        at, actor = self.clock.time(), {"ID": box.id, "Attributes": box.labels | attributes}
        self.events.append({"Action": action, "Actor": actor, "time": at, "timeNano": at * 1e9})

    def start(self, box):
        box.status, box.ready, box.signalled = "running", False, None
        box.started, box.started_at = self.clock.monotonic(), self.clock.time()
        box.connection, box.token = next(self.numbers), f"token-{next(self.numbers)}"
        box.doomed = bool(self.dooms) and self.dooms.popleft()
        self.announce("start", box)

    def end(self, box, exit_code):
        box.status, box.exit_code, box.ready, box.jobs = "exited", exit_code, False, {}
        self.announce("die", box)

    def signal(self, box):
        now = self.clock.monotonic()
        if box.signalled is not None:
            self.harm.append(f"{box.name} was signalled twice")
        if not self.held or any(now - at < REGISTRATION_SECONDS for at, _ in box.jobs.values()):
            self.harm.append(f"{box.name} was signalled while it could be taking a job")
        box.signalled, box.connection = now, next(self.numbers)

    def step(self):
        now = self.clock.monotonic()
        for box in self.workers:
            if box.status != "running":
                continue
            box.jobs = {job: run for job, run in box.jobs.items() if sum(run) > now}
            if box.signalled is not None:
                self._shut_down(box, now - box.signalled)
            elif box.ready:
                self._take_jobs(box)
            elif now - box.started >= BOOT_SECONDS and box.doomed:
                self.end(box, 1)
            else:
                box.ready = now - box.started >= BOOT_SECONDS and self.redis_up

    def _shut_down(self, box, since_signal):
        if box.jobs and since_signal > box.timeout:
            self.harm.append(f"{box.name} cut its jobs off at its shutdown timeout")
            self.end(box, 1)
        elif not box.jobs and since_signal >= EXIT_SECONDS:
            self.end(box, 0)

    def _take_jobs(self, box):
        while self.waiting and self.redis_up and not self.held and len(box.jobs) < box.concurrency:
            job_id, enqueued_at, seconds = self.waiting.popleft()
            job = Job(job_id, enqueued_at, self.clock.time(), box.token)
            box.jobs[job] = (self.clock.monotonic(), seconds)
            box.log.append(f"Worker started execution {job_id} (job {job_id})")


def _conflict(why):
    response = Response()
    response.status_code = 409
    return APIError(why, response, why)


def _stamp(unix_time):
    return datetime.fromtimestamp(unix_time, UTC).isoformat()


class Engine:
    """Every change takes a moment, so a daemon can tick or die between any two."""

    base_url, api_version, timeout = "", "", 1

    def __init__(self, world):
        self._world = world

    def _find(self, identity):
        if identity not in self._world.boxes:
            raise NotFound(identity)
        return self._world.boxes[identity]

    def reach(self, identity):
        self._world.clock.sleep(CALL_SECONDS)
        return self._find(identity)

    def _require_free(self, name):
        if any(box.name == name for box in self._world.boxes.values()):
            raise _conflict(f"{name} is in use")

    def ping(self):
        return True

    def events(self, since, until=None, **_):
        events = self._world.events
        return list(events) if until else self._stream(events, since)

    def _stream(self, events, since):
        for index in itertools.count(sum(event["time"] < since for event in events)):
            self._world.clock.wait_for(lambda index=index: len(events) > index)
            yield events[index]

    def containers(self, filters, **_):
        wanted = filters["label"] if isinstance(filters["label"], list) else [filters["label"]]
        labels = parse_env(wanted).items()
        boxes = (box for box in self._world.boxes.values() if labels <= box.labels.items())
        return [{"Id": box.id, "Labels": box.labels} for box in boxes]

    def inspect_container(self, identity):
        box = self._find(identity)
        state = {"Status": box.status, "StartedAt": _stamp(box.started_at), "Pid": 0}
        return box.raw | {
            "Name": f"/{box.name}",
            "RestartCount": 0,
            "State": state | {"ExitCode": box.exit_code, "OOMKilled": False},
            "HostConfig": box.raw["HostConfig"] | {"RestartPolicy": box.restart},
        }

    def inspect_image(self, name):
        return {"Id": f"sha256:{hashlib.sha256(name.encode()).hexdigest()}"}

    def logs(self, identity, tail, **_):
        return "\n".join(self._find(identity).log[-tail:]).encode()

    def head(self, url, params, **_):
        return SimpleNamespace(ok=params["path"] == compile_cache.FOLDER)

    def get_archive(self, identity, path):
        raise NotFound(path)

    def exec_create(self, *_, **__):
        return {"Id": "exec"}

    def exec_start(self, *_, **__):
        """Only the sweep of n8n's crash marker comes this way, and nothing here has one."""

    def create_container_from_config(self, body, name):
        world = self._world
        world.clock.sleep(CALL_SECONDS)
        self._require_free(name)
        raw = inspection("worker", {"image": IMAGE, "command": ["worker"]}, next(world.numbers))
        config = {k: v for k, v in body.items() if k not in ("HostConfig", "NetworkingConfig")}
        raw |= {"Name": f"/{name}", "Created": _stamp(world.clock.time()), "Config": config}
        world.announce("create", world.add(raw | {"HostConfig": body["HostConfig"]}))
        return {"Id": raw["Id"]}

    def start(self, identity):
        if (box := self.reach(identity)).status != "running":
            self._world.start(box)

    def rename(self, identity, name):
        box = self.reach(identity)
        self._require_free(name)
        box.name = name
        self._world.announce("rename", box)

    def update_container(self, identity, restart_policy):
        self.reach(identity).restart = restart_policy

    def stop(self, identity, **_):
        if (box := self.reach(identity)).status == "running":
            if box.jobs:
                self._world.harm.append(f"{box.name} was killed with jobs")
            self._world.announce("kill", box, signal="15")
            self._world.end(box, 143)

    kill = stop

    def remove_container(self, identity, force=False, **_):
        box, world = self.reach(identity), self._world
        if box.status == "running" and not force:
            raise _conflict(f"{box.name} is running")
        if box.jobs:
            world.harm.append(f"{box.name} was removed with jobs")
        if world.workers == [box]:
            world.harm.append(f"{box.name} was removed, the last of its service")
        del world.boxes[identity]
        world.announce("destroy", box)


class Queue(queue.Queue):
    """Has no connection: each method that would use one is answered from the world."""

    def __init__(self, world, endpoint):
        self._world, self.endpoint = world, endpoint

    def _reach(self):
        if not self._world.redis_up:
            raise QueueError(Fault.UNREACHABLE, "Redis does not answer.")
        return self._world

    def read(self, now):
        world = self._reach()
        jobs = tuple(job for box in world.workers for job in box.jobs)
        oldest = max(0.0, now - world.waiting[0][1]) if world.waiting else 0.0
        reading = QueueReading(
            len(world.waiting), len(jobs), oldest, world.arrivals, held=world.held
        )
        return QueueState(reading, jobs, stranded=0)

    def arrivals(self):
        return self._reach().arrivals

    def connections(self):
        world = self._reach()
        connected = (box for box in world.boxes.values() if box.ready)
        now = world.clock.monotonic() - BOOT_SECONDS
        return [
            Connection(box.connection, box.address, int(now - box.started), box.is_worker)
            for box in connected
        ]

    def execution_ids(self, jobs):
        return [int(job.id) for job in jobs]

    def hold(self, token, seconds):
        world = self._reach()
        if free := not world.held:
            world.hold = (token, world.clock.monotonic() + seconds)
        return free

    def hold_left(self, token):
        world = self._reach()
        return max(0.0, world.hold[1] - world.clock.monotonic()) if world.hold[0] == token else 0.0

    def release(self, token_start):
        if (world := self._reach()).hold[0].startswith(token_start):
            world.hold = ("", 0.0)
        return 0
