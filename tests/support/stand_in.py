"""Projects in which n8n is a script that only sleeps: all that discovery sees, in a second."""

import contextlib
import json
import socket
import socketserver
import threading

import redis

from tests.support import shapes
from tests.support.environment import N8N_IMAGE, REDIS_IMAGE
from tests.support.project import Project
from tests.support.waiting import wait_until

SCRIPT = "/opt/stand-in/bin/n8n"


def n8n(*command, env=None, volumes=(), **keys):
    """A service with the default stack's variables. None removes a variable or a key."""
    service = {
        "image": N8N_IMAGE,
        "entrypoint": ["tini", "--", "node", SCRIPT],
        "command": list(command) or ["start"],
        "environment": shapes.n8n_service(env=env)["environment"],
        "volumes": [f"./n8n:{SCRIPT}:ro", *volumes],
    }
    return {key: value for key, value in (service | keys).items() if value is not None}


def redis_server(*options, password=shapes.REDIS_PASSWORD, **keys):
    login = ["--requirepass", password] if password else []
    return {"image": REDIS_IMAGE, "command": ["redis-server", *login, *options]} | keys


def bystander(**keys):
    return {"image": REDIS_IMAGE, "entrypoint": ["sleep", "600"]} | keys


class StandIn(Project):
    def up(self, services, files=None, arguments=(), **top_level):
        files = {"n8n": "setInterval(() => {}, 1e6)\n"} | (files or {})
        files["compose.yaml"] = json.dumps({"services": services} | top_level)
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o755)
        self.compose(*arguments, "up", "--detach", "--timeout", "0")
        return self

    def redis(self, service="redis", **options):
        """A client, once the server answers."""
        defaults = {"password": shapes.REDIS_PASSWORD, "socket_timeout": 5}
        client = redis.Redis(**{"host": self.address(service)} | defaults | options)
        wait_until(client.ping, 10, ignore=redis.ConnectionError)
        return client

    def enqueue(self, jobs, service="redis", prefix="bull", **options):
        with self.redis(service, **options) as client:
            client.lpush(f"{prefix}:jobs:wait", *range(1, jobs + 1))

    def wait_for_n8n(self, *services):
        """Wait until wrappers have started node."""
        for container in self.containers(*services):
            wait_until(
                lambda c=container: any(p[-1].startswith("node ") for p in c.top()["Processes"])
            )


class EngineRelay(socketserver.ThreadingUnixStreamServer):
    """Passes a socket of the test's own on to the tests' engine, and counts the requests."""

    daemon_threads = True

    def __init__(self, path, engine_host):
        super().__init__(str(path), None)
        self.host = f"unix://{path}"
        self.requests = []
        self._engine_path = engine_host.removeprefix("unix://")
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        with socket.socket(socket.AF_UNIX) as engine:
            engine.connect(self._engine_path)
            threading.Thread(target=self._pass, args=(engine, request), daemon=True).start()
            self._pass(request, engine)

    def _pass(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if data.startswith((b"GET /", b"POST /", b"PUT /", b"DELETE /", b"HEAD /")):
                    self.requests.append(data.partition(b" HTTP/")[0].decode())
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
