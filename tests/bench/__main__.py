"""Runs n8n-scaler beside the baselines on real n8n, and prints a Markdown table."""

import argparse
import tempfile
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
}
COLUMNS = (
    *("Load", "Scaler", "Mean wait", "Simulated", "p95 wait", "To finish"),
    *("Worker-seconds", "Simulated", "Boots", "Lost"),
)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=loads.NAMES, default=loads.NAMES)
    parser.add_argument("--scalers", nargs="+", choices=[*CONFIGS, *RULES, *FIXED])
    parser.add_argument("--seed", type=int, default=0, help="another gives other jobs")
    chosen = parser.parse_args()

    row(*COLUMNS)
    print("|---" * len(COLUMNS) + "|")
    with StackLock(), tempfile.TemporaryDirectory() as temporary:
        remove_abandoned_projects()
        stack = Stack(Path(tempfile.mkdtemp(dir=temporary)))
        try:
            for name in chosen.loads:
                load = loads.named(name, chosen.seed)
                for scaler in chosen.scalers or [*USUAL, *ALSO.get(name, ())]:
                    real = play(stack, Path(tempfile.mkdtemp(dir=temporary)), load, scaler)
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
