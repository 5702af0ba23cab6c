"""One load against one scaler, on real n8n."""

import functools
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import tomli_w

from n8n_scaler.config.schema import Settings, Workers
from n8n_scaler.simulator import controllers
from n8n_scaler.simulator.simulator import simulate
from n8n_scaler.simulator.world import Server
from tests.bench.baselines import Keda, Threshold
from tests.support.scaler import Scaler
from tests.support.waiting import wait_until

BOUNDS = {"min": 1, "max": 5}
CONFIGS = {"n8n-scaler": BOUNDS, "n8n-scaler-wide": BOUNDS | {"max_concurrency": 40}}
RULES = {"threshold": Threshold, "keda": Keda}
SAMPLE_EVERY = 0.5
# A rule first acts half a period in: its clock has no reason to agree with the load's.
PHASE = 0.5


@dataclass
class Result:
    mean_wait: float
    p95_wait: float
    mean_total: float
    worker_seconds: float
    boots: int
    lost: int


def simulated(load, contender):
    if contender in CONFIGS:
        controller = controllers.ByPolicy(Settings(workers=Workers(**CONFIGS[contender])))
    elif contender in RULES:
        rule = RULES[contender]()
        controller = controllers.ByRule(rule, first_step=PHASE * rule.period)
    else:
        controller = controllers.fixed(fixed_count(contender))
    return simulate(load, controller, Server(cores=os.cpu_count()))


def fixed_count(contender):
    return int(contender.removeprefix("fixed-")) if contender.startswith("fixed-") else None


def play(stack, folder, load, contender, code=False):
    """`contender` is a key of CONFIGS or RULES, or `fixed-N`.

    With `code`, each job ends in a Code node, which runs on its worker's external runner.
    """
    fixed = fixed_count(contender)
    # Without the shared volume, which would cost the baselines 10 s at every boot.
    stack.start(workers=fixed or 1, worker={"volumes": None}, timers=300, runner=code)
    stack.remove_compile_caches()
    kind = "compute" if load.jobs[0].cpu_seconds else "code" if code else "plain"
    stack.burst(5 * (fixed or 1), 0.2, "code" if code else "plain")
    stack.executions.wait_done()
    scale = compute_scale(stack) if kind == "compute" else 1
    stack.database.execute("DELETE FROM execution_entity")
    scaler, done = Scaler(stack.name, folder), threading.Event()
    with ThreadPoolExecutor(64) as pool:
        try:
            if contender in CONFIGS:
                scaler.start(tomli_w.dumps({"workers": CONFIGS[contender]}))
                stack.wait_cache_filled()
            # The warm-up's CPU is no part of the load.
            time.sleep(3)
            began, measured_from = time.monotonic(), time.time() + load.warm_up
            if contender in RULES:
                overrides = pool.submit(follow_rule, stack, RULES[contender](), done)
            sending = pool.submit(send, stack, load, kind, scale, began, pool)
            # KEDA removes none within 300 s, so once the jobs are done its count is known.
            floor = None if contender == "keda" and load.seconds <= 300 else fixed or 1
            usage = watch_workers(stack, load, began, sending, floor, scaler)
        finally:
            done.set()
            scaler.close()
        if contender in RULES:
            overrides.result()
    wait_until(lambda: not any(stack.queue().values()), 600, "the queue to empty")
    return measure(stack, load, measured_from, *usage)


@functools.cache
def compute_scale(stack):
    """What to ask of the `compute` workflow to get one second of this machine. Same for all."""
    for _ in range(3):
        stack.burst(1, 3, "compute")
        stack.executions.wait_done()
    (row,) = stack.sql(
        'SELECT min(extract(epoch FROM "stoppedAt" - "startedAt")) AS seconds'
        " FROM execution_entity WHERE \"workflowId\" LIKE 'compute%'"
    )
    return 3 / float(row["seconds"])


def send(stack, load, kind, scale, began, pool):
    for job in load.jobs:
        time.sleep(max(0, began + job.arrival - time.monotonic()))
        pool.submit(stack.load.send, round(job.seconds * scale, 3), kind)


def follow_rule(stack, rule, done):
    began, current = time.monotonic() - (1 - PHASE) * rule.period, 1
    while not done.wait(rule.period - (time.monotonic() - began) % rule.period):
        wanted = rule.step(time.monotonic() - began, stack.queue()["wait"], current)
        if wanted != current:
            current = wanted
            stack.compose(
                "up", "-d", "--no-deps", "--no-recreate", f"--scale=worker={wanted}", "worker"
            )


def watch_workers(stack, load, began, sending, floor, scaler):
    """Returns the worker-seconds in the load's window, and the boots."""
    labels = [f"com.docker.compose.project={stack.name}", "com.docker.compose.service=worker"]

    def running():
        return {each["Id"] for each in stack.docker.api.containers(filters={"label": labels})}

    total, counted, end = 0.0, began + load.warm_up, began + load.seconds
    time.sleep(max(0, counted - time.monotonic()))
    first, seen = running(), set()
    while counted < end:
        time.sleep(SAMPLE_EVERY)
        workers, now = running(), time.monotonic()
        seen |= workers
        at_floor = floor in (None, len(workers))
        settled = sending.done() and at_floor and not any(stack.queue().values())
        # A forecast may yet start workers inside the window.
        settled = settled and not (scaler.daemon and scaler.status()["forecast"])
        until = end if settled else min(now, end)
        total, counted = total + len(workers) * (until - counted), until
    sending.result()
    return total, len(seen - first)


def measure(stack, load, measured_from, worker_seconds, boots):
    early = sum(job.arrival < load.warm_up for job in load.jobs)
    waits = stack.executions.queue_waits()[early:]
    (row,) = stack.sql(
        'SELECT count(*), avg(extract(epoch FROM "stoppedAt" - "createdAt"))'
        f' FILTER (WHERE "createdAt" >= to_timestamp({measured_from - 1})) AS total'
        " FROM execution_entity WHERE status = 'success'"
    )
    return Result(
        mean_wait=statistics.mean(waits),
        p95_wait=statistics.quantiles(waits, n=20)[-1],
        mean_total=row["total"],
        worker_seconds=worker_seconds,
        boots=boots,
        lost=len(load.jobs) - row["count"],
    )
