"""When the main's queue recovery may run. It discards the executions of fenced jobs.

It runs when the main has set up its queue, and then once an interval, or half of one after a
full batch. Nothing announces it, so it is foretold from the age of the main's connections.
"""

import math

from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.queue import Connection

# Connections made later than this after its start may be reconnections.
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
    interval = max(1.0, 60 * main.number("N8N_EXECUTIONS_QUEUE_RECOVERY_INTERVAL", 180))
    started = container.started_at
    births = [now - c.age for c in connections or () if c.address in container.addresses]
    early = [birth for birth in births if birth - started < LONGEST_BOOT]
    if not early:
        # Either it has reconnected since, or its boot was a long one.
        spans = [
            (started, started + LONGEST_BOOT),
            *([(min(births), max(births))] if births else []),
        ]
    elif interval > 2 * LONGEST_BOOT:
        spans = [(min(started, *early), max(early))]
    else:
        # Bull's connections are the last, opened just before the first run.
        spans = [(min(early), max(early))]
    return min(_clear(first - BEFORE, last + AFTER, interval, now) for first, last in spans)


def _clear(first: float, last: float, interval: float, now: float) -> float:
    """Given that the first run fell between `first` and `last`."""
    if now <= last + AFTER:
        return 0.0
    period = interval / 2 if interval / 2 - (last - first) >= USEFUL_GAP else interval
    runs, into_period = divmod(now - first, period)
    drift = min(runs * DRIFT, period / 2)
    return 0.0 if into_period <= last - first + drift else period - into_period
