import pytest


@pytest.fixture(autouse=True)
def _no_docker(tmp_path, monkeypatch):
    """With no history, `simulate` would read whatever stack this machine runs."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
