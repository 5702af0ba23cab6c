"""Ways to make the host and the stack misbehave."""

import os
import subprocess
import sys
from contextlib import contextmanager

SPIN = "import time\nend = time.monotonic() + 120\nwhile time.monotonic() < end: pass"


@contextmanager
def busy_cores():
    spinners = [subprocess.Popen([sys.executable, "-c", SPIN]) for _ in range(os.cpu_count())]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


@contextmanager
def frozen(container):
    container.pause()
    try:
        yield
    finally:
        container.unpause()
