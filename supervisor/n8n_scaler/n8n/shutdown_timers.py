"""Docker's grace period, which must outlast n8n's shutdown timeout."""

import math

from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.container import DEFAULT_STOP_TIMEOUT

# n8n forces its own exit this long after its timeout.
FORCED_EXIT_DELAY = 2


def grace_period(worker: Instance) -> float:
    seconds = worker.container.stop_grace_period
    return DEFAULT_STOP_TIMEOUT if seconds is None else math.inf if seconds < 0 else seconds
