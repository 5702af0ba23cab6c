"""The real command, which sends itself a signal right after a chosen step.

DIE_AFTER is `step:n`, for the n-th call of a step below; DIE_BY is the signal's name.
"""

import itertools
import os
import signal

from docker import APIClient

from n8n_scaler.__main__ import main
from n8n_scaler.n8n import shutdown_signal
from n8n_scaler.n8n.queue import Queue

STEPS = {
    "create": (APIClient, "create_container_from_config"),
    "start": (APIClient, "start"),
    "fence": (Queue, "fence"),
    "rename": (APIClient, "rename"),
    "update": (APIClient, "update_container"),
    "signal": (shutdown_signal, "send"),
    "stop": (APIClient, "stop"),
    "remove": (APIClient, "remove_container"),
}


def doom(step, number):
    owner, name = STEPS[step]
    original, calls = getattr(owner, name), itertools.count(1)

    def then_die(*arguments, **options):
        result = original(*arguments, **options)
        if next(calls) == number:
            os.kill(os.getpid(), signal.Signals[os.environ.get("DIE_BY", "SIGKILL")])
        return result

    setattr(owner, name, then_die)


if __name__ == "__main__":
    if chosen := os.environ.get("DIE_AFTER"):
        step, _, number = chosen.partition(":")
        doom(step, int(number or 1))
    main()
