"""A container with systemd as PID 1, the lab's Docker socket, and our wheel in a user's venv."""

import json
import os
import subprocess
import sys

from tests.support.containers import remove, run_in
from tests.support.environment import REPOSITORY, WHEELHOUSE
from tests.support.waiting import wait_until

# In a home folder that is closed to others, under a name that a unit file must escape.
HOME = "/home/node/my 100%i 'tools'"
PYTHON = f"{HOME}/venv/bin/python"
DOCKER_HOST = "unix:///docker.sock"


class SystemdHost:
    def __init__(self, docker, folder):
        pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        build = ["wheel", "--no-deps", "--no-index", "--find-links", WHEELHOUSE]
        subprocess.run([*pip, *build, "--wheel-dir", folder, REPOSITORY], check=True)
        self.container = docker.containers.run(
            "lab-systemd",
            detach=True,
            cap_add=["SYS_ADMIN"],
            network_mode="host",
            tmpfs={"/run": "", "/run/lock": ""},
            volumes=[
                f"{os.environ['DOCKER_HOST'].removeprefix('unix://')}:/docker.sock",
                f"{WHEELHOUSE}:/wheelhouse:ro",
                f"{folder}:/dist:ro",
            ],
        )

    def prepare(self):
        # Booting empties /tmp, which pip is about to use.
        wait_until(lambda: self.show("basic.target", "ActiveState") == "active", ignore=Exception)
        self.run("python3", "-m", "venv", f"{HOME}/venv")
        links = ("--find-links=/wheelhouse", "--find-links=/dist")
        self.run(PYTHON, "-m", "pip", "install", "--no-index", *links, "n8n-scaler")
        self.run("chmod", "700", "/home/node")

    def close(self):
        remove(self.container)

    def run(self, *command):
        return run_in(self.container, *command)

    def write(self, path, text):
        script = 'mkdir -p "$(dirname "$1")" && printf %s "$2" >"$1"'
        self.run("sh", "-c", script, "sh", path, text)

    def scaler(self, *arguments, status=0, user="root", docker_host=DOCKER_HOST, env=None):
        """Run a command, check its exit status, and return all that it printed."""
        code, output = self.container.exec_run(
            [PYTHON, "-m", "n8n_scaler", *arguments],
            user=user,
            workdir=HOME,
            environment=({"DOCKER_HOST": docker_host} if docker_host else {}) | (env or {}),
        )
        assert code == status and b"Traceback" not in output, output.decode()
        return output.decode()

    def status(self):
        return json.loads(self.scaler("status", "--json"))

    def show(self, unit, name):
        return self.run("systemctl", "show", "--value", "--property", name, unit).strip()

    def journal(self, unit, *options):
        return self.run("journalctl", "--quiet", "--output=cat", "--unit", unit, *options)

    def unit_files(self):
        return self.run("find", "/etc/systemd/system", "-name", "n8n-scaler*").split()

    def wait_for_restart(self, unit, old_pid):
        def restarted():
            is_new = self.show(unit, "MainPID") not in ("0", old_pid)
            return is_new and self.show(unit, "ActiveState") == "active"

        wait_until(restarted, 45, f"{unit} to restart", explain=lambda: self.journal(unit))
