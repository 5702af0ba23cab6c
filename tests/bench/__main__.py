"""Runs n8n-scaler beside the baselines on real n8n, and prints a Markdown table."""

import argparse
import tempfile
from pathlib import Path

from n8n_scaler.history import loads
from tests.bench.contest import CONFIGS, RULES, play
from tests.support.lock import StackLock
from tests.support.project import remove_abandoned_projects
from tests.support.stack import Stack

FIXED = [f"fixed-{count}" for count in range(1, 6)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=loads.NAMES, default=loads.NAMES)
    parser.add_argument(
        "--scalers",
        nargs="+",
        choices=[*CONFIGS, *RULES, *FIXED],
        default=[*CONFIGS, *RULES, FIXED[-1]],
    )
    parser.add_argument("--seed", type=int, default=0, help="another gives other jobs")
    chosen = parser.parse_args()

    print("| Load | Scaler | Mean wait | p95 wait | Enqueue to finish | Worker-seconds | Lost |")
    print("|---|---|---|---|---|---|---|", flush=True)
    with StackLock(), tempfile.TemporaryDirectory() as temporary:
        remove_abandoned_projects()
        stack = Stack(Path(tempfile.mkdtemp(dir=temporary)))
        try:
            for name in chosen.loads:
                for scaler in chosen.scalers:
                    folder = Path(tempfile.mkdtemp(dir=temporary))
                    result = play(stack, folder, loads.named(name, chosen.seed), scaler)
                    print(
                        f"| {name} | {scaler} | {result.mean_wait:.2f} s | {result.p95_wait:.2f} s "
                        f"| {result.mean_total:.1f} s | {result.worker_seconds:.0f} "
                        f"| {result.lost} |",
                        flush=True,
                    )
        finally:
            stack.down()


main()
