"""What the scaler needs of a container runtime. Every method may raise a RuntimeFailure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import BinaryIO, Protocol

from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.marks import Intent, Kind


@dataclass(frozen=True, slots=True)
class Listing:
    """What one cheap call tells about every container on the host."""

    id: str
    # None outside any project.
    project: str | None
    # Its name, its service and its addresses.
    names: frozenset[str]
    # Its image, command, names and labels in lower case, to tell where to look first.
    description: str
    # Set where another orchestrator would undo our changes: the name of its stack.
    swarm_stack: str | None = None


class Change(Enum):
    CREATED = auto()
    STARTED = auto()
    STOP_REQUESTED = auto()
    # The kernel has killed one of its processes for lack of memory.
    OUT_OF_MEMORY = auto()
    EXITED = auto()
    REMOVED = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class ContainerEvent:
    change: Change
    container_id: str
    # Unix time.
    at: float
    made_by_us: bool = False
    exit_code: int = 0


@dataclass(frozen=True, repr=False, kw_only=True)
class Copy:
    """How a new container differs from the one that it is copied from.

    An EXTRA or a SIDECAR is temporary: it gets no alias, hostname, fixed address, host port or
    anonymous volume of its source, and never restarts. A REPLACEMENT keeps all that, and takes
    the name, number and anonymous volumes of the container that it `replaces`.
    """

    kind: Kind
    name: str
    number: int
    role: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    replaces: Container | None = None
    # For a runner: the worker whose namespaces it joins, if its source shares any.
    beside: Container | None = None
    # For a source that has none.
    stop_timeout: int | None = None
    # A temporary copy that a proxy must find under its service's name.
    service_alias: bool = False
    # A folder that all may write. Its parent is a volume that all copies of this image share.
    cache_folder: str | None = None
    # A command that is given the source's own as its last arguments.
    wrapper: Sequence[str] = ()


@dataclass(frozen=True, repr=False)
class CacheFill:
    """A command that writes to a `Copy.cache_folder`, and ends by itself."""

    folder: str
    command: Sequence[str]
    env: Mapping[str, str]
    memory_limit: int


@dataclass(frozen=True, slots=True, repr=False)
class Output:
    """May hold secrets."""

    status: int | None
    text: str


@dataclass(frozen=True, slots=True)
class Usage:
    memory_bytes: int
    # Since it started.
    cpu_seconds: float


@dataclass(frozen=True, slots=True)
class TcpConnection:
    local_port: int
    remote_port: int
    # Both ends are at one address, as with a health check.
    to_itself: bool


@dataclass(frozen=True, slots=True, repr=False)
class Definition:
    """A service as the user's files now define it."""

    image: str
    # None if the image is not on this host.
    image_id: str | None
    image_labels: Mapping[str, str]
    image_env: Mapping[str, str]
    # None for a variable that is to come from the shell, where it is not set.
    env: Mapping[str, str | None]
    # A sentence with the cause and the fix, if a faithful container cannot be made from it.
    why_not_copyable: str | None = None
    # The services whose containers' volumes it mounts.
    volumes_from: frozenset[str] = frozenset()
    # Whether its image comes from a registry, as opposed to being built or loaded here.
    pulled: bool = False
    # A pull that was only previewed would bring this image, so its labels are unknown.
    awaits_pull: bool = False


@dataclass(frozen=True, slots=True)
class Outline:
    """How a container's service is written: from its files, or else from what it records."""

    files: tuple[str, ...]
    # Those that fill in the files' variables, where they are not the default one.
    env_files: tuple[str, ...]
    folder: str
    # The services that are stopped only after it. None if unknown.
    depends_on: frozenset[str] | None
    # As the files name them.
    networks: tuple[str, ...]
    # The keys of its service. None where the files cannot be read.
    keys: frozenset[str] | None


class ProjectFiles(Protocol):
    """The files that a project was started from, read with this process's variables."""

    @property
    def unset_variables(self) -> Sequence[str]: ...

    @property
    def command(self) -> Sequence[str]:
        """The start of a command line that acts on this project from any folder."""

    def defines(self, service: str) -> bool: ...

    def pull(self, services: Sequence[str]) -> str | None:
        """Returns why it failed, if it did."""

    def preview_pull(self, services: Sequence[str]) -> str | None:
        """Changes nothing, but from then on `definition` tells which images a pull would bring.

        Returns why the registry could not be asked, if it could not.
        """

    def definition(self, service: str) -> Definition: ...

    def image_of(self, container: Container) -> str | None:
        """What now names the image that it runs: its tag, or an id if that has moved.

        None if the image is gone.
        """

    def is_redefined(self, container: Container) -> bool:
        """Whether its service's command or options differ from those that it was made with."""

    def stage(self, olds: Sequence[Container]) -> None:
        """Creates, and never starts, one container for each one's service as now defined.

        They take the place of any staged before. Nothing in the project changes.
        """


class Runtime(Protocol):
    @property
    def identity(self) -> str:
        """Eight hexadecimal digits, the same for every way of addressing one engine."""

    @property
    def is_local(self) -> bool:
        """Whether its containers run on the CPU and memory that this process can read."""

    def ping(self) -> None: ...

    def listings(self, networks: Sequence[str] = ()) -> list[Listing]:
        """Of all containers, or else of those that run on any of these networks."""

    def containers(self, project: str) -> list[Container]:
        """Running or not, without one-offs, by service and number."""

    def inspect(self, container_id: str) -> Container | None: ...

    def events(self, project: str, since: float, follow: bool) -> Iterator[ContainerEvent]:
        """Those that it remembers, and with `follow` the later ones too, until it goes away."""

    def was_pruned(self, since: float) -> bool:
        """Whether someone has deleted stopped containers wholesale since then."""

    def usage(self, container: Container) -> Usage | None:
        """Never waits. None where it cannot be read."""

    def tcp_connections(self, container: Container) -> list[TcpConnection] | None:
        """Those that are established. Never waits. None where they cannot be read."""

    def processes(self, container: Container) -> list[str]:
        """Their command lines, read without entering the container. Empty if it does not run."""

    def execute(
        self,
        container: Container,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Output:
        """As the container's own user. Without `wait` the output is empty."""

    def execute_to_file(
        self, container: Container, command: Sequence[str], file: BinaryIO
    ) -> Output:
        """Streams what it prints into the file, for as long as it takes. Returns its errors."""

    def has_path(self, container: Container, path: str) -> bool:
        """Works on a stopped container too."""

    def read_file(self, container: Container, path: str) -> str | None:
        """Works on a stopped container too."""

    def read_log(self, container: Container, lines: int, since: float | None = None) -> str:
        """May hold secrets. Empty if none is kept."""

    def why_not_copyable(self, container: Container) -> str | None:
        """A sentence with the cause and the fix, if a faithful copy cannot be made."""

    def create(self, source: Container, copy: Copy) -> Container:
        """It is not started. `source` may be a staged container, or gone by now."""

    def copy_files(
        self, source: Container, target: Container, paths: Sequence[str], overwrite: bool
    ) -> None:
        """Those of the paths that exist and that the two do not share through a mount."""

    def start(self, container: Container) -> None: ...

    def stop(self, container: Container, seconds: int) -> None:
        """Kills it after that long, or with 0 at once. It may be stopped or gone already."""

    def remove(self, container: Container) -> None:
        """Refused while it runs. It may be gone already. Only a temporary one's volumes go too."""

    def mark(self, container: Container, intent: Intent) -> None:
        """Records why it is leaving. Until PARKED, nothing restarts it. Harmless to repeat."""

    def unmark(self, container: Container) -> None:
        """Goes by how it is now, not by how it was read. Harmless to repeat."""

    def fill_cache(self, source: Container, fill: CacheFill) -> None:
        """Starts it in the source's image, unless that has a cache already.

        It gets no network, none of the source's mounts or variables, and only spare CPU.
        """

    def stop_filling_cache(self, project: str) -> None: ...

    def remove_unused_caches(self, project: str) -> None: ...

    def outline(self, container: Container) -> Outline: ...

    def project_files(self, container: Container) -> ProjectFiles:
        """Raises a ScalerError that says why, if they cannot be read here."""

    def staged(self, project: str) -> list[Container]:
        """As left by `ProjectFiles.stage`, each described as a member of the project itself."""

    def remove_staged(self, project: str) -> None: ...
