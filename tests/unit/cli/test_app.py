"""How a failure ends a command, and what a command need not import."""

import errno
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from n8n_scaler.__main__ import main
from n8n_scaler.cli import app, status
from n8n_scaler.config.schema import Settings
from n8n_scaler.control.client import Client, Unresponsive
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime.errors import RuntimeUnreachable


def raising(error):
    def fail(*_arguments, **_options):
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (OSError(errno.ENOSPC, "No space left"), "The system refused: No space left."),
        (OSError(errno.EACCES, "Permission denied", "/a"), "Cannot use /a: Permission denied."),
        (RuntimeUnreachable("Docker does not answer."), "Docker does not answer."),
    ],
)
def test_only_dockers_failures_are_blamed_on_docker(monkeypatch, capsys, error, said):
    monkeypatch.setattr(sys, "argv", ["n8n-scaler", "status"])
    monkeypatch.setattr(status, "run", raising(error))
    with pytest.raises(SystemExit, match="1"):
        main()
    assert capsys.readouterr().err == f"{said}\n"


def test_only_public_commands_are_suggested():
    said = CliRunner().invoke(app.app, ["releas"]).output
    assert "'release'" not in said
    assert "Did you mean 'reload'" in said


def test_ctrl_c_ends_a_command_with_the_usual_status(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["n8n-scaler", "status"])
    monkeypatch.setattr(status, "run", raising(KeyboardInterrupt()))
    with pytest.raises(SystemExit, match="130"):
        main()


def test_bash_completes_a_command_once_that_is_installed(tmp_path):
    (home := tmp_path / "a b").mkdir()
    (home / ".bashrc").write_text("unfinished=line")
    env = {"HOME": str(home), "SHELL": "/bin/bash", "PATH": f"{sys.prefix}/bin:/usr/bin:/bin"}
    for _ in range(2):
        subprocess.run(["n8n-scaler", "--install-completion"], env=env, check=True)
    tab = "COMP_WORDS=(n8n-scaler rel) COMP_CWORD=1; _n8n_scaler_completion n8n-scaler"
    script = f'source ~/.bashrc; {tab}; echo "$unfinished ${{COMPREPLY[*]}}"'
    assert subprocess.check_output(["bash", "-c", script], env=env) == b"line reload\n"
    assert (home / ".bashrc").read_text().count("source") == 1


def test_a_frozen_daemon_is_named_even_to_a_user_without_docker(monkeypatch):
    monkeypatch.setattr(Client, "status", raising(Unresponsive(77)))
    monkeypatch.setattr(status, "_read_live", raising(RuntimeUnreachable("No permission.")))
    with pytest.raises(ScalerError, match=r"pid 77.*\nNo permission"):
        status.read(Settings())


def test_asking_a_daemon_for_its_status_imports_nothing_slow():
    program = """
import sys
from n8n_scaler.cli import app, screen, status
app.app(['status', '--help'], standalone_mode=False)
from n8n_scaler.control import access
access.docker_group()
print(sorted(sys.modules.keys() & {"docker", "redis", "pydantic", "requests"}))
"""
    env = {"DOCKER_HOST": "unix:///nowhere"}
    assert subprocess.check_output([sys.executable, "-c", program], env=env).endswith(b"\n[]\n")


def test_the_daemon_keeps_no_parser_in_memory(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("[workers]\nmax = 2")
    command = [sys.executable, "-X", "importtime", "-m", "n8n_scaler", "--config", config, "run"]
    env = os.environ | {"DOCKER_HOST": "unix:///nowhere"}
    said = subprocess.run(command, env=env, capture_output=True, text=True, check=False).stderr
    parsing, daemon = said.split("| imported package")[1:]
    assert "Docker does not answer" in daemon
    assert "click" in parsing
    assert "click" not in daemon
    assert "pydantic" not in daemon

    config.write_text("[workers]\nmaximum = 2")
    refused = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert (refused.returncode, "workers.maximum" in refused.stderr) == (2, True)
