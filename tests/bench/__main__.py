"""Runs n8n-scaler beside the baselines on real n8n, and writes the rows as Markdown."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from n8n_scaler.simulator import loads
from tests.bench import fair_order
from tests.bench.contest import CONFIGS, RULES, play, simulated
from tests.support.lock import StackLock
from tests.support.project import remove_abandoned_projects
from tests.support.stack import Stack

FIXED = [f"fixed-{count}" for count in range(1, 6)]
ALSO = {
    "rising": ["fixed-5"],
    "agents": ["fixed-5"],
    "burst": ["n8n-scaler-wide", "fixed-5"],
    "cpu-bound": FIXED[:3],
    "recurring": ["fixed-5"],
}
# The jobs of `burst`, each ending in a Code node. The baselines cannot pair workers with runners.
CODE_BURST = "code-burst"
FAIR = "fair"
LOADS = (*loads.NAMES, CODE_BURST, FAIR)
COLUMNS = (
    *("Load", "Scaler", "Mean wait", "Simulated", "p95 wait", "To finish"),
    *("Worker-seconds", "Simulated", "Boots", "Lost"),
)
FAIR_COLUMNS = ("`fair`", "Quiet workflow's mean wait", "Its worst", "The batch takes", "Lost")
HEADING = """# Benchmark results

`make bench` wrote this page, on {cores} cores with seed {seed}. "To finish" is the mean time from
enqueue to finish. [Performance](performance.md#method) has the method.
"""


def write(file, text):
    print(text, flush=True)
    with file.open("a") as page:
        print(text, file=page)


def row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def head(columns):
    return f"{row(*columns)}\n{row(*['---'] * len(columns))}"


def scaler_rows(stack, new_folder, chosen, name):
    code = name == CODE_BURST
    load = loads.named("burst" if code else name, chosen.seed)
    for scaler in chosen.scalers or ["n8n-scaler", *ALSO.get(name, ()), *RULES]:
        if f"{name}:{scaler}" in chosen.skip or (code and scaler not in CONFIGS):
            continue
        real, model = play(stack, new_folder(), load, scaler, code), simulated(load, scaler)
        waits = (real.mean_wait, model.mean_wait_seconds, real.p95_wait, real.mean_total)
        counts = (real.worker_seconds, model.worker_seconds, real.boots, real.lost)
        yield row(name, scaler, *(f"{seconds:.2f} s" for seconds in waits), *map(round, counts))


def fair_rows(stack, new_folder, seed):
    for fair in (False, True):
        *times, lost = fair_order.play(stack, new_folder(), fair, seed)
        yield row(str(fair).lower(), *(f"{seconds:.2f} s" for seconds in times), lost)


def results(stack, new_folder, chosen):
    yield HEADING.format(cores=os.cpu_count(), seed=chosen.seed)
    if FAIR in chosen.loads:
        yield f"## A quiet workflow behind {fair_order.BATCH_JOBS} jobs\n\n{head(FAIR_COLUMNS)}"
        yield from fair_rows(stack, new_folder, chosen.seed)
        yield ""
    if names := [name for name in chosen.loads if name != FAIR]:
        yield f"## Scalers\n\n{head(COLUMNS)}"
        for name in names:
            yield from scaler_rows(stack, new_folder, chosen, name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=LOADS)
    parser.add_argument("--scalers", nargs="+", choices=[*CONFIGS, *RULES, *FIXED])
    parser.add_argument("--skip", nargs="+", default=(), metavar="LOAD:SCALER")
    parser.add_argument("--seed", type=int, default=0, help="another gives other jobs")
    parser.add_argument("--output", type=Path, default="docs/benchmark.md", help="gets every row")
    chosen = parser.parse_args()

    chosen.output.write_text("")
    with StackLock(), tempfile.TemporaryDirectory() as temporary:
        remove_abandoned_projects()
        new_folder = partial(folder_in, temporary)
        stack = Stack(new_folder())
        try:
            for text in results(stack, new_folder, chosen):
                write(chosen.output, text)
        finally:
            stack.down()


def folder_in(parent):
    return Path(tempfile.mkdtemp(dir=parent))


main()
