"""Ways to make the host and the stack misbehave."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.containers import run_in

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


def doomed_executable(folder):
    """A stand-in for the `n8n-scaler` command; see crashing_cli.py."""
    script = folder / "doomed"
    doomed = Path(__file__).with_name("crashing_cli.py")
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{doomed}" "$@"\n')
    script.chmod(0o755)
    return script


def signal_n8n(container, name):
    """From inside, so that Docker sees no stop."""
    run_in(container, "sh", "-c", f"kill -{name} $(pidof node)")
