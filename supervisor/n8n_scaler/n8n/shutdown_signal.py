"""Sends n8n its one shutdown signal. The same signal twice would kill it."""

import math
import signal
import time

from docker.errors import APIError

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.process import FIND_N8N
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import Engine, execute

# A request that a slow engine delivers later than this, outside the hold, does nothing.
DELIVERY_SECONDS = 1

# It runs inside the container, so it reaches node past any wrapper, and it ends even if the
# daemon dies. Making the folder succeeds once only, which is the proof of delivery.
_SEND = (
    FIND_N8N
    + """
[ -d "$0" ] && exit 0
[ -n "$pid" ] || { echo "n8n is not running in it"; exit 1; }
[ "$(date +%s)" -le "$2" ] || { echo "Docker was too slow"; exit 1; }
mkdir "$0" && echo "$pid" >"$0/pid" || exit 1
kill -"$1" "$pid" || { rm -r "$0"; exit 1; }
"""
)
_ASK = """
[ -d "$0" ] || exit 3
pid=$(cat "$0/pid") && { [ ! -d "/proc/$pid" ] || grep -q ') Z' "/proc/$pid/stat"; } && exit 4
exit 0
"""
_NEVER_SENT, _EXITED = 3, 4
_SCRIPT_FAILED = (1, 2, 126, 127)


class NotSent(ScalerError):
    """Certainly not."""


def _proof(container: Container) -> str:
    return f"/dev/shm/n8n-scaler-{container.id[:12]}-{container.started_at:.3f}"


def send(engine: Engine, container: Container) -> None:
    """Harmless to repeat. Uses the signal that Docker's own stop will not, so n8n ignores that."""
    stop_signal = str(container.raw["Config"].get("StopSignal") or "").upper().removeprefix("SIG")
    name = "TERM" if stop_signal in ("INT", str(signal.SIGINT.value)) else "INT"
    deadline = math.ceil(time.time() + DELIVERY_SECONDS)
    try:
        output = execute(
            engine, container.id, ["sh", "-c", _SEND, _proof(container), name, str(deadline)]
        )
    except APIError as error:
        raise NotSent(f"Docker refused: {error.explanation}") from None
    # Any other failure is the container ending under the script.
    if output.status in _SCRIPT_FAILED:
        raise NotSent(output.text.strip()[:200] or "the signal could not be sent")


def _ask(engine: Engine, container: Container) -> int | None:
    try:
        return execute(engine, container.id, ["sh", "-c", _ASK, _proof(container)]).status
    except APIError:
        return None


def never_sent(engine: Engine, container: Container) -> bool:
    """True only on proof."""
    return _ask(engine, container) == _NEVER_SENT


def outlived_n8n(engine: Engine, container: Container) -> bool:
    """Whether the signalled process has gone, and a wrapper keeps the container up."""
    return _ask(engine, container) == _EXITED
