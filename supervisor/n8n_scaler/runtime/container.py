"""One container, in terms that any runtime can give."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from n8n_scaler.runtime.marks import Kind, Mark

DEFAULT_STOP_TIMEOUT = 10
# A container's id and the time of its start: a restart begins another run.
RunId = tuple[str, float]


class Status(StrEnum):
    CREATED = "created"
    RUNNING = "running"
    PAUSED = "paused"
    RESTARTING = "restarting"
    EXITED = "exited"


@dataclass(frozen=True, slots=True)
class Mount:
    target: str
    # Where it is on the host; empty for a tmpfs.
    source: str = ""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A container's place on one network."""

    # Empty while it is stopped.
    addresses: tuple[str, ...] = ()
    # Its aliases, its hostname and any fixed address.
    names: tuple[str, ...] = ()
    gateway: str = ""
    # The names under which it knows other containers, to their own.
    links: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Container:
    """Has no repr, because its variables hold secrets."""

    id: str
    # Without our mark.
    name: str
    project: str
    service: str
    number: int = 1
    mark: Mark | None = None
    # Set on those that we made: what for, the role it was copied for, and whose place it took.
    kind: Kind | None = None
    role: str | None = None
    replaces: str | None = None

    # As the Compose file names it.
    image: str
    image_id: str
    # Differs between two containers of a service if their definitions do.
    config_hash: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    # The user's own values of the variables that we changed in this copy; None for unset.
    env_originals: Mapping[str, str | None] = field(default_factory=dict)
    user: str = ""
    mounts: tuple[Mount, ...] = ()
    read_only: bool = False
    memory_limit: int | None = None
    # As the Compose file has it; None when unset.
    stop_grace_period: int | None = None
    # Its name without SIG.
    stop_signal: str = "TERM"

    status: Status = Status.RUNNING
    exit_code: int = 0
    oom_killed: bool = False
    restart_count: int = 0
    # Unix time; 0 if it never was.
    created_at: float = 0.0
    started_at: float = 0.0

    networks: Mapping[str, Endpoint] = field(default_factory=dict)
    on_host_network: bool = False
    # The id or name of the container whose network it shares.
    network_owner: str | None = None
    extra_hosts: Mapping[str, str] = field(default_factory=dict)
    # By port of the container: the host's addresses that lead to it.
    published: Mapping[int, tuple[tuple[str, int], ...]] = field(default_factory=dict)

    # The runtime's own description, from which it makes copies. Nothing else reads it.
    native: object = None

    @property
    def run_id(self) -> RunId:
        return self.id, self.started_at

    @property
    def running(self) -> bool:
        return self.status in (Status.RUNNING, Status.PAUSED)

    @property
    def made_by_us(self) -> bool:
        return self.kind is not None

    @property
    def temporary(self) -> bool:
        """Added by us, as opposed to made by Compose or standing in its place."""
        return self.kind in (Kind.EXTRA, Kind.SIDECAR)

    @property
    def addresses(self) -> frozenset[str]:
        return frozenset(a for endpoint in self.networks.values() for a in endpoint.addresses)

    def env_as_written(self, env: Mapping[str, str]) -> dict[str, str]:
        """`env` without the changes that we made to this copy."""
        merged = {**env, **self.env_originals}
        return {name: value for name, value in merged.items() if value is not None}

    def network_answering(self, host: str, client: Container) -> str | None:
        """The network on which `client` reaches this container under the name `host`."""
        for network in sorted(self.networks.keys() & client.networks.keys()):
            endpoint = self.networks[network]
            names = [self.name, *endpoint.names]
            names += [*(f"{name}.{network}" for name in names), *endpoint.addresses]
            if host.lower() in (name.lower() for name in names):
                return network
        return None

    def shares_network_of(self, other: Container) -> bool:
        return self.network_owner in (other.id, other.name)
