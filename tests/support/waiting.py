"""Polling with a deadline, and failures that say what was last seen."""

import inspect
import time

from tests.support.environment import SLOWNESS


def wait_until(predicate, timeout=30, what=None, *, interval=0.2, ignore=(), explain=None):
    """Return the predicate's first true value.

    Exceptions in `ignore` count as "not yet". On a timeout, `explain()` adds to the message.
    """
    __tracebackhide__ = True
    timeout *= SLOWNESS
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := predicate():
                return last
        except ignore as error:
            last = error
        if time.monotonic() >= deadline:
            message = f"Waited {timeout} s for {what or _source(predicate)}; last saw {last!r}"
            raise AssertionError(f"{message}\n{explain()}" if explain else message)
        time.sleep(interval * SLOWNESS)


def assert_stays(predicate, seconds, what=None, *, interval=0.2):
    """Fail as soon as the predicate is false within the next `seconds`."""
    __tracebackhide__ = True
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        assert predicate(), f"No longer true after {elapsed:.1f} s: {what or _source(predicate)}"
        time.sleep(interval)


def _source(predicate):
    try:
        return f"`{' '.join(inspect.getsource(predicate).split())}`"
    except OSError, TypeError:
        return repr(predicate)
