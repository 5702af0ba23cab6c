"""n8n's processes and their queue in memory. Whatever would cost an execution is `harm`."""

import itertools
from collections import deque
from dataclasses import dataclass, field, replace

from n8n_scaler.n8n.queue import Job
from n8n_scaler.n8n.sidecars import broker_host
from n8n_scaler.runtime.container import Container, Endpoint, Status
from n8n_scaler.runtime.interface import Change, ContainerEvent
from tests.support import shapes
from tests.support.described_stack import DescribedRuntime

NETWORK = "shop_default"
STEP = 0.1
EPOCH = 1_800_000_000.0
BOOT_SECONDS, EXIT_SECONDS = 2.0, 0.5
# n8n loses a job that it took this shortly before a signal.
REGISTRATION_SECONDS = 0.5


@dataclass(eq=False)
class Execution:
    id: int
    seconds: float
    # For how long a sub-workflow runs that it starts as it ends, without waiting for it.
    child_seconds: float = 0.0
    created_at: float = 0.0
    started_at: float | None = None
    ends: float = 0.0
    token: str | None = None
    status: str = "new"
    workflow: str = "orders"

    @property
    def job(self):
        return Job(
            str(self.id), self.created_at, self.started_at, self.token, self.id, self.workflow
        )


@dataclass(eq=False)
class Box:
    """A container, and the process in it."""

    container: Container
    restarts: bool = True
    started: float = 0.0
    ready: bool = False
    # How its boot goes wrong, if it does: "exit", "instant", "loop", "oom" or "hang".
    defect: str | None = None
    frozen: bool = False
    never_exits: bool = False
    # It has connected to Redis, and is yet to ask for its first job.
    hesitates: bool = False
    # The container outlasts it, if only for a moment.
    n8n_has_exited: bool = False
    signalled: float | None = None
    connection: int = 0
    # The calls with which it still waits for jobs while frozen.
    pending_calls: int = 0
    jobs: list = field(default_factory=list)
    children: list = field(default_factory=list)
    swallowed: list = field(default_factory=list)
    # The event log: time, event, execution and mode.
    log: list = field(default_factory=list)

    def change(self, **fields):
        self.container = replace(self.container, **fields)

    @property
    def name(self):
        return self.container.name

    @property
    def is_worker(self):
        return self.container.service == "worker"

    @property
    def live(self):
        return self.container.running and self.signalled is None

    @property
    def concurrency(self):
        return int(self.container.env["N8N_CONCURRENCY_PRODUCTION_LIMIT"])


class World:
    """Is its own clock."""

    def __init__(self, replicas=1, concurrency=2, timeout=3, runner=False, webhook=False):
        self._steps, self.wall_offset = 10_000, EPOCH
        self.numbers = itertools.count(10)
        self.boxes, self.staged, self.events, self.harm = {}, {}, [], []
        self.waiting, self.executions, self.redis_up = deque(), {}, True
        self.fence, self.cordoned = ("", 0.0), frozenset()
        self.arrivals, self.unawaited_published = 0, True
        # How each of the next boots of an n8n process goes wrong; None for not at all.
        self.defects = deque()
        self.after_step = lambda: None
        # Whether a dead worker's jobs stay in `active`, as they do for about 90 s.
        self.keeps_dead_jobs, self.dead_jobs = False, []
        env = {"N8N_CONCURRENCY_PRODUCTION_LIMIT": str(concurrency)}
        shape = {"workers": replicas, "timers": timeout, "runner": runner, "webhook": webhook}
        definition = shapes.definition(worker_env=env, worker={"volumes": None}, **shape)
        for container in DescribedRuntime(definition).containers("shop"):
            box = self.add(replace(container, config_hash="first"))
            self.start(box)
            box.change(started_at=EPOCH)
            box.started, box.ready = 0.0, True
        self.events.clear()

    def monotonic(self):
        return self._steps * STEP

    def time(self):
        return self.monotonic() + self.wall_offset

    def sleep(self, seconds):
        for _ in range(max(1, round(seconds / STEP))):
            self._steps += 1
            for box in list(self.boxes.values()):
                self._run(box)
            self._hand_out_jobs()
            self.after_step()

    def of(self, service):
        return [box for box in self.boxes.values() if box.container.service == service]

    @property
    def workers(self):
        return self.of("worker")

    @property
    def serving(self):
        return [box for box in self.workers if box.live and box.ready]

    @property
    def fenced(self):
        return self.fence[1] > self.monotonic()

    @property
    def unfinished(self):
        return sum(e.status in ("new", "running") for e in self.executions.values())

    def answers(self, instance):
        box = self.boxes.get(instance.container.id)
        return not box.frozen if box and box.ready else None

    def runners_of(self, worker):
        running = (box for box in self.of("runner") if box.container.running)
        answering = worker.container.network_answering
        return [box for box in running if answering(broker_host(box.container), box.container)]

    def enqueue(self, count, seconds, child_seconds=0.0):
        for _ in range(count):
            self.arrivals += 1
            self.waiting.append(self._new_execution(seconds, child_seconds))

    def _new_execution(self, seconds, child_seconds=0.0):
        execution = Execution(len(self.executions) + 1, seconds, child_seconds, self.time())
        return self.executions.setdefault(execution.id, execution)

    def add(self, container):
        names = container.networks[NETWORK].names
        endpoint = Endpoint((f"10.0.0.{next(self.numbers)}",), names)
        box = self.boxes[container.id] = Box(replace(container, networks={NETWORK: endpoint}))
        return box

    def announce(self, box, change=Change.OTHER):
        container = box.container
        about = (container.id, self.time(), container.made_by_us, container.exit_code)
        self.events.append(ContainerEvent(change, *about))

    def start(self, box):
        box.change(status=Status.RUNNING, started_at=self.time(), exit_code=0, oom_killed=False)
        box.started, box.ready, box.signalled, box.log = self.monotonic(), False, None, []
        box.connection, box.frozen = next(self.numbers), False
        is_n8n = box.container.service in ("main", "worker", "webhook")
        box.defect = self.defects.popleft() if is_n8n and self.defects else None
        self.announce(box, Change.STARTED)
        if box.defect in ("instant", "loop"):
            self.end(box, 3, restarting=box.defect == "loop")

    def end(self, box, exit_code, oom=False, restarting=False):
        self.dead_jobs += [execution.job for execution in box.jobs] * self.keeps_dead_jobs
        status = Status.RESTARTING if restarting else Status.EXITED
        box.change(status=status, exit_code=exit_code, oom_killed=oom)
        for execution in (*box.jobs, *box.children):
            execution.status = "crashed"
        box.ready, box.jobs, box.children, box.started = False, [], [], self.monotonic()
        if oom:
            self.announce(box, Change.OUT_OF_MEMORY)
        self.announce(box, Change.EXITED)

    def stop_as_the_user(self, *services):
        for box in (box for service in services for box in self.of(service)):
            if box.container.running:
                self.announce(box, Change.STOP_REQUESTED)
                self.end(box, 0)

    def freeze(self, box):
        box.frozen, box.pending_calls = True, box.concurrency - len(box.jobs)

    def signal(self, box):
        young = any(self.time() - job.started_at < REGISTRATION_SECONDS for job in box.jobs)
        if box.signalled is not None:
            self.harm.append(f"{box.name} was signalled twice")
        if box.is_worker and (not self.fenced or young):
            self.harm.append(f"{box.name} was signalled while it could be taking a job")
        if box.children or any(job.child_seconds for job in box.jobs):
            self.harm.append(f"{box.name} was signalled with a sub-workflow to run")
        box.signalled, box.connection = self.monotonic(), next(self.numbers)

    def _run(self, box):
        now, container = self.monotonic(), box.container
        if container.status is Status.RESTARTING and now - box.started > 1:
            self.start(box)
            box.change(restart_count=container.restart_count + 1)
        if not container.running or box.frozen:
            return
        for running in (box.jobs, box.children):
            for execution in [each for each in running if each.ends <= now]:
                if execution.child_seconds:
                    child = self._new_execution(execution.child_seconds)
                    self._begin(box, child, box.children, "workflow.started")
                running.remove(execution)
                execution.status = "success"
                # Of a job's end, a worker logs only its last node.
                event = "workflow.success" if running is box.children else None
                box.log.append((self.time(), event, execution.id))
        if box.signalled is not None:
            self._shut_down(box, now - box.signalled)
        elif not box.ready and now - box.started >= BOOT_SECONDS:
            if box.defect in ("exit", "oom"):
                restarting = box.restarts and not container.mark
                self.end(box, 1, oom=box.defect == "oom", restarting=restarting)
            box.ready = self.redis_up and not box.defect

    def _shut_down(self, box, since_signal):
        if box.jobs and since_signal > int(box.container.env["N8N_GRACEFUL_SHUTDOWN_TIMEOUT"]):
            self.harm.append(f"{box.name} cut its jobs off at its shutdown timeout")
            self.end(box, 1)
        elif not box.jobs and since_signal >= EXIT_SECONDS and not box.never_exits:
            self.end(box, 0)

    def _begin(self, box, execution, running, event):
        if execution.status != "new":
            self.harm.append(f"execution {execution.id} was started twice")
        execution.started_at, execution.ends = self.time(), self.monotonic() + execution.seconds
        execution.status, execution.token = "running", f"token-{box.container.run_id}"
        running.append(execution)
        box.log.append((self.time(), event, execution.id))

    def _hand_out_jobs(self):
        for box in self.workers:
            box.pending_calls *= box.connection not in self.cordoned
            while box.swallowed and box.container.running and not box.frozen:
                self._begin(box, box.swallowed.pop(), box.jobs, "queue.job.dequeued")
        while self.waiting and self.redis_up and not self.fenced:
            free = [
                box
                for box in self.serving
                if (box.pending_calls if box.frozen else len(box.jobs) < box.concurrency)
            ]
            if not free:
                return
            box = min(
                free, key=lambda b: (b.connection in self.cordoned, not b.frozen, len(b.jobs))
            )
            if box.frozen:
                box.pending_calls -= 1
                box.swallowed.append(self.waiting.popleft())
                self.executions[box.swallowed[-1].id].token = ""
            else:
                self._begin(box, self.waiting.popleft(), box.jobs, "queue.job.dequeued")
