"""Runs n8n-scaler beside the baselines on real n8n, and writes a Markdown table."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from n8n_scaler.simulator import loads
from tests.bench.contest import CONFIGS, RULES, play, simulated
from tests.support.lock import StackLock
from tests.support.project import remove_abandoned_projects
from tests.support.stack import Stack

FIXED = [f"fixed-{count}" for count in range(1, 6)]
USUAL = ["n8n-scaler", *RULES]
ALSO = {
    "rising": ["fixed-5"],
    "agents": ["fixed-5"],
    "burst": ["n8n-scaler-wide", "fixed-5"],
    "cpu-bound": FIXED[:3],
    "recurring": ["fixed-5"],
}
# The jobs of `burst`, each ending in a Code node. The baselines cannot pair workers with runners.
CODE_BURST = "code-burst"
LOADS = (*loads.NAMES, CODE_BURST)
COLUMNS = (
    *("Load", "Scaler", "Mean wait", "Simulated", "p95 wait", "To finish"),
    *("Worker-seconds", "Simulated", "Boots", "Lost"),
)


def write_row(file, *cells):
    line = f"| {' | '.join(map(str, cells))} |"
    print(line, flush=True)
    with file.open("a") as table:
        print(line, file=table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=LOADS)
    parser.add_argument("--scalers", nargs="+", choices=[*CONFIGS, *RULES, *FIXED])
    parser.add_argument("--seed", type=int, default=0, help="another gives other jobs")
    parser.add_argument("--output", type=Path, default="benchmark.md", help="gets every row")
    chosen = parser.parse_args()

    chosen.output.write_text("")
    row = partial(write_row, chosen.output)
    row(*COLUMNS)
    row(*["---"] * len(COLUMNS))
    with StackLock(), tempfile.TemporaryDirectory() as temporary:
        remove_abandoned_projects()
        stack = Stack(Path(tempfile.mkdtemp(dir=temporary)))
        try:
            for name in chosen.loads:
                code = name == CODE_BURST
                load = loads.named("burst" if code else name, chosen.seed)
                scalers = chosen.scalers or [*USUAL, *ALSO.get(name, ())]
                for scaler in [each for each in scalers if each in CONFIGS or not code]:
                    real = play(stack, Path(tempfile.mkdtemp(dir=temporary)), load, scaler, code)
                    model = simulated(load, scaler)
                    waits = (real.mean_wait, model.mean_wait_seconds, real.p95_wait)
                    row(
                        name,
                        scaler,
                        *(f"{seconds:.2f} s" for seconds in (*waits, real.mean_total)),
                        round(real.worker_seconds),
                        round(model.worker_seconds),
                        real.boots,
                        real.lost,
                    )
        finally:
            stack.down()


main()
