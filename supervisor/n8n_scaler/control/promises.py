"""What each daemon on the host has promised its workers, as a file beside its sockets.

A container's sockets are its own, so its file goes in a folder of the host's that it has mounted.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from n8n_scaler.control.server import KEEP

FILE = "promise.json"


@dataclass(frozen=True)
class Promise:
    # Memory that is free now, and that its workers may grow into.
    memory_bytes: int = 0
    # For each boot, the monotonic time at which it leaves the cores to the next. All processes
    # share that clock, so a frozen daemon keeps no turn.
    turns_until: tuple[float, ...] = ()
    # By that clock too. Nothing else tells that a container's daemon has gone.
    lapses_at: float = 0.0


def publish(folder: Path, promise: Promise) -> None:
    """A full disk must not stop the scaling."""
    draft = folder / f"{FILE}.new"
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
        draft.write_text(json.dumps(asdict(promise)))
        draft.chmod(KEEP | 0o644)
        draft.replace(folder / FILE)


def read(folder: Path, now: float) -> Promise:
    with suppress(OSError, ValueError, TypeError, KeyError):
        found = json.loads((folder / FILE).read_bytes())
        if now < (lapses_at := float(found["lapses_at"])):
            turns = tuple(map(float, found["turns_until"]))
            return Promise(int(found["memory_bytes"]), turns, lapses_at)
    return Promise()
