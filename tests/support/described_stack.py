"""Stacks without Docker: a Compose definition turned into what the engine would say about it."""

import dataclasses
import hashlib
import io
import tarfile

from docker.errors import APIError, NotFound

from n8n_scaler.config.load import parse
from n8n_scaler.doctor.facts import DatabaseFacts, Facts, RedisFacts, one_per_service, read_key
from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.n8n.discovery import discover
from tests.support import shapes

PROJECT = "shop"
SOUND_REDIS = {
    "maxmemory_policy": "noeviction",
    "aof_enabled": 1,
    "maxmemory": 256 * MIB,
    "used_memory": 2 * MIB,
}


def inspection(service, keys, number):
    """Beside Compose's own keys, a service may have `status`, and `files` by path."""
    name, image = f"{PROJECT}-{service}-{number}", keys["image"]
    identity = hashlib.sha256(name.encode()).hexdigest()
    entrypoint = ["tini", "--", "/docker-entrypoint.sh"] if "n8nio/n8n" in image else ["entry"]
    if "n8nio/runners" in image:
        entrypoint = ["tini", "--", "/usr/local/bin/task-runner-launcher"]
    command = [*keys.get("entrypoint", entrypoint), *keys.get("command", [])]
    grace = keys.get("stop_grace_period")
    volumes = [volume.split(":") for volume in keys.get("volumes", [])]
    ports = [port.rsplit(":", 2) for port in keys.get("ports", [])]
    network = {"Aliases": [name, service], "IPAddress": f"172.18.0.{int(identity[:2], 16)}"}
    return {
        "Id": identity,
        "Name": f"/{name}",
        "Created": "2026-01-05T09:00:00.123456789Z",
        "Path": command[0],
        "Args": command[1:],
        "Image": f"sha256:{hashlib.sha256(image.encode()).hexdigest()}",
        "State": {"Status": keys.get("status", "running"), "StartedAt": "2026-01-05T09:00:01Z"},
        "Config": {
            "Image": image,
            "Hostname": identity[:12],
            "User": "node",
            "Env": [f"{key}={value}" for key, value in keys.get("environment", {}).items()],
            "StopTimeout": grace and int(grace.removesuffix("s")),
            "Labels": {
                "com.docker.compose.project": PROJECT,
                "com.docker.compose.service": service,
                "com.docker.compose.container-number": str(number),
                "com.docker.compose.oneoff": "False",
                **keys.get("labels", {}),
            },
        },
        "HostConfig": {"NetworkMode": f"{PROJECT}_default", "Memory": keys.get("mem_limit", 0)},
        "Mounts": [
            {"Source": f"/var/lib/docker/volumes/{source}/_data", "Destination": destination}
            for source, destination, *_ in volumes
        ],
        "NetworkSettings": {
            "Networks": {f"{PROJECT}_default": network},
            "Ports": {f"{inner}/tcp": [{"HostIp": ip, "HostPort": p}] for ip, p, inner in ports},
        },
    }


class DescribedEngine:
    """Answers the calls that discovery makes."""

    def __init__(self, definition):
        self._inspections, self._files = {}, {}
        for service, keys in definition["services"].items():
            for number in range(1, keys.get("deploy", {}).get("replicas", 1) + 1):
                raw = inspection(service, keys, number)
                self._inspections[raw["Id"]] = raw
                self._files[raw["Id"]] = keys.get("files", {})

    def containers(self, **_):
        return [
            {"Id": i, "Labels": raw["Config"]["Labels"]} for i, raw in self._inspections.items()
        ]

    def inspect_container(self, identity):
        return self._inspections[identity]

    def top(self, identity):
        return {"Processes": []}

    def exec_create(self, *_, **__):
        raise APIError("no shell")

    def get_archive(self, identity, path):
        if path not in self._files[identity]:
            raise NotFound(path)
        content, packed = self._files[identity][path].encode(), io.BytesIO()
        member = tarfile.TarInfo("file")
        member.size = len(content)
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.addfile(member, io.BytesIO(content))
        return [packed.getvalue()], {"linkTarget": ""}


def sound_facts(config="", info=None, readings=None, **shape):
    """The facts of a sound stack, changed by the options of `shapes.definition`."""
    worker = {"volumes": None} | shape.pop("worker", {})
    definition = shapes.definition(**{"timers": 300, "runner": True, "worker": worker} | shape)
    settings = dataclasses.replace(parse(config.encode(), "config"), project=PROJECT)
    stack = discover(DescribedEngine(definition), settings)
    facts = Facts(
        stack=stack,
        settings=settings,
        host=HostReading(2, 8 * GIB, 6 * GIB, None),
        redis=RedisFacts(info=SOUND_REDIS | (info or {})),
        database=DatabaseFacts(connections=(4, 100)),
        longest_execution=45.0,
        pool_memory=400 * MIB,
        keys={i.container.service: read_key(i) for i in one_per_service(stack.instances)},
        deaf_services=frozenset(),
    )
    return dataclasses.replace(facts, **(readings or {}))
