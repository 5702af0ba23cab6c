"""A quiet workflow behind a batch on real n8n, in order of arrival and then in fair order."""

import argparse
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomli_w

from tests.support.lock import StackLock
from tests.support.project import remove_abandoned_projects
from tests.support.scaler import Scaler
from tests.support.stack import Stack
from tests.support.workflows import id_of

BATCH_JOBS, QUIET_JOBS, QUIET_SECONDS = 300, 20, 0.1


def play(stack, folder, config, batch):
    """Returns the quiet workflow's mean and worst wait, the batch's seconds, and the jobs lost."""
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max", type=int, default=5, help="the most workers")
    parser.add_argument("--seconds", type=float, default=4, help="of a batch job, on average")
    parser.add_argument("--seed", type=int, default=0, help="another gives other jobs")
    chosen = parser.parse_args()
    draw = random.Random(chosen.seed)
    batch = [round(chosen.seconds * draw.uniform(0.5, 1.5), 3) for _ in range(BATCH_JOBS)]

    print("| `fair` | Quiet workflow's mean wait | Its worst | The batch takes | Lost |")
    print("|---" * 5 + "|")
    with StackLock(), tempfile.TemporaryDirectory() as temporary:
        remove_abandoned_projects()
        stack = Stack(Path(tempfile.mkdtemp(dir=temporary)))
        try:
            for fair in (False, True):
                config = {"workers": {"min": 1, "max": chosen.max}, "queue": {"fair": fair}}
                folder = Path(tempfile.mkdtemp(dir=temporary))
                mean, worst, total, lost = play(stack, folder, config, batch)
                cells = f"{mean:.2f} s | {worst:.2f} s | {total:.1f} s | {lost}"
                print(f"| {str(fair).lower()} | {cells} |", flush=True)
        finally:
            stack.down()


if __name__ == "__main__":
    main()
