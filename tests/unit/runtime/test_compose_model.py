"""Asking Compose, with a stand-in for the versions that the stack tests do not have."""

import hashlib
import json
import os
from types import SimpleNamespace

import pytest

from n8n_scaler.runtime.docker import labels
from n8n_scaler.runtime.docker.compose_model import ComposeModel, ModelCache
from tests.support.inspections import inspected

SERVICE = {"image": "n8n", "depends_on": {"redis": {"condition": "service_started"}}}


def old_hash(service):
    """Before 2.29.3, of everything that is not empty."""
    return hashlib.sha256(str({k: v for k, v in service.items() if v}).encode()).hexdigest()


@pytest.fixture
def runs(monkeypatch):
    def run(_self, arguments, model=None):
        made.append(arguments)
        hashed = model and f"worker {old_hash(model['services']['worker'])}"
        text = hashed or json.dumps({"services": {"worker": SERVICE}})
        return SimpleNamespace(stdout=text, stderr="")

    made = []
    monkeypatch.setattr(ComposeModel, "run", run)
    return made


def worker(folder, made_from=SERVICE):
    (file := folder / "compose.yaml").touch()
    tags = {labels.FILES: str(file), labels.CONFIG_HASH: old_hash(made_from)}
    return inspected(config={"Labels": tags | {labels.SERVICE: "worker"}})


@pytest.mark.parametrize(
    ("made_from", "same"), [(SERVICE, True), ({"image": "n8n"}, True), ({"image": "other"}, False)]
)
def test_up_with_no_deps_is_no_change(runs, tmp_path, made_from, same):
    container = worker(tmp_path, made_from)
    assert ComposeModel(container).defines_as(container, {}) == same


def test_compose_runs_again_only_when_a_file_has_changed(runs, tmp_path):
    cache, container = ModelCache(), worker(tmp_path)
    assert cache.get(container) is cache.get(container)
    assert len(runs) == 1
    os.utime(tmp_path / "compose.yaml", (0, 0))
    cache.get(container)
    assert len(runs) == 2
    (tmp_path / "compose.yaml").unlink()
    assert cache.get(container) is None
