"""Stacks without Docker: a Compose definition turned into what a runtime would say about it."""

import dataclasses
import hashlib

from n8n_scaler.config.load import parse
from n8n_scaler.doctor.facts import DatabaseFacts, RedisFacts, of_containers
from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.n8n.sizing import capacity
from n8n_scaler.runtime.container import Container, Endpoint, Mount, Status
from n8n_scaler.runtime.errors import RuntimeRefused
from n8n_scaler.runtime.interface import Outline, Output
from tests.support import shapes

PROJECT = "shop"
STARTED_AT = 1_767_600_000.0
HOST = HostReading(2, 8 * GIB, 6 * GIB, None)
SOUND_REDIS = {
    "maxmemory_policy": "noeviction",
    "aof_enabled": 1,
    "maxmemory": 256 * MIB,
    "used_memory": 2 * MIB,
}


def _identity(name):
    return hashlib.sha256(name.encode()).hexdigest()


def _container(service, keys, number):
    name, image = f"{PROJECT}-{service}-{number}", keys["image"]
    entrypoint = ["tini", "--", "/docker-entrypoint.sh"] if "n8nio/n8n" in image else ["entry"]
    if "/runners" in image:
        entrypoint = ["tini", "--", "/usr/local/bin/task-runner-launcher"]
    grace = keys.get("stop_grace_period")
    volumes = [volume.split(":") for volume in keys.get("volumes", [])]
    ports = [port.rsplit(":", 2) for port in keys.get("ports", [])]
    owner = keys.get("network_mode", "").removeprefix("service:")
    endpoint = Endpoint((f"172.18.0.{int(_identity(name)[:2], 16)}",), (name, service))
    fields = {
        "id": _identity(name),
        "name": name,
        "project": PROJECT,
        "service": service,
        "number": number,
        "image": image,
        "image_id": _identity(image),
        "labels": keys.get("labels", {}),
        "command": (*keys.get("entrypoint", entrypoint), *keys.get("command", [])),
        "env": keys.get("environment", {}),
        "user": "node",
        "mounts": tuple(Mount(target, f"/volumes/{source}") for source, target, *_ in volumes),
        "memory_limit": keys.get("mem_limit"),
        "stop_grace_period": grace and int(grace.removesuffix("s")),
        "status": Status(keys.get("status", "running")),
        "started_at": STARTED_AT,
        "networks": {} if owner else {f"{PROJECT}_default": endpoint},
        "network_owner": _identity(f"{PROJECT}-{owner}-1") if owner else None,
        "published": {int(inner): ((ip, int(port)),) for ip, port, inner in ports},
    }
    return Container(**fields | keys.get("fields", {}))


class DescribedRuntime:
    """Answers the calls that discovery and doctor make, and records them.

    Beside Compose's own keys, a service may have `status`, `processes`, `files` by path, the
    `output` of any command, why it is `not_copyable`, and `fields` of its Container.
    A main is `serving` unless it says otherwise.
    """

    is_local = True

    def __init__(self, definition):
        self.services = definition["services"]
        self.calls = []

    def _described(self, call, container, key, default=None):
        self.calls.append((call, container.service))
        return self.services[container.service].get(key, default)

    def containers(self, project):
        return [
            _container(service, keys, number)
            for service, keys in sorted(self.services.items())
            for number in range(1, keys.get("deploy", {}).get("replicas", 1) + 1)
        ]

    def listings(self, networks=()):
        return []

    def inspect(self, container_id):
        return None

    def processes(self, container):
        return self._described("processes", container, "processes", [" ".join(container.command)])

    def tcp_connections(self, container):
        return self.services[container.service].get("connections")

    def outline(self, container):
        keys = self.services[container.service]
        return Outline(
            files=(f"/srv/{PROJECT}/compose.yaml",),
            env_files=(),
            folder=f"/srv/{PROJECT}",
            depends_on=frozenset(keys.get("depends_on", ())),
            networks=tuple(keys.get("networks", ["default"])),
            keys=frozenset(keys),
        )

    def execute(self, container, command, env=None):
        if command[0] == "node":
            return Output(int(not self._described("execute", container, "serving", True)), "")
        if (text := self._described("execute", container, "output")) is None:
            raise RuntimeRefused("no shell")
        return Output(0, text)

    def has_path(self, container, path):
        return path in self._described("has_path", container, "files", {})

    def read_file(self, container, path):
        return self._described("read_file", container, "files", {}).get(path)

    def why_not_copyable(self, container):
        return self._described("why_not_copyable", container, "not_copyable")


def settings_of(config=""):
    return dataclasses.replace(parse(config.encode(), "config"), project=PROJECT)


def sound_runtime(**shape):
    """A sound stack, changed by the options of `shapes.definition`."""
    worker = {"volumes": None} | shape.pop("worker", {})
    definition = shapes.definition(**{"timers": 300, "runner": True, "worker": worker} | shape)
    return DescribedRuntime(definition)


def sound_facts(
    config="", info=None, readings=None, host=HOST, worker_memory=400 * MIB, longest=45.0, **shape
):
    runtime, settings = sound_runtime(**shape), settings_of(config)
    stack = discover(runtime, settings)
    used = {worker.container.id: worker_memory for worker in stack.workers}
    stores = {
        "redis": RedisFacts(info=SOUND_REDIS | (info or {})),
        "database": DatabaseFacts(connections=(4, 100), longest_execution=longest),
    }
    facts = of_containers(runtime, stack, settings, capacity(stack, settings, host, used))
    return dataclasses.replace(facts, **stores | (readings or {}))
