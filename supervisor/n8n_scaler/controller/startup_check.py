"""What `doctor` would call an error, found by a process of its own.

In the daemon, the checks and the Postgres driver would hold 6 MiB from its start.
"""

import pickle
import subprocess
import sys
from contextlib import suppress

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.errors import ScalerError

TIMEOUT = 120


def find_errors(settings: Settings) -> list[str]:
    """Empty if the check itself fails: the tick reports an outage by itself."""
    command = [sys.executable, "-P", "-m", __name__]
    with suppress(OSError, subprocess.SubprocessError):
        # Through a pipe, because the settings may hold a password.
        done = subprocess.run(
            command, input=pickle.dumps(settings), capture_output=True, timeout=TIMEOUT
        )
        return done.stdout.decode(errors="replace").splitlines()
    return []


def _main() -> None:
    from n8n_scaler.doctor import Severity, examine
    from n8n_scaler.n8n.discovery import discover
    from n8n_scaler.runtime.docker import connect

    settings = pickle.load(sys.stdin.buffer)
    with suppress(ScalerError):
        runtime = connect()
        for finding in examine(runtime, discover(runtime, settings), settings):
            if finding.severity is Severity.ERROR:
                print(*finding.message.split())


if __name__ == "__main__":
    _main()
