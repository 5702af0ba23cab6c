"""A quiet workflow behind a batch on real n8n, in order of arrival or in fair order."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import tomli_w

from tests.bench.contest import BOUNDS
from tests.support.scaler import Scaler
from tests.support.workflows import id_of

BATCH_JOBS, QUIET_JOBS, QUIET_SECONDS = 300, 20, 0.1


def play(stack, folder, fair, seed):
    """Returns the quiet workflow's mean and worst wait, the batch's seconds, and the jobs lost."""
    config, draw = {"workers": BOUNDS, "queue": {"fair": fair}}, random.Random(seed)
    batch = [round(draw.uniform(2, 6), 3) for _ in range(BATCH_JOBS)]
    stack.start(worker={"volumes": None}, timers=300)
    stack.remove_compile_caches()
    for kind in ("plain", "sleep"):
        stack.burst(3, 0.1, kind)
    stack.executions.wait_done()
    stack.database.execute("DELETE FROM execution_entity")
    scaler = Scaler(stack.name, folder)
    try:
        scaler.start(tomli_w.dumps(config))
        stack.wait_cache_filled()
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(lambda seconds: stack.load.send(seconds, "plain"), batch))
            for _ in range(QUIET_JOBS):
                pool.submit(stack.load.send, QUIET_SECONDS, "sleep")
                time.sleep(1)
        stack.executions.wait_done(timeout=sum(batch))
    finally:
        scaler.close()
    rows = stack.sql(
        'SELECT "workflowId" AS id, count(*),'
        ' avg(extract(epoch FROM "startedAt" - "createdAt")) AS mean,'
        ' max(extract(epoch FROM "startedAt" - "createdAt")) AS worst,'
        ' extract(epoch FROM max("stoppedAt") - min("createdAt")) AS total'
        " FROM execution_entity WHERE status = 'success' GROUP BY 1"
    )
    by_id = {row["id"]: row for row in rows}
    quiet, busy = by_id[id_of("sleep")], by_id[id_of("plain")]
    lost = BATCH_JOBS + QUIET_JOBS - quiet["count"] - busy["count"]
    return quiet["mean"], quiet["worst"], busy["total"], lost
