"""Where the tests run, and with which images."""

import os
import sys
from pathlib import Path

IN_LAB = bool(os.environ.get("N8N_SCALER_LAB"))
# Stretches every wait, for an emulated machine.
SLOWNESS = int(os.environ.get("TEST_SLOWNESS", "1"))

REPOSITORY = Path(__file__).resolve().parents[2]
WHEELHOUSE = REPOSITORY / ".venv" / "wheelhouse"
LAB_ENGINE = REPOSITORY / "tests" / "lab" / "engine"
EXECUTABLE = os.environ.get("N8N_SCALER_EXECUTABLE") or Path(sys.executable).with_name("n8n-scaler")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "n8n-scaler-tests"

N8N_VERSION = os.environ.get("N8N_VERSION", "2.38.5")
IS_1X = N8N_VERSION.startswith("1.")
N8N_IMAGE = f"n8nio/n8n:{N8N_VERSION}"
RUNNERS_IMAGE = f"n8nio/runners:{N8N_VERSION}"
POSTGRES_IMAGE = "postgres:17"
REDIS_IMAGE = "redis:7"
NGINX_IMAGE = "nginx:stable"
