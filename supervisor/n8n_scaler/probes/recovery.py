"""When the main's queue recovery may run. It discards the executions of held jobs.

It runs when the main has set up its queue, and then once an interval, or half of one after a
full batch. Nothing announces it, so it is foretold from the age of the main's connections.
"""

import math

from n8n_scaler.probes.queue import Connection
from n8n_scaler.stack.instance import Instance

# Connections made later than this after its start are reconnections, and date nothing.
LONGEST_BOOT = 120.0
# Ages are whole seconds, and the recovery itself takes a moment.
BEFORE, AFTER = 1.5, 3.0
# Each run is timed from the end of the previous one.
DRIFT = 0.05
# Counting half intervals too must leave at least this much time between runs.
USEFUL_GAP = 30.0


def seconds_clear(main: Instance, connections: list[Connection] | None, now: float) -> float:
    """For how long from now this main will certainly not run its recovery."""
    container = main.container
    if not container.running:
        return math.inf
    births = [now - c.age for c in connections or () if c.address in container.addresses]
    births = [birth for birth in births if birth - container.started_at < LONGEST_BOOT]
    # Bull's connections are the last, opened just before the first run.
    first = min(births, default=container.started_at) - BEFORE
    last = max(births, default=container.started_at + LONGEST_BOOT) + AFTER
    if now <= last + AFTER:
        return 0.0
    interval = max(1.0, 60 * main.number("N8N_EXECUTIONS_QUEUE_RECOVERY_INTERVAL", 180))
    period = interval / 2 if interval / 2 - (last - first) >= USEFUL_GAP else interval
    runs, into_period = divmod(now - first, period)
    return 0.0 if into_period <= last - first + runs * DRIFT else period - into_period
