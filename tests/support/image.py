"""The scaler's own image, built from the real Dockerfile, and the service that runs it."""

import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.support.containers import logs_of
from tests.support.environment import IN_LAB, REPOSITORY, WHEELHOUSE
from tests.support.waiting import wait_until

IMAGE, STAND_IN_BASE = "scalertest-scaler", "lab-python"
# The lab has no registry. This one image stands in for both that the Dockerfile starts from.
STAND_IN = """\
FROM lab-systemd
RUN python3 -m venv /opt/python
COPY docker /usr/local/bin/
COPY docker-compose /usr/local/libexec/docker/cli-plugins/
COPY wheelhouse /wheelhouse
ENV PATH=/opt/python/bin:/usr/local/bin:/usr/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheelhouse
"""


def docker(*arguments):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _build_stand_in():
    plugins = json.loads(docker("info", "--format", "{{json .ClientInfo.Plugins}}"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(shutil.which("docker"), folder)
        shutil.copy(next(p["Path"] for p in plugins if p["Name"] == "compose"), folder)
        shutil.copytree(WHEELHOUSE, folder / "wheelhouse")
        (folder / "Dockerfile").write_text(STAND_IN)
        docker("build", "--force-rm", "--tag", STAND_IN_BASE, folder)


@functools.cache
def build():
    bases = []
    if IN_LAB:
        _build_stand_in()
        bases = [f"--build-arg={name}_IMAGE={STAND_IN_BASE}" for name in ("PYTHON", "DOCKER")]
    # As Compose labels what it builds.
    label = "--label=com.docker.compose.service=scaler"
    docker("build", "--force-rm", "--tag", IMAGE, label, *bases, REPOSITORY)
    return IMAGE


def service(volumes=(), shared="./run", **keys):
    """The one that the manual gives, on the tests' engine. Needs the volume `scaler`.

    `shared` stands for the host's /run/n8n-scaler, where promises would outlast the test.
    """
    page = (REPOSITORY / "docs" / "container.md").read_text()
    pasted = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.S)[1])["services"]["scaler"]
    del pasted["build"]
    socket = os.environ["DOCKER_HOST"].removeprefix("unix://")
    mounts = [re.sub("^/var/run/docker.sock", socket, mount) for mount in pasted["volumes"]]
    mounts = [re.sub("^/run/n8n-scaler", str(shared), mount) for mount in mounts]
    return pasted | {"image": build(), "volumes": [*mounts, *volumes]} | keys


class ScalerService:
    """The service `scaler` of a project, driven as its operator would."""

    def __init__(self, project):
        self.project = project

    @property
    def container(self):
        return self.project.container("scaler")

    @property
    def log(self):
        return logs_of(self.container)

    def run(self, *arguments, status=0):
        done = self.project.compose("exec", "scaler", "n8n-scaler", *arguments, check=False)
        output = done.stdout + done.stderr
        assert done.returncode == status and "Traceback" not in output, output + self.log
        return output

    def status(self):
        return json.loads(self.run("status", "--json"))

    def wait_for_log(self, pattern, timeout=60):
        __tracebackhide__ = True
        return wait_until(
            lambda: re.search(pattern, self.log), timeout, pattern, explain=lambda: self.log
        )

    def watchdogs(self):
        ours = {"label": f"n8n-scaler.helper-for={self.project.name}"}
        return self.project.docker.api.containers(all=True, filters=ours)
