"""One container as Docker describes it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from n8n_scaler.stack import marks
from n8n_scaler.stack.marks import Kind, Mark

DOCKER_STOP_TIMEOUT = 10


def _unix_time(stamp: str) -> float:
    return max(0.0, datetime.fromisoformat(stamp).timestamp())


def parse_env(pairs: list[str]) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in pairs if "=" in pair)


@dataclass(frozen=True, eq=False, repr=False)
class Container:
    """Has no repr, because `raw` holds secrets."""

    raw: Mapping[str, Any]

    @property
    def id(self) -> str:
        return str(self.raw["Id"])

    @cached_property
    def mark(self) -> Mark | None:
        return Mark.read(self.docker_name)

    @property
    def docker_name(self) -> str:
        return str(self.raw["Name"]).lstrip("/")

    @property
    def name(self) -> str:
        return self.mark.name if self.mark else self.docker_name

    @property
    def labels(self) -> Mapping[str, str]:
        return self.raw["Config"].get("Labels") or {}

    @property
    def service(self) -> str:
        return self.labels.get(marks.SERVICE, "")

    @property
    def number(self) -> int:
        number = self.labels.get(marks.NUMBER, "")
        return int(number) if number.isdecimal() else 1

    @property
    def made_by_us(self) -> bool:
        return marks.KIND in self.labels

    @property
    def temporary(self) -> bool:
        """Added by us, as opposed to made by Compose or standing in its place."""
        return self.labels.get(marks.KIND) in (Kind.EXTRA, Kind.SIDECAR)

    @cached_property
    def env(self) -> Mapping[str, str]:
        return parse_env(self.raw["Config"].get("Env") or [])

    @property
    def command(self) -> list[str]:
        return [self.raw["Path"], *self.raw["Args"]]

    @property
    def image_id(self) -> str:
        return str(self.raw["Image"])

    @cached_property
    def _as_written(self) -> Mapping[str, Any]:
        return dict(json.loads(self.labels.get(marks.AS_WRITTEN, "{}")))

    @property
    def image(self) -> str:
        """The image as the Compose file names it."""
        return str(self._as_written.get("image", self.raw["Config"]["Image"]))

    @property
    def stop_grace_period(self) -> int | None:
        """As the Compose file has it; None when unset."""
        seconds = self._as_written.get("stop_timeout", self.raw["Config"].get("StopTimeout"))
        return None if seconds is None else int(seconds)

    def env_as_written(self, env: Mapping[str, str]) -> dict[str, str]:
        """`env` without the changes that we made to this copy."""
        merged = {**env, **self._as_written.get("env", {})}
        return {name: value for name, value in merged.items() if value is not None}

    @property
    def status(self) -> str:
        return str(self.raw["State"]["Status"])

    @property
    def running(self) -> bool:
        return self.status in ("running", "paused")

    @property
    def pid(self) -> int:
        return int(self.raw["State"]["Pid"])

    @property
    def exit_code(self) -> int:
        return int(self.raw["State"]["ExitCode"])

    @cached_property
    def created_at(self) -> float:
        return _unix_time(self.raw["Created"])

    @cached_property
    def started_at(self) -> float:
        return _unix_time(self.raw["State"]["StartedAt"])

    @property
    def life(self) -> tuple[str, float]:
        """Identifies one run of the container: a restart begins another."""
        return self.id, self.started_at

    @property
    def memory_limit(self) -> int | None:
        return self.raw["HostConfig"].get("Memory") or None

    @property
    def restart_policy(self) -> tuple[str, int]:
        """The user's own, also while a drain has cleared it."""
        if self.mark:
            return self.mark.restart_policy, self.mark.restart_retries
        policy = self.raw["HostConfig"].get("RestartPolicy") or {}
        return policy.get("Name") or "no", policy.get("MaximumRetryCount") or 0

    @property
    def network_mode(self) -> str:
        return str(self.raw["HostConfig"]["NetworkMode"])

    @property
    def networks(self) -> Mapping[str, Mapping[str, Any]]:
        return self.raw["NetworkSettings"].get("Networks") or {}

    @cached_property
    def addresses(self) -> frozenset[str]:
        keys = ("IPAddress", "GlobalIPv6Address")
        return frozenset(n[key] for n in self.networks.values() for key in keys if n.get(key))

    def published(self, port: int) -> list[tuple[str, int]]:
        """The host's addresses that lead to a port of the container."""
        bindings = (self.raw["NetworkSettings"].get("Ports") or {}).get(f"{port}/tcp") or []
        return [(binding["HostIp"], int(binding["HostPort"])) for binding in bindings]

    def network_answering(self, host: str, client: "Container") -> str | None:
        """The network on which `client` reaches this container under the name `host`."""
        for network in sorted(self.networks.keys() & client.networks.keys()):
            endpoint = self.networks[network]
            names = [self.name, self.raw["Config"]["Hostname"], *(endpoint.get("Aliases") or [])]
            names += [f"{name}.{network}" for name in names]
            names += [endpoint.get("IPAddress"), *(endpoint.get("IPAMConfig") or {}).values()]
            if host.lower() in (str(name).lower() for name in names if name):
                return network
        return None

    def shares_network_of(self, other: "Container") -> bool:
        return self.network_mode in (f"container:{other.id}", f"container:{other.name}")
