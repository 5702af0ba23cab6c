"""The body of a create request that copies a container. Every difference is made here."""

import copy
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from n8n_scaler.domain import formatting
from n8n_scaler.n8n.instance import (
    CONCURRENCY_LIMIT,
    OLD_SHUTDOWN_TIMEOUT,
    SHUTDOWN_TIMEOUT,
    Instance,
)
from n8n_scaler.n8n.process import Role
from n8n_scaler.n8n.sidecars import BROKER_URI, broker_host
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import compile_cache
from n8n_scaler.runtime.marks import Kind

Body = dict[str, Any]

SHUTDOWN_SECONDS = 86400
STOP_SECONDS = 3600
# Node's timers overflow past 2^31 ms, and would then fire at once.
LONGEST_TIMER = 2_000_000
# Before Postgres, when the kernel must kill something.
OOM_SCORE = 500
EVENT_LOG = "N8N_EVENTBUS_LOGWRITER_LOGFULLPATH"
RUNNER_CONCURRENCY = "N8N_RUNNERS_MAX_CONCURRENCY"
_ANONYMOUS_VOLUME = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True, repr=False)
class Design:
    """What to copy: an n8n process and its sidecars."""

    instance: Instance
    sidecars: tuple[Container, ...]
    # Has the files that were added after the image, such as community nodes.
    files_from: Container


def differences(worker: Instance) -> list[str]:
    """How an extra differs from this worker, in words."""
    stop = worker.container.stop_grace_period
    return [
        f"n8n may take {formatting.span(_shutdown_seconds(worker))} to finish its jobs on shutdown",
        f"`docker compose stop` waits {formatting.span(STOP_SECONDS if stop is None else stop)} for it",
        "it has its own event log, and its own copy of each sidecar",
        "it shares a volume of compiled code with the other extras, to boot faster",
        "it has the next container number, and not the worker's name, service alias, hostname, "
        "fixed address, host ports or anonymous volumes",
        "it runs the same image ID, never restarts by itself, and opts out of Watchtower",
        "the kernel kills it before Postgres when memory runs out",
    ]


def extra(worker: Instance, concurrency: int | None, name: str, number: int) -> Body:
    changes = _n8n_changes(worker)
    if concurrency and concurrency != worker.as_written.concurrency:
        changes |= {CONCURRENCY_LIMIT: str(concurrency), RUNNER_CONCURRENCY: str(concurrency)}
    cached = not worker.as_written.env.get(compile_cache.VARIABLE)
    if cached:
        changes[compile_cache.VARIABLE] = compile_cache.FOLDER
    body = _as_temporary(_copy(worker.container, changes), name, number)
    if cached:
        body["HostConfig"]["Mounts"].append(compile_cache.mount(worker.container))
    body["Labels"] |= {marks.KIND: Kind.EXTRA, marks.ROLE: worker.role}
    if worker.role is Role.WEBHOOK:
        # The proxy finds processors under the service's name.
        for network in body["NetworkingConfig"]["EndpointsConfig"].values():
            network["Aliases"].append(worker.container.service)
    return _with_stop_timeout(body)


def extra_sidecar(model: Container, worker: Container, name: str, number: int) -> Body:
    changes = {}
    if (host := broker_host(model)) and not model.network_mode.startswith("container:"):
        uri = model.env[BROKER_URI]
        changes[BROKER_URI] = re.sub(re.escape(host), worker.name, uri, count=1, flags=re.I)
    if worker.env.get(RUNNER_CONCURRENCY) != worker.env_as_written(worker.env).get(
        RUNNER_CONCURRENCY
    ):
        changes[RUNNER_CONCURRENCY] = worker.env[RUNNER_CONCURRENCY]
    body = _as_temporary(_copy(model, changes), name, number)
    body["Labels"][marks.KIND] = Kind.SIDECAR
    return _beside(body, worker)


def replacement(worker: Instance, old: Container, tag_is_current: bool) -> Body:
    body = _as_replacement(_copy(worker.container, _n8n_changes(worker)), worker.container, old)
    body["Labels"][marks.ROLE] = worker.role
    return _with_stop_timeout(_with_image(body, worker.container, tag_is_current))


def replacement_sidecar(
    model: Container, old: Container, worker: Container, tag_is_current: bool
) -> Body:
    body = _as_replacement(_copy(model, {}), model, old)
    return _beside(_with_image(body, model, tag_is_current), worker)


def _shutdown_seconds(worker: Instance) -> int:
    own = (worker.as_written.shutdown_timeout, worker.container.stop_grace_period or 0)
    return min(LONGEST_TIMER, int(max(SHUTDOWN_SECONDS, *own)))


def _n8n_changes(worker: Instance) -> dict[str, str]:
    folder = "/dev/shm" if worker.container.raw["HostConfig"].get("ReadonlyRootfs") else "/tmp"
    changes = {SHUTDOWN_TIMEOUT: str(_shutdown_seconds(worker))}
    if worker.as_written.env.get(OLD_SHUTDOWN_TIMEOUT):
        changes[OLD_SHUTDOWN_TIMEOUT] = changes[SHUTDOWN_TIMEOUT]
    # Finding a sibling's log, n8n would mark that sibling's running executions as crashed.
    return changes | {EVENT_LOG: f"{folder}/n8nEventLog-copy.log"}


def _copy(source: Container, changes: Mapping[str, str]) -> Body:
    """The container as the user wrote it, with these variables changed."""
    body: Body = copy.deepcopy(dict(source.raw["Config"], HostConfig=source.raw["HostConfig"]))
    env = source.env_as_written(source.env)
    as_written = {
        "image": source.image,
        "stop_timeout": source.stop_grace_period,
        "env": {name: env.get(name) for name in changes},
    }
    body["Env"] = [f"{name}={value}" for name, value in {**env, **changes}.items()]
    body["StopTimeout"] = source.stop_grace_period
    body["Image"] = source.image_id
    ignored = ("n8n-scaler.", "com.docker.compose.replace")
    body["Labels"] = {k: v for k, v in source.labels.items() if not k.startswith(ignored)}
    body["Labels"][marks.AS_WRITTEN] = json.dumps(as_written)
    if body["Hostname"] == source.id[:12] or source.network_mode.startswith("container:"):
        body["Hostname"] = ""
    endpoints = {
        network: {
            "Aliases": [
                a for a in endpoint.get("Aliases") or [] if a not in (source.id[:12], source.name)
            ],
            **{key: endpoint.get(key) for key in ("IPAMConfig", "Links", "DriverOpts")},
            **({"GwPriority": endpoint["GwPriority"]} if endpoint.get("GwPriority") else {}),
        }
        for network, endpoint in source.networks.items()
        # Docker's own networks take no aliases, and NetworkMode already names them.
        if network not in ("bridge", "host", "none")
    }
    body["NetworkingConfig"] = {"EndpointsConfig": endpoints}
    host = body["HostConfig"]
    host["Mounts"] = [
        m for m in host.get("Mounts") or [] if m["Target"] != compile_cache.MOUNT_POINT
    ]
    # Docker reports links as /target:/container/alias.
    links = (link.split(":") for link in host.get("Links") or [])
    host["Links"] = [f"{target.lstrip('/')}:{alias.split('/')[-1]}" for target, alias in links]
    return body


def _as_temporary(body: Body, name: str, number: int) -> Body:
    body.pop("MacAddress", None)
    body["Hostname"] = ""
    body["Labels"] |= {marks.NUMBER: str(number), "com.centurylinklabs.watchtower.enable": "false"}
    host = body["HostConfig"]
    host |= {"PortBindings": {}, "PublishAllPorts": False, "RestartPolicy": {"Name": "no"}}
    host["OomScoreAdj"] = max(OOM_SCORE, host.get("OomScoreAdj") or 0)
    for mount in host["Mounts"]:
        if _ANONYMOUS_VOLUME.fullmatch(mount.get("Source", "")):
            del mount["Source"]
    for endpoint in body["NetworkingConfig"]["EndpointsConfig"].values():
        # With the service's alias it would capture the original's runner. Its own name is an
        # alias so that it still answers after a rename.
        endpoint |= {"Aliases": [name], "IPAMConfig": None}
    return body


def _as_replacement(body: Body, source: Container, old: Container) -> Body:
    body["Labels"] |= {
        marks.KIND: Kind.REPLACEMENT,
        marks.REPLACES: old.id,
        marks.NUMBER: str(old.number),
    }
    host = body["HostConfig"]
    policy, retries = source.restart_policy
    host["RestartPolicy"] = {"Name": policy, "MaximumRetryCount": retries}
    mounts = host["Mounts"]
    inherited = anonymous_volumes(old)
    for target in inherited.keys() & anonymous_volumes(source).keys():
        mounts[:] = [mount for mount in mounts if mount["Target"] != target]
        mounts.append({"Type": "volume", "Source": inherited[target], "Target": target})
    for endpoint in body["NetworkingConfig"]["EndpointsConfig"].values():
        endpoint["Aliases"].append(old.name)
    return body


def anonymous_volumes(container: Container) -> dict[str, str]:
    """Their names, by where they are mounted."""
    mounts = container.raw["Mounts"]
    return {
        m["Destination"]: m["Name"]
        for m in mounts
        if _ANONYMOUS_VOLUME.fullmatch(m.get("Name", ""))
    }


def _with_image(body: Body, source: Container, tag_is_current: bool) -> Body:
    """A tag that has moved would be an upgrade, which only `deploy` makes."""
    return body | {"Image": source.image} if tag_is_current else body


def _with_stop_timeout(body: Body) -> Body:
    return body | {"StopTimeout": STOP_SECONDS} if body["StopTimeout"] is None else body


def _beside(body: Body, worker: Container) -> Body:
    """Namespaces that a sidecar shares are those of its new worker."""
    for key in ("NetworkMode", "PidMode", "IpcMode"):
        if (body["HostConfig"].get(key) or "").startswith("container:"):
            body["HostConfig"][key] = f"container:{worker.id}"
    if body["HostConfig"]["NetworkMode"].startswith("container:"):
        body["ExposedPorts"] = None
    return body
