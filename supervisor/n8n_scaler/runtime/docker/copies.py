"""The body of a create request that copies a container."""

import json
import re
from copy import deepcopy

from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import cache_volume, labels
from n8n_scaler.runtime.docker.client import Json
from n8n_scaler.runtime.docker.inspection import endpoints, native, restart_policy
from n8n_scaler.runtime.interface import Copy
from n8n_scaler.runtime.marks import Kind

# Before Postgres, when the kernel must kill something.
OOM_SCORE = 500
# Docker's names for the namespaces that containers can share, and Compose's.
NAMESPACES = {"NetworkMode": "network_mode", "PidMode": "pid", "IpcMode": "ipc"}
_ANONYMOUS_VOLUME = re.compile("[0-9a-f]{64}")
_ENDPOINT_SETTINGS = ("IPAMConfig", "Links", "DriverOpts", "GwPriority")


def body_of(source: Container, copy: Copy, image: str) -> Json:
    raw = deepcopy(native(source))
    host, env = raw["HostConfig"], source.env_as_written(source.env)
    body: Json = raw["Config"] | {"HostConfig": host, "Image": image}
    body["Env"] = [f"{name}={value}" for name, value in {**env, **copy.env}.items()]
    grace = source.stop_grace_period
    body["StopTimeout"] = copy.stop_timeout if grace is None else grace
    if copy.wrapper:
        body["Entrypoint"] = [*copy.wrapper, *(body["Entrypoint"] or ())]
    body["Labels"] = _labels(source, copy)
    body["NetworkingConfig"] = {"EndpointsConfig": _endpoints(source, copy)}
    if body["Hostname"] == source.id[:12] or source.network_owner:
        body["Hostname"] = ""
    if source.network_owner:
        body["ExposedPorts"] = None
    # Docker reports links as /target:/container/alias.
    links = (link.split(":") for link in host.get("Links") or [])
    host["Links"] = [f"{target.lstrip('/')}:{alias.split('/')[-1]}" for target, alias in links]
    host["Mounts"] = [m for m in host.get("Mounts") or [] if not cache_volume.is_mount(m)]
    if copy.cache_folder:
        host["Mounts"].append(cache_volume.mount(source, copy.cache_folder))
    for key in NAMESPACES:
        if copy.beside and (host.get(key) or "").startswith("container:"):
            host[key] = f"container:{copy.beside.id}"
    if copy.kind is Kind.REPLACEMENT:
        _inherit(body, source, copy.replaces or source)
    else:
        _make_temporary(body)
    return body


def anonymous_volumes(container: Container) -> dict[str, str]:
    """Their names, by where they are mounted."""
    named = {m["Destination"]: m.get("Name") or "" for m in native(container)["Mounts"]}
    return {target: name for target, name in named.items() if _ANONYMOUS_VOLUME.fullmatch(name)}


def _labels(source: Container, copy: Copy) -> dict[str, str]:
    env = source.env_as_written(source.env)
    as_written = {
        "image": source.image,
        # So that a copy compares equal to its source, even where Docker's own values differ.
        "image_id": source.image_id,
        "config_hash": source.config_hash,
        "stop_timeout": source.stop_grace_period,
        "env": {name: env.get(name) for name in copy.env},
    }
    ours = {
        labels.NUMBER: str(copy.number),
        marks.KIND: copy.kind,
        marks.ROLE: copy.role,
        marks.REPLACES: copy.replaces and copy.replaces.id,
        marks.AS_WRITTEN: json.dumps(as_written),
    }
    dropped = ("n8n-scaler.", labels.REPLACE)
    kept = {key: value for key, value in source.labels.items() if not key.startswith(dropped)}
    return kept | {key: str(value) for key, value in ours.items() if value}


def _endpoints(source: Container, copy: Copy) -> dict[str, Json]:
    found = {}
    for network, endpoint in endpoints(native(source)).items():
        # Docker's own networks take no aliases, and NetworkMode already names them.
        if network in ("bridge", "host", "none"):
            continue
        new = {key: endpoint[key] for key in _ENDPOINT_SETTINGS if endpoint.get(key)}
        # Its own name is an alias so that it still answers after a mark has renamed it.
        new["Aliases"] = [copy.name]
        if copy.kind is Kind.REPLACEMENT:
            own = (source.id[:12], source.name, copy.name)
            new["Aliases"] += [alias for alias in endpoint.get("Aliases") or () if alias not in own]
            in_use = source.running and source.id != (copy.replaces or source).id
            if not in_use and (mac := _chosen_mac(endpoint)):
                new["MacAddress"] = mac
        else:
            new.pop("IPAMConfig", None)
            # With the service's alias a worker would capture the original's runner.
            new["Aliases"] += [source.service] if copy.service_alias else []
        found[network] = new
    return found


def _chosen_mac(endpoint: Json) -> str | None:
    """Not one that Docker derived from the address: the next holder of that gets it too."""
    octets = (f"{int(octet):02x}" for octet in (endpoint.get("IPAddress") or "0").split("."))
    mac: str | None = endpoint.get("MacAddress")
    return None if mac == ":".join(["02:42", *octets]) else mac


def _make_temporary(body: Json) -> None:
    body.pop("MacAddress", None)
    body["Hostname"] = ""
    body["Labels"]["com.centurylinklabs.watchtower.enable"] = "false"
    host = body["HostConfig"]
    host |= {"PortBindings": {}, "PublishAllPorts": False, "RestartPolicy": {"Name": "no"}}
    host["OomScoreAdj"] = max(OOM_SCORE, host.get("OomScoreAdj") or 0)
    for mount in host["Mounts"]:
        if _ANONYMOUS_VOLUME.fullmatch(mount.get("Source", "")):
            del mount["Source"]


def _inherit(body: Json, source: Container, old: Container) -> None:
    host, (policy, retries) = body["HostConfig"], restart_policy(source)
    host["RestartPolicy"] = {"Name": policy, "MaximumRetryCount": retries}
    inherited = anonymous_volumes(old)
    for target in inherited.keys() & anonymous_volumes(source).keys():
        host["Mounts"] = [mount for mount in host["Mounts"] if mount["Target"] != target]
        host["Mounts"].append({"Type": "volume", "Source": inherited[target], "Target": target})
