"""Turns what Docker says about containers into our own values."""

import json
import signal
from collections.abc import Iterable
from datetime import datetime
from typing import cast

from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container, Endpoint, Mount, Status
from n8n_scaler.runtime.docker import labels
from n8n_scaler.runtime.docker.client import Json
from n8n_scaler.runtime.interface import Change, ContainerEvent, Listing
from n8n_scaler.runtime.marks import Kind, Mark

EVENTS = "create start kill oom die stop destroy rename pause unpause health_status"
_CHANGES = {
    "create": Change.CREATED,
    "start": Change.STARTED,
    "stop": Change.STOP_REQUESTED,
    "oom": Change.OUT_OF_MEMORY,
    "die": Change.EXITED,
    "destroy": Change.REMOVED,
}
_STOP_SIGNALS = ("2", "3", "15")
_SIGNAL_NAMES = {str(each.value): each.name for each in signal.Signals}


def parse(raw: Json) -> Container:
    config, host, state = raw["Config"], raw["HostConfig"], raw["State"]
    tags, name = config.get("Labels") or {}, raw["Name"].lstrip("/")
    as_written, mark = json.loads(tags.get(marks.AS_WRITTEN, "{}")), Mark.read(name)
    number, mode = tags.get(labels.NUMBER, ""), host["NetworkMode"]
    stop_signal = str(config.get("StopSignal") or "TERM").upper()
    hosts = (entry.replace("=", ":", 1).partition(":") for entry in host.get("ExtraHosts") or [])
    # With the containerd store an image's ID changes with each build, but its manifest does not.
    content = (raw.get("ImageManifestDescriptor") or {}).get("digest") or raw["Image"]
    return Container(
        id=raw["Id"],
        name=mark.name if mark else name,
        project=tags.get(labels.PROJECT, ""),
        service=tags.get(labels.SERVICE, ""),
        number=int(number) if number.isdecimal() else 1,
        mark=mark,
        kind=next((kind for kind in Kind if kind == tags.get(marks.KIND)), None),
        role=tags.get(marks.ROLE),
        replaces=tags.get(marks.REPLACES),
        image=as_written.get("image", config["Image"]),
        image_id=as_written.get("image_id", content),
        config_hash=as_written.get("config_hash", tags.get(labels.CONFIG_HASH)),
        labels=tags,
        command=(raw["Path"], *(raw["Args"] or ())),
        env=parse_env(config.get("Env") or ()),
        env_originals=as_written.get("env", {}),
        user=config.get("User") or "",
        mounts=(
            *(Mount(m["Destination"], m.get("Source") or "") for m in raw.get("Mounts") or ()),
            *map(Mount, host.get("Tmpfs") or ()),
        ),
        read_only=bool(host.get("ReadonlyRootfs")),
        memory_limit=host.get("Memory") or None,
        stop_grace_period=as_written.get("stop_timeout", config.get("StopTimeout")),
        stop_signal=_SIGNAL_NAMES.get(stop_signal, stop_signal).removeprefix("SIG"),
        status=next((status for status in Status if status == state["Status"]), Status.EXITED),
        exit_code=state["ExitCode"],
        oom_killed=bool(state.get("OOMKilled")),
        restart_count=raw.get("RestartCount", 0),
        created_at=_unix_time(raw["Created"]),
        started_at=_unix_time(state["StartedAt"]),
        networks={key: _endpoint(each, config) for key, each in endpoints(raw).items()},
        on_host_network=mode == "host",
        network_owner=mode.removeprefix("container:") if mode.startswith("container:") else None,
        extra_hosts={name: address for name, _, address in hosts},
        published={
            int(port.removesuffix("/tcp")): tuple((b["HostIp"], int(b["HostPort"])) for b in bound)
            for port, bound in (raw["NetworkSettings"].get("Ports") or {}).items()
            if bound and port.endswith("/tcp")
        },
        native=raw,
    )


def parse_staged(raw: Json) -> Container:
    """With the name and labels that it would have in its project."""
    tags = raw["Config"]["Labels"]
    member = json.loads(tags[marks.STAGED_AS])
    tags |= member["labels"]
    for endpoint in endpoints(raw).values():
        endpoint["Aliases"] = [a for a in endpoint.get("Aliases") or () if f"/{a}" != raw["Name"]]
    return parse(raw | {"Name": member["name"]})


def parse_listing(summary: Json) -> Listing:
    tags = summary["Labels"] or {}
    names = {name.lstrip("/") for name in summary["Names"]} | {tags.get(labels.SERVICE)}
    names.update(endpoint.get("IPAddress") for endpoint in endpoints(summary).values())
    words = [summary["Image"], summary["Command"], *summary["Names"], *tags.values()]
    return Listing(
        summary["Id"],
        tags.get(labels.PROJECT),
        frozenset(filter(None, names)),
        " ".join(words).lower(),
        tags.get(labels.SWARM_STACK) or tags.get(labels.SWARM_SERVICE),
    )


def parse_event(event: Json) -> ContainerEvent:
    action, attributes = event["Action"], event["Actor"]["Attributes"]
    if action == "kill" and attributes.get("signal") in _STOP_SIGNALS:
        action = "stop"
    change, at = _CHANGES.get(action, Change.OTHER), event["timeNano"] / 1e9
    exit_code = int(attributes.get("exitCode", 0))
    return ContainerEvent(change, event["Actor"]["ID"], at, marks.KIND in attributes, exit_code)


def parse_env(pairs: Iterable[str]) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in pairs if "=" in pair)


def native(container: Container) -> Json:
    return cast(Json, container.native)


def endpoints(raw: Json) -> dict[str, Json]:
    return (raw.get("NetworkSettings") or {}).get("Networks") or {}


def restart_policy(container: Container) -> tuple[str, int]:
    """The user's own, also while a mark has cleared it."""
    if container.mark:
        return container.mark.restart_policy, container.mark.restart_retries
    policy = native(container)["HostConfig"].get("RestartPolicy") or {}
    return policy.get("Name") or "no", policy.get("MaximumRetryCount") or 0


def _endpoint(endpoint: Json, config: Json) -> Endpoint:
    fixed = endpoint.get("IPAMConfig") or {}
    names = [config["Hostname"], *(endpoint.get("Aliases") or ())]
    names += [fixed.get("IPv4Address"), fixed.get("IPv6Address")]
    links = (link.partition(":") for link in endpoint.get("Links") or ())
    return Endpoint(
        tuple(filter(None, (endpoint.get("IPAddress"), endpoint.get("GlobalIPv6Address")))),
        tuple(filter(None, names)),
        endpoint.get("Gateway") or "",
        {alias or name: name for name, _, alias in links},
    )


def _unix_time(stamp: str) -> float:
    return max(0.0, datetime.fromisoformat(stamp).timestamp())
