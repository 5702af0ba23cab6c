"""One load against one scaler, on real n8n."""

import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.bench.baselines import Keda, Threshold
from tests.support.scaler import Scaler
from tests.support.waiting import wait_until

BOUNDS = "[workers]\nmin = 1\nmax = 5\n"
CONFIGS = {"n8n-scaler": BOUNDS, "n8n-scaler-wide": BOUNDS + "max_concurrency = 40"}
RULES = {"threshold": Threshold, "keda": Keda}
SAMPLE_EVERY = 0.5


@dataclass
class Result:
    mean_wait: float
    p95_wait: float
    mean_total: float
    worker_seconds: float
    lost: int


def play(stack, folder, load, contender):
    """`contender` is a key of CONFIGS or RULES, or `fixed-N`."""
    fixed = int(contender.removeprefix("fixed-")) if contender.startswith("fixed-") else None
    # Without the shared volume, which would cost the baselines 10 s at every boot.
    stack.start(workers=fixed or 1, worker={"volumes": None}, timers=300)
    stack.burst(5 * (fixed or 1), 0.2, "plain")
    stack.executions.wait_done()
    stack.database.execute("DELETE FROM execution_entity")
    scaler, done = Scaler(stack.name, folder), threading.Event()
    with ThreadPoolExecutor(64) as pool:
        try:
            if contender in CONFIGS:
                scaler.start(CONFIGS[contender])
            # The warm-up's CPU is no part of the load.
            time.sleep(3)
            began = time.monotonic()
            if contender in RULES:
                steering = pool.submit(follow_rule, stack, RULES[contender](), done)
            sending = pool.submit(send, stack, load, began, pool)
            # KEDA removes none within 300 s, so once the jobs are done its count is known.
            floor = None if contender == "keda" and load.seconds <= 300 else fixed or 1
            worker_seconds = count_worker_seconds(stack, load, began, sending, floor)
        finally:
            done.set()
            scaler.close()
        if contender in RULES:
            steering.result()
    wait_until(lambda: not any(stack.queue().values()), 600, "the queue to empty")
    return measure(stack, load, worker_seconds)


def send(stack, load, began, pool):
    for job in load.jobs:
        time.sleep(max(0, began + job.arrival - time.monotonic()))
        pool.submit(
            stack.load.send, round(job.seconds, 3), "compute" if job.cpu_seconds else "plain"
        )


def follow_rule(stack, rule, done):
    # Half a period in: a scaler's clock has no reason to agree with the load's.
    began, current = time.monotonic() - rule.period / 2, 1
    while not done.wait(rule.period - (time.monotonic() - began) % rule.period):
        wanted = rule.step(time.monotonic() - began, stack.queue()["wait"], current)
        if wanted != current:
            current = wanted
            stack.compose(
                "up", "-d", "--no-deps", "--no-recreate", f"--scale=worker={wanted}", "worker"
            )


def count_worker_seconds(stack, load, began, sending, floor):
    labels = [f"com.docker.compose.project={stack.name}", "com.docker.compose.service=worker"]
    total, counted, end = 0.0, began, began + load.seconds
    while counted < end:
        time.sleep(SAMPLE_EVERY)
        workers, now = len(stack.docker.api.containers(filters={"label": labels})), time.monotonic()
        settled = sending.done() and floor in (None, workers) and not any(stack.queue().values())
        until = end if settled else min(now, end)
        total, counted = total + workers * (until - counted), until
    sending.result()
    return total


def measure(stack, load, worker_seconds):
    waits = stack.executions.queue_waits()
    (row,) = stack.sql(
        'SELECT count(*), avg(extract(epoch FROM "stoppedAt" - "createdAt")) AS total'
        " FROM execution_entity WHERE status = 'success'"
    )
    return Result(
        mean_wait=statistics.mean(waits),
        p95_wait=statistics.quantiles(waits, n=20)[-1],
        mean_total=row["total"],
        worker_seconds=worker_seconds,
        lost=len(load.jobs) - row["count"],
    )
