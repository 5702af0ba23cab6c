"""What `doctor` would call an error, found by a process of its own.

In the daemon, the checks and the Postgres driver would hold 6 MiB from its start.
"""

from contextlib import suppress
from functools import partial

from n8n_scaler.config.schema import Settings
from n8n_scaler.controller import child_process
from n8n_scaler.domain.errors import ScalerError
lazy from n8n_scaler.doctor import Severity, examine
lazy from n8n_scaler.n8n.discovery import discover
lazy from n8n_scaler.runtime.docker import connect

TIMEOUT = 120


def find_errors(settings: Settings) -> list[str]:
    """Empty if the check itself fails: the tick reports an outage by itself."""
    with suppress(ScalerError):
        return child_process.call(partial(_examine, settings), TIMEOUT)
    return []


def _examine(settings: Settings) -> list[str]:
    runtime = connect()
    findings = examine(runtime, discover(runtime, settings), settings)
    return [" ".join(each.message.split()) for each in findings if each.severity is Severity.ERROR]
