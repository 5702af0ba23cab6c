"""`up --workers-only`, with sleeping containers in place of n8n."""

import json
import re
import shutil
import subprocess

from tests.support.environment import REPOSITORY
from tests.support.project import Project

SECRETS = ("N8N_ENCRYPTION_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "RUNNERS_AUTH_TOKEN")
ASLEEP = {"entrypoint": ["sleep", "600"], "command": [], "healthcheck": {"disable": True}}


def test_a_copy_of_the_folder_leaves_the_first_alone(docker, tmp_path):
    first = Project(None)
    projects = [first]

    def up(copy):
        folder = shutil.copytree(REPOSITORY / "compose", tmp_path / copy) / "second-server"
        settings = dict.fromkeys(SECRETS, copy)
        settings |= {"PRIVATE_ADDRESS": "127.0.0.1", "COMPOSE_PROJECT_NAME": first.name}
        (folder / ".env").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        override = {"services": {"worker": ASLEEP, "runner": ASLEEP}}
        (folder / "compose.override.yaml").write_text(json.dumps(override))
        command = [folder.parent / "up", "--workers-only", "--timeout", "0"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        name = re.search("COMPOSE_PROJECT_NAME=(.*)", (folder / ".env").read_text())[1]
        projects.append(Project(folder, name))
        assert done.returncode == 0, done.stderr
        return projects[-1]

    try:
        assert up("one").name == first.name
        before = first.containers()
        second = up("two")

        assert first.containers() == before
        assert len(second.containers()) == len(before) == 2
        assert second.name != first.name
        assert "N8N_RUNNERS_TASK_TIMEOUT=300" in second.container("runner").attrs["Config"]["Env"]
    finally:
        for project in projects:
            project.down()
