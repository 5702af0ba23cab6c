"""`make test-drains`: hundreds of drains with default timers, under every kind of load."""

import os
import re
import time
from collections import Counter

import pytest

from tests.support.invariants import EAGER, layout, wait_for_layout

DRAINS = int(os.environ.get("DRAINS", "300"))
# A hang must fail the test, but a slow machine must not.
LIMIT_SECONDS = 300 + 30 * DRAINS
FEW, MANY = 2, 8
# On a slow machine every slot may be taken for minutes, and a restart must wait that out.
PATIENT = EAGER + '[drain]\npatience = "10m"\n'
RECYCLING = PATIENT + "[recycle]\nage = 20"

SHORT = [("sleep", 0.05), ("code", 0.2), ("plain", 0.05), ("respond", 0.5), ("plain", 0.4)]
SHORT += [("failing", 0.1), ("unawaited", 2), ("plain", 0.05), ("awaited", 0.3), ("sleep", 1)]
# At two requests a second, one worker or two are always tied up for a long time.
MIX = [*SHORT * 4, ("sleep", 60), *SHORT * 4, ("unawaited", 45), *SHORT * 4, ("respond", 8)]


class Replacements:
    """Keeps a restart or a recycle going, by turns, without ever waiting for one."""

    def __init__(self, scaler):
        self._scaler = scaler
        self._restart = None
        self._recycles_wanted = 0
        self.restarted = 0

    @property
    def recycled(self):
        return len(re.findall(r"\[recycle\] Replacing", self._scaler.log))

    def advance(self):
        if self._restart and not self._restart.running:
            self._count_restart()
            self._recycles_wanted = self.recycled + 3
            self._configure(RECYCLING)
        elif not self._restart and self.recycled >= self._recycles_wanted:
            self._configure(PATIENT)
            self._restart = self._scaler.spawn("restart")

    def finish(self):
        self._configure(PATIENT)
        if self._restart:
            self._count_restart()

    def _count_restart(self):
        assert self._restart.wait(400) == 0, self._restart.log
        self.restarted += int(self._restart.wait_for_log(r"Replaced (\d+)")[1])
        self._restart = None

    def _configure(self, config):
        self._scaler.configure(config)
        self._scaler.reload()


@pytest.mark.long
@pytest.mark.timeout(LIMIT_SECONDS + 900)
def test_no_drain_loses_or_repeats_an_execution(stack, scaler, capsys):
    stack.start(runner=True)
    before = layout(stack)
    scaler.start(PATIENT)
    replacements, began = Replacements(scaler), time.monotonic()

    def drains():
        return scaler.log.count("finished draining after")

    def move_to(workers, reached, patience):
        """A worker with a long job is left behind: the next boots must not wait for it."""
        scaler.scale(workers)
        deadline = time.monotonic() + patience
        while not reached() and time.monotonic() < deadline:
            replacements.advance()
            time.sleep(1)

    with stack.steady(2, MIX, at_most_seconds=LIMIT_SECONDS):
        while drains() < DRAINS or not replacements.recycled:
            assert time.monotonic() - began < LIMIT_SECONDS, f"only {drains()} drains"
            move_to(MANY, lambda: len(stack.taking_addresses()) >= MANY, 120)
            move_to(FEW, lambda: len(stack.taking_addresses()) <= FEW + 1, 15)
        replacements.finish()
        scaler.scale(1)

    stack.executions.wait_done()
    summarise(stack, drains(), replacements, began, capsys)
    stack.assert_nothing_lost()
    wait_for_layout(stack, before, 120)
    assert "cutting off" not in scaler.log
    assert "That cost" not in scaler.log


def summarise(stack, drains, replacements, began, capsys):
    restarts, recycles = replacements.restarted, replacements.recycled
    requests = Counter(request.kind for request in stack.load.requests)
    with capsys.disabled():
        print(
            f"\n{drains} drains in {(time.monotonic() - began) / 60:.1f} min:"
            f" {drains - restarts - recycles} scale-ins, {restarts} restarts, {recycles} recycles"
            f"\nRequests: {dict(requests)}"
            f"\nExecutions: {dict(stack.executions.statuses())} (each `failing` is one error)"
        )
