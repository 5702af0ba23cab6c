"""Asking systemd to do things, and seeing whether they worked."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime.contained import is_inside

# The daemon reports ready at once, so a start that fails on the stack fails a moment later.
SETTLE_SECONDS = 2.0
STATUS_PATIENCE = 20.0


def require_control() -> None:
    if is_inside():
        raise ScalerError(
            "A container needs no `install` or `uninstall`: Compose starts and stops the scaler."
        )
    if not Path("/run/systemd/system").is_dir():
        raise ScalerError(
            "This host does not run systemd. Have your own service manager run "
            "`n8n-scaler run --wait`."
        )
    if os.geteuid() != 0:
        # The full path, since sudo has a PATH of its own.
        command = shlex.join([sys.executable, "-m", "n8n_scaler", *sys.argv[1:]])
        keep = " --preserve-env=DOCKER_HOST" if "DOCKER_HOST" in os.environ else ""
        raise ScalerError(f"Only root may change services. Run: sudo{keep} {command}")


def run(*arguments: str, check: bool = True) -> str:
    done = _execute("systemctl", *arguments)
    if check and done.returncode:
        raise ScalerError(f"`systemctl {' '.join(arguments)}` failed: {done.stderr.strip()}")
    return done.stdout


def start(unit: str) -> str:
    """Starts or restarts the unit, and returns its status line once it has stayed up."""
    since = time.time()
    if _execute("systemctl", "restart", unit).returncode == 0:
        started, first = time.monotonic(), _properties(unit)
        while (now := _properties(unit))["ActiveState"] == "active":
            if now["MainPID"] != first["MainPID"]:
                break
            patience = SETTLE_SECONDS if now["StatusText"] else STATUS_PATIENCE
            if time.monotonic() - started >= patience:
                return now["StatusText"]
            time.sleep(0.2)
    log = _execute("journalctl", f"--unit={unit}", f"--since=@{since:.6f}", "--lines=20", "-qocat")
    raise ScalerError(f"{unit} did not start. Its log:\n{log.stdout.rstrip()}")


def _properties(unit: str) -> dict[str, str]:
    lines = run("show", "--property=ActiveState,MainPID,StatusText", unit).splitlines()
    return dict(line.split("=", 1) for line in lines)


def _execute(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
