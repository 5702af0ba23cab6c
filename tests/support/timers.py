"""A job that outlasts n8n's shutdown timeout: at full length, and the same story in seconds."""

from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Timer:
    env: dict
    job_seconds: int


# The job must also outlast the boot of a surge worker.
QUICK = Timer({"N8N_GRACEFUL_SHUTDOWN_TIMEOUT": "3"}, 16)
DEFAULT = Timer({}, 50)

each_timer = pytest.mark.parametrize(
    "timer",
    [pytest.param(QUICK, id="quick"), pytest.param(DEFAULT, id="default", marks=pytest.mark.long)],
)
