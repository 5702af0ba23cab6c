"""Where state and history are kept."""

import os
from pathlib import Path

SYSTEM_STATE = Path("/var/lib/n8n-scaler")


def state_root() -> Path:
    """Holds one folder for each project."""
    if chosen := os.environ.get("N8N_SCALER_STATE_DIR"):
        return Path(chosen)
    if os.geteuid() == 0:
        return SYSTEM_STATE
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "n8n-scaler"
