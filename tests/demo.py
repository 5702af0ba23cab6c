"""`make demo`: the scaler takes the stack in compose/ through a burst of real executions."""

import argparse
import contextlib
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support import picture, workflows
from tests.support.lock import StackLock
from tests.support.project import remove_abandoned_projects
from tests.support.reference import ReferenceStack
from tests.support.scaler import Scaler
from tests.support.waiting import wait_until

JOBS = 100
JOB_SECONDS = 10
WORKFLOW = "Sync contacts"


class Narrator:
    """Prints the daemon's new log lines, and the stack's numbers every few seconds."""

    def __init__(self, stack, scaler):
        self._stack = stack
        self._scaler = scaler
        self._began = self._next_numbers = time.monotonic()
        self._lines_shown = 0
        self.peak_workers = 0

    def follow_until(self, predicate, timeout, what):
        def step():
            self._update()
            assert self._scaler.daemon.running, "The daemon exited."
            return predicate()

        wait_until(step, timeout, what, interval=0.5)
        self._next_numbers = 0
        self._update()

    def _update(self):
        *complete_lines, _ = self._scaler.log.split("\n")
        for line in complete_lines[self._lines_shown :]:
            print(f"  scaler | {line}")
        self._lines_shown = len(complete_lines)

        workers = len(self._stack.containers("worker"))
        self.peak_workers = max(self.peak_workers, workers)
        if (now := time.monotonic()) >= self._next_numbers:
            self._next_numbers = now + 4
            jobs = self._stack.executions.statuses()
            print(
                f"  {now - self._began:4.0f} s | workers {workers}, waiting {jobs['new']},"
                f" running {jobs['running']}, succeeded {jobs['success']}"
            )


def heading(text):
    print(f"\n== {text}")


def demonstrate(stack, scaler, take_picture):
    heading(f"Starting the stack in compose/ as project {stack.name}")
    stack.start()
    (plain,) = [each for each in workflows.standalone_workflows() if each["name"] == "plain"]
    stack.editor.publish(plain | {"name": WORKFLOW})
    print(f"n8n is healthy at {stack.url}")

    heading("n8n-scaler run")
    scaler.start()
    narrator = Narrator(stack, scaler)
    narrator.follow_until(lambda: scaler.status()["decision"], 30, "the first decision")

    heading(f"Sending {JOBS} executions of {JOB_SECONDS} s each")
    stack.load.burst(JOBS, JOB_SECONDS, "plain")
    statuses = stack.executions.statuses
    narrator.follow_until(lambda: statuses()["success"], 60, "the first results")

    heading("n8n-scaler status")
    print(scaler.run("status").stdout)
    if take_picture:
        picture.save(scaler.status(), stack.name)
    narrator.follow_until(lambda: not statuses().keys() & {"new", "running"}, 300, "the last job")

    heading("The queue is empty: idle workers are drained")
    narrator.follow_until(
        lambda: len(stack.containers("worker", "runner", stopped=True)) == 2, 180, "one worker"
    )

    heading("Outcome")
    waits = stack.executions.queue_waits()
    print(f"Succeeded: {statuses()['success']} of {JOBS}")
    print(f"Ever marked crashed: {len(stack.executions.ever_crashed())}")
    print(f"Queue wait: {statistics.mean(waits):.1f} s on average, {max(waits):.1f} s at most")
    print(f"Workers: 1, then {narrator.peak_workers}, then {len(stack.containers('worker'))}")
    stack.executions.assert_nothing_lost()
    assert narrator.peak_workers > 1, "No worker was added; the scaler's log above says why."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", action="store_true", help="renew the README's picture")
    chosen = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(StackLock())
        remove_abandoned_projects()
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        stack = ReferenceStack(folder / "stack")
        cleanup.callback(print, f"\nRemoved project {stack.name}.")
        cleanup.callback(stack.down)
        scaler = Scaler(stack.name, folder)
        scaler.env["COLUMNS"] = "100"
        cleanup.callback(scaler.close)
        demonstrate(stack, scaler, chosen.picture)


if __name__ == "__main__":
    try:
        main()
    except AssertionError as failure:
        sys.exit(f"The demo failed: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
