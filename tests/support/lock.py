"""One n8n stack at a time on a machine: two would spoil each other's timings."""

import contextlib
import fcntl
import os
from pathlib import Path

# Not TMPDIR: every user and shell must mean the same file.
PATH = Path("/tmp/n8n-scaler-stack.lock")


class StackLock:
    """The lock that `flock /tmp/n8n-scaler-stack.lock COMMAND` takes."""

    def __init__(self):
        self._descriptor = None

    def acquire(self, announce=print):
        if self._descriptor is not None:
            return
        descriptor = _inherited_descriptor() or os.open(PATH, os.O_RDONLY | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            announce(f"Waiting for another n8n stack to finish ({PATH})")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        self._descriptor = descriptor

    def release(self):
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self):
        self.acquire()
        return self

    def __exit__(self, *_):
        self.release()


def _inherited_descriptor():
    """Under `flock PATH pytest`, share the parent's lock instead of waiting on it for ever."""
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.readlink() == PATH and os.get_inheritable(int(link.name)):
                return os.dup(int(link.name))
    return None
