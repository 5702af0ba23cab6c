"""Sends n8n its one shutdown signal. The same signal twice would kill it."""

import math
from enum import Enum

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.process import FIND_N8N
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.errors import RuntimeRefused
from n8n_scaler.runtime.interface import Runtime

# A request that a slow engine delivers later than this, outside the fence, does nothing.
DELIVERY_SECONDS = 1

# It runs inside the container, so it reaches node past any wrapper, and it ends even if the
# daemon dies. Making the folder succeeds once only, which is the proof of delivery.
SEND = (
    FIND_N8N
    + """
[ -d "$0" ] && exit 0
[ -n "$pid" ] || { echo "n8n is not running in it"; exit 1; }
[ "$(date +%s)" -le "$2" ] || { echo "Docker was too slow"; exit 1; }
mkdir "$0" && echo "$pid" >"$0/pid" || exit 1
kill -"$1" "$pid" || { rm -r "$0"; exit 1; }
"""
)
ASK = """
[ -d "$0" ] || exit 3
pid=$(cat "$0/pid") && { [ ! -d "/proc/$pid" ] || grep -q ') Z' "/proc/$pid/stat"; } && exit 4
exit 0
"""
_SCRIPT_FAILED = (1, 2, 126, 127)


class NotSent(ScalerError):
    """Certainly not."""


class Delivery(Enum):
    """By the exit status of the script that asks."""

    SENT_OR_UNKNOWN = 0
    NEVER_SENT = 3
    # The signalled process has gone, and a wrapper keeps the container up.
    OUTLIVED = 4


def _proof(container: Container) -> str:
    return f"/dev/shm/n8n-scaler-{container.id[:12]}-{container.started_at:.3f}"


def send(runtime: Runtime, container: Container, now: float) -> None:
    """Harmless to repeat. Uses the signal that Docker's own stop will not, so n8n ignores that."""
    name = "TERM" if container.stop_signal in ("INT", "2") else "INT"
    deadline = str(math.ceil(now + DELIVERY_SECONDS))
    try:
        output = runtime.execute(container, ["sh", "-c", SEND, _proof(container), name, deadline])
    except RuntimeRefused as error:
        raise NotSent(str(error)) from None
    # Any other failure is the container ending under the script.
    if output.status in _SCRIPT_FAILED:
        raise NotSent(output.text.strip()[:200] or "the signal could not be sent")


def delivery(runtime: Runtime, container: Container) -> Delivery:
    try:
        return Delivery(runtime.execute(container, ["sh", "-c", ASK, _proof(container)]).status)
    except RuntimeRefused, ValueError:
        return Delivery.SENT_OR_UNKNOWN
