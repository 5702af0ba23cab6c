"""The built wheel, installed as a service under real systemd."""

import contextlib
import os

import pytest

from tests.support import shapes
from tests.support.receiver import TOKEN, Receiver
from tests.support.systemd_host import HOME, PYTHON, SystemdHost
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.lab, pytest.mark.long]

SCALING = """
workers = {{ max = {most}, memory = "300m" }}
scale_in.after = "10m"
limits.cpu_percent = 100
alerts = {{ urls = ["{url}"], after = "0s", oldest_wait = "3s" }}
metrics.port = 19464
"""


@pytest.fixture(scope="module")
def host(docker, tmp_path_factory):
    with contextlib.closing(SystemdHost(docker, tmp_path_factory.mktemp("dist"))) as host:
        host.prepare()
        yield host


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def test_several_services_wait_for_docker_and_upgrade_without_flags(host):
    first, second = (f"absent-{os.getpid()}-{letter}" for letter in "ab")
    unit = f"n8n-scaler@{first}.service"
    config = 'a "b" \\ %n $HOME.toml'
    host.write(f"{HOME}/{config}", '[log]\nformat = "json"\n')
    host.run("chown", "node", f"{HOME}/{config}")
    host.run("chmod", "600", f"{HOME}/{config}")

    assert "Run: sudo" in host.scaler("--project", first, "install", user="node", status=1)
    missing = "unix:///run/no-engine.sock"
    said = host.scaler("--project", first, "--config", config, "install", docker_host=missing)
    assert "no-engine.sock" in said
    assert host.show(unit, "UnitFileState") == "enabled"
    assert host.run("systemd-analyze", "verify", unit) == ""
    host.run("systemd-analyze", "security", "--offline=true", "--threshold=30", unit)

    pid = host.show(unit, "MainPID")
    said = host.scaler("install", docker_host=None)
    assert "Upgraded" in said and "no-engine.sock" in said and config in said
    assert host.show(unit, "MainPID") != pid
    assert '{"time": ' in host.journal(unit)

    state = f"{HOME}/state of {config}"
    host.scaler("--project", second, "install", env={"N8N_SCALER_STATE_DIR": state})
    pid = host.show(f"n8n-scaler@{second}.service", "MainPID")
    assert host.run("findmnt", "--task", pid, "-no", "VFS-OPTIONS", state).startswith("rw")
    assert first in host.scaler("uninstall", status=2)
    host.scaler("--project", second, "uninstall")
    assert host.show(unit, "ActiveState") == "active"
    assert "may still be running" in host.scaler("uninstall", status=1)
    assert host.unit_files() == []


def test_a_first_install_that_does_not_start_is_undone(host):
    project = f"absent-{os.getpid()}-c"
    folder = f"/etc/systemd/system/n8n-scaler@{project}.service.d"
    host.write(f"{folder}/override.conf", "[Service]\nEnvironment=N8N_SCALER_CONFIG=/gone.toml\n")

    said = host.scaler("--project", project, "install", status=1)

    assert "did not start" in said and "Cannot read the config /gone.toml" in said
    assert host.unit_files() == [folder]
    host.run("rm", "-r", folder)


def test_from_install_to_uninstall_nothing_is_lost(host, stack, receiver):
    unit, config = f"n8n-scaler@{stack.name}.service", f"/etc/n8n-scaler/{stack.name}.toml"
    host.write(config, SCALING.format(most=2, url=receiver.url))
    host.write(f"/etc/systemd/system/{unit}.d/override.conf", "[Service]\nWatchdogSec=10\n")

    def until(predicate):
        return wait_until(predicate, 30, interval=0.3, explain=lambda: host.journal(unit))

    host.scaler("--project", stack.name, "install")
    assert stack.name in host.show(unit, "StatusText")
    pid = host.show(unit, "MainPID")
    stack.start(concurrency=5)
    [original] = stack.workers()
    until(lambda: "[steady]" in host.journal(unit))
    assert host.status()["daemon"]["running"]

    stack.burst(20, seconds=10)
    stack.wait_workers(2)

    host.write(config, "[workers]\nmaximum = 9\n")
    host.run("sh", "-c", f"! systemctl reload {unit}")
    assert "workers.maximum" in host.scaler("reload", status=1)
    until(lambda: "workers.maximum" in host.journal(unit, "--priority=warning"))
    host.write(config, SCALING.format(most=3, url=receiver.url))
    stack.burst(30, seconds=10)
    until(lambda: "maximum" in host.show(unit, "StatusText"))
    assert len(stack.workers()) == 2
    host.run("systemctl", "reload", unit)
    stack.wait_workers(3)
    assert (host.show(unit, "MainPID"), host.show(unit, "ActiveState")) == (pid, "active")

    until(lambda: f"{stack.name}: jobs wait too long" in [a["title"] for a in receiver.alerts])
    metrics = host.run("curl", "--silent", "http://127.0.0.1:19464/metrics")
    assert f'n8n_scaler_workers_max{{project="{stack.name}"}} 3.0' in metrics

    host.run("kill", "-KILL", pid)
    until(lambda: "code=exited ; status=0" in host.show(unit, "ExecStopPost"))
    host.wait_for_restart(unit, pid)

    pid = host.show(unit, "MainPID")
    host.run("kill", "-STOP", pid)
    host.wait_for_restart(unit, pid)
    assert host.show(unit, "NRestarts") == "2"
    assert "most recent call first" in host.journal(unit)
    assert "Upgraded" in host.scaler("install")

    stack.executions.wait_done()
    stack.burst(15, seconds=8)
    stack.executions.wait_running(15)
    host.scaler("uninstall", docker_host=None)

    assert [worker.id for worker in stack.workers(stopped=True)] == [original.id]
    assert host.show(unit, "LoadState") == "not-found"
    assert host.run("cat", config) == SCALING.format(most=3, url=receiver.url)
    assert host.run("find", f"/var/lib/n8n-scaler/{stack.name}", "-type", "f", "-perm", "-o=r")
    assert PYTHON not in host.run("ps", "-eww", "-o", "args")
    stack.burst(3)
    stack.assert_nothing_lost()
    journal = host.journal(unit)
    assert [text for text in ("Traceback", TOKEN, *shapes.SECRETS) if text in journal] == []
