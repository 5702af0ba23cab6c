"""What Docker says about a container, for the tests of the code that reads and copies it."""

import hashlib

from n8n_scaler.runtime.docker import labels
from n8n_scaler.runtime.docker.copies import body_of
from n8n_scaler.runtime.docker.inspection import parse

NETWORK = "shop_default"


def inspected(service="worker", image="n8nio/n8n:2.38.5", env=None, config=(), host=(), **top):
    name, endpoint = f"shop-{service}-1", top.pop("endpoint", {})
    tags = {labels.PROJECT: "shop", labels.SERVICE: service, labels.CONFIG_HASH: "abc"}
    identity = hashlib.sha256(name.encode()).hexdigest()
    raw = {
        "Id": identity,
        "Name": f"/{name}",
        "Created": "2026-01-05T09:00:00.123456789Z",
        "Path": "n8n",
        "Args": [service],
        "Image": "sha256:built",
        "State": {
            "Status": "running",
            "StartedAt": "2026-01-05T09:00:01Z",
            "ExitCode": 0,
            "Pid": 7,
        },
        "Config": {
            "Image": image,
            "Hostname": identity[:12],
            "Env": [f"{key}={value}" for key, value in (env or {}).items()],
            "Labels": tags,
        }
        | dict(config),
        "HostConfig": {"NetworkMode": NETWORK} | dict(host),
        "Mounts": [],
        "NetworkSettings": {"Networks": {NETWORK: {"Aliases": [name, service]} | endpoint}},
    }
    return parse(raw | top)


def created(source, copy):
    """The container that the engine would make."""
    config = body_of(source, copy, source.native["Image"])
    host, networks = config.pop("HostConfig"), config.pop("NetworkingConfig")["EndpointsConfig"]
    made = {"Id": hashlib.sha256(source.id.encode()).hexdigest(), "Name": f"/{copy.name}"}
    made |= {"Config": config, "HostConfig": host, "NetworkSettings": {"Networks": networks}}
    if config.get("Entrypoint"):
        path, *arguments = *config["Entrypoint"], *config["Cmd"]
        made |= {"Path": path, "Args": arguments}
    return parse(source.native | made)
