import sys
from pathlib import Path
from subprocess import CompletedProcess

import pytest

from n8n_scaler.cli import install
from n8n_scaler.cli.options import Options
from n8n_scaler.domain.errors import UsageError
from n8n_scaler.systemd import systemctl, unit_files


@pytest.fixture(autouse=True)
def units(tmp_path, monkeypatch):
    """No test here may reach the real systemd; tests/stack/test_service.py does that."""
    monkeypatch.setattr(unit_files, "UNITS", tmp_path)
    monkeypatch.setattr(systemctl, "require_control", lambda: None)
    monkeypatch.setattr(systemctl, "_execute", lambda *command: pytest.fail(f"Ran {command}"))
    for name in ("DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", unit_files.STATE_DIR):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_HOST", "unix:///first.sock")
    return tmp_path


def test_install_writes_the_packaged_unit_and_restarts_it(units, monkeypatch, capsys):
    ran = []

    def execute(*command):
        ran.append(command[1])
        return CompletedProcess(command, 0, "ActiveState=active\nMainPID=7\nStatusText=Steady.")

    monkeypatch.setattr(systemctl, "_execute", execute)
    monkeypatch.setattr(systemctl, "SETTLE_SECONDS", 0)
    assert install.install(Options(None, "shop")) == 0
    assert ran[:3] == ["daemon-reload", "enable", "restart"]
    assert "It starts at boot. Steady." in capsys.readouterr().err
    original = Path(unit_files.__file__).with_name(unit_files.TEMPLATE)
    assert (units / unit_files.TEMPLATE).read_bytes() == original.read_bytes()


def test_a_path_stays_text(units):
    environment = {"A": "/a b/100%i%%/$HOME/'q\"/é\\", "B": "x=y"}
    unit_files.write("shop", environment)
    written = (units / "n8n-scaler@shop.service.d/install.conf").read_text()
    assert r"""Environment="A=/a b/100%%i%%%%/$HOME/'q\"/é\\""" + '"\n' in written
    assert unit_files.read_environment("shop") == environment


def test_a_path_with_a_line_break_is_refused_before_anything_is_written(units):
    with pytest.raises(UsageError, match="Rename"):
        unit_files.write("shop", {"A": "/a\nUser=nobody"})
    assert list(units.iterdir()) == []


def test_the_unit_goes_with_the_last_stack_and_the_users_drop_in_stays(units):
    unit_files.write("shop", {})
    unit_files.write("crm-2", {})
    own = units / "n8n-scaler@shop.service.d/override.conf"
    own.touch()
    unit_files.remove("shop")
    assert unit_files.installed_projects() == ["crm-2"]
    assert (units / unit_files.TEMPLATE).exists()
    unit_files.remove("crm-2")
    assert sorted(units.rglob("*")) == [own.parent, own]


def test_an_upgrade_keeps_what_it_is_not_given(monkeypatch):
    first = install.service_environment(Options(Path("my.toml"), None), {})
    assert first == {
        "N8N_SCALER_PYTHON": sys.executable,
        "DOCKER_HOST": "unix:///first.sock",
        "N8N_SCALER_CONFIG": str(Path.cwd() / "my.toml"),
    }
    monkeypatch.delenv("DOCKER_HOST")
    older = first | {"N8N_SCALER_PYTHON": "/old/python"}
    assert install.service_environment(Options(None, None), older) == first
    monkeypatch.setenv("DOCKER_HOST", "unix:///second.sock")
    assert "second" in install.service_environment(Options(None, None), first)["DOCKER_HOST"]


@pytest.mark.parametrize("project", ["../x", "a b", "a'b", "x" * 201])
def test_a_name_that_is_no_project_is_refused(project):
    with pytest.raises(UsageError, match="project name"):
        install.install(Options(None, project))


def test_a_bad_config_changes_nothing(units):
    config = units / "bad.toml"
    config.write_text("[workers")
    with pytest.raises(UsageError, match="not valid TOML"):
        install.install(Options(config, "shop"))
    assert list(units.iterdir()) == [config]


@pytest.mark.parametrize("project", [None, "typo"])
def test_uninstall_does_not_guess(project):
    unit_files.write("shop", {})
    unit_files.write("crm", {})
    with pytest.raises(UsageError, match="installed for crm, shop"):
        install.uninstall(Options(None, project))


def test_uninstall_with_nothing_installed_is_done():
    assert install.uninstall(Options(None, None)) == 0
