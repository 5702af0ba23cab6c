"""Time and threads under a test's control: tasks run one at a time, and only while it waits."""

import math
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

from greenlet import GreenletExit, getcurrent, greenlet

STEP = 0.1
EPOCH = 1_800_000_000.0


class Clock:
    def __init__(self):
        self.wall_offset = EPOCH
        self._steps = 10_000
        # By task: when it wakes at the latest, and what wakes it sooner.
        self._waiting = {}
        self._killing = False

    def monotonic(self):
        return self._steps * STEP

    def time(self):
        return self.monotonic() + self.wall_offset

    def sleep(self, seconds):
        self.wait_for(lambda: False, seconds)

    def wait_for(self, condition, timeout=None):
        if self._killing:
            raise GreenletExit
        if not condition() and timeout != 0:
            task = getcurrent()
            assert task.parent, "the tick must never wait"
            due = math.inf if timeout is None else self.monotonic() + timeout
            self._waiting[task] = (due, condition)
            task.parent.switch()
        return condition()

    def spawn(self, work):
        task = greenlet(work, parent=_root())
        self._waiting[task] = (0, None)
        return task

    def step(self):
        """An exception that escapes a task fails the test."""
        self._steps += 1
        now = self.monotonic() + STEP / 100
        for task, (due, condition) in list(self._waiting.items()):
            if due <= now or condition():
                del self._waiting[task]
                task.switch()

    def kill_tasks(self):
        """Like SIGKILL, for anything that must wait before it has an effect."""
        self._killing = True
        while self._waiting:
            self._waiting.popitem()[0].throw()
        self._killing = False

    @contextmanager
    def installed(self):
        """Stands in for `time`, `threading` and global locks in the product's modules alone."""
        threads = SimpleNamespace(
            Thread=partial(Thread, self), Event=partial(Event, self), Lock=partial(Lock, self)
        )
        lock_type = type(threading.Lock())
        modules = [m for name, m in sys.modules.items() if name.startswith("n8n_scaler.")]
        with ExitStack() as patches:
            for module in modules:
                for name, value in list(vars(module).items()):
                    if value is time or value is threading or type(value) is lock_type:
                        fake = {time: self, threading: threads}.get(value) or Lock(self)
                        patches.enter_context(mock.patch.object(module, name, fake))
            try:
                yield self
            finally:
                self.kill_tasks()


def _root():
    task = getcurrent()
    while task.parent:
        task = task.parent
    return task


class Thread:
    def __init__(self, clock, target, args=(), **_):
        self._spawn = partial(clock.spawn, partial(target, *args))

    def start(self):
        self._task = self._spawn()

    def is_alive(self):
        return not self._task.dead


class Event:
    def __init__(self, clock):
        self._clock, self._set = clock, False

    def is_set(self):
        return self._set

    def set(self):
        self._set = True

    def clear(self):
        self._set = False

    def wait(self, timeout=None):
        return self._clock.wait_for(self.is_set, timeout)


class Lock:
    def __init__(self, clock):
        self._clock, self._held = clock, False

    def __enter__(self):
        self._clock.wait_for(lambda: not self._held)
        self._held = True

    def __exit__(self, *_):
        self._held = False
