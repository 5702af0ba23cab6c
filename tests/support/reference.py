"""A copy of the stack in compose/, under a project name and a port of its own."""

import os
import shutil
import subprocess

import requests

from tests.support.database import RECORD_CRASHES, Database
from tests.support.editor import Editor
from tests.support.environment import REPOSITORY
from tests.support.executions import Executions
from tests.support.load import Load
from tests.support.project import Project
from tests.support.sink import Sink

SECRET_NAMES = ("N8N_ENCRYPTION_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "RUNNERS_AUTH_TOKEN")


class ReferenceStack(Project):
    def __init__(self, folder):
        super().__init__(folder)
        private = shutil.ignore_patterns(".env", "*.override.*")
        shutil.copytree(REPOSITORY / "compose", folder, ignore=private, dirs_exist_ok=True)
        self.env_file = folder / ".env"
        self.env_file.write_text(f"COMPOSE_PROJECT_NAME={self.name}\nHTTP_PORT=0\n")
        self.database = Database(self)
        self.sink = Sink(folder)
        self.load = Load(self.published_address)
        self.executions = Executions(self.database, self.load, self.sink)

    def start(self):
        """Bring it up with its own script, and become its owner."""
        self.run_up_script()
        self.database.execute(RECORD_CRASHES)
        self.url = "http://{}:{}".format(*self.published_address())
        self.editor = Editor(self.url)
        return self

    def run_up_script(self):
        # The shell's variables beat .env, and could point the script at someone's real project.
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("COMPOSE_") and name not in (*SECRET_NAMES, "HTTP_PORT")
        }
        done = subprocess.run(
            [self.folder / "up"], env=env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, f"{done.stderr}\n{self.describe()}"

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            url = self.url + path
            return session.request(method, url, timeout=60, allow_redirects=False, **options)

    def published_address(self):
        (binding,) = self.container("nginx").ports["80/tcp"]
        return binding["HostIp"], int(binding["HostPort"])

    @property
    def settings(self):
        return dict(line.split("=", 1) for line in self.env_file.read_text().split())

    @property
    def secrets(self):
        return [self.settings[name] for name in SECRET_NAMES]
