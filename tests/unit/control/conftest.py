import tempfile
from pathlib import Path

import pytest

from n8n_scaler.control import access, registry


@pytest.fixture(autouse=True)
def host(monkeypatch):
    """A /run, a /tmp and a Docker socket's path of the test's own, which all users can reach."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "tmp").mkdir()
        (folder / "tmp").chmod(0o1777)
        monkeypatch.setattr(registry, "ROOT_PLACE", folder / "run")
        monkeypatch.setattr(registry, "HOST_PLACE", folder / "not-mounted")
        monkeypatch.setattr(registry, "USER_PLACE", folder / "tmp")
        monkeypatch.setattr(access, "SYSTEM_SOCKET", folder / "system.sock")
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/docker.sock")
        yield folder
