"""Where a worker's Redis and Postgres are, and how to reach them from the host."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, urlsplit

from n8n_scaler.config import schema
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.container import Container

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ANY_ADDRESS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
# The containers outside the project that a client may know under a name.
Neighbours = Callable[[Container, str], Iterable[Container]]
# The certificates, as PEM, of the authorities that a worker trusts beyond the usual ones.
Trusted = Callable[[Instance], str | None]


class Unsupported(ScalerError):
    """A kind of stack that cannot be scaled safely."""


@dataclass(frozen=True)
class RedisEndpoint:
    # As the worker names it, for messages.
    label: str
    # To try in order. Empty while its container is stopped.
    addresses: tuple[tuple[str, int], ...]
    db: int = 0
    prefix: str = "bull"
    queue: str = "jobs"
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    tls: bool = False
    verify_certificate: bool = True
    certificate_authority: str | None = field(default=None, repr=False)
    container: Container | None = field(default=None, compare=False)


@dataclass(frozen=True, repr=False)
class DatabaseTls:
    # The name that its certificate must have.
    host: str
    verify: bool = True
    # Both are PEM, the second with its key.
    authorities: str | None = None
    client_certificate: str | None = None


@dataclass(frozen=True)
class DatabaseEndpoint:
    label: str
    # To try in order. Empty while its container is stopped.
    addresses: tuple[tuple[str, int], ...]
    database: str = "n8n"
    schema: str = "public"
    table_prefix: str = ""
    user: str = field(default="postgres", repr=False)
    password: str = field(default="", repr=False)
    tls: DatabaseTls | None = None
    # None when it is managed, or otherwise not a container here.
    container: Container | None = field(default=None, compare=False)


def without_credentials(host: str) -> str:
    """People paste a whole URL, password and all, where n8n wants a host name."""
    return host.rpartition("@")[2]


def queue_identity(instance: Instance) -> tuple[str, int, int, str, str]:
    """Host, port, database, prefix and queue name."""
    pool = instance.worker_pool
    return (
        instance.text("QUEUE_BULL_REDIS_HOST", "localhost"),
        int(instance.number("QUEUE_BULL_REDIS_PORT", 6379)),
        int(instance.number("QUEUE_BULL_REDIS_DB", 0)),
        instance.text("QUEUE_BULL_PREFIX", "bull"),
        f"jobs-{pool}" if pool else "jobs",
    )


def find_redis(
    worker: Instance,
    project: list[Container],
    neighbours: Neighbours,
    trusted: Trusted,
    override: schema.Redis,
) -> RedisEndpoint:
    if worker.text("QUEUE_BULL_REDIS_CLUSTER_NODES"):
        raise Unsupported(
            f"{worker.container.name} uses Redis Cluster (QUEUE_BULL_REDIS_CLUSTER_NODES), where "
            "workers cannot be drained safely. n8n-scaler needs a single Redis or Valkey server."
        )
    host, port, db, prefix, queue = queue_identity(worker)
    server, addresses = _addresses(host, port, worker.container, project, neighbours)
    tls = worker.flag("QUEUE_BULL_REDIS_TLS")
    password = worker.text("QUEUE_BULL_REDIS_PASSWORD")
    endpoint = RedisEndpoint(
        label=f"{without_credentials(host)}:{port}",
        addresses=addresses,
        db=db,
        prefix=override.prefix or prefix,
        queue=queue,
        # n8n carries on when a Redis that has no password rejects its own. Such a Redis accepts
        # any password for the user `default`.
        username=worker.text("QUEUE_BULL_REDIS_USERNAME") or ("default" if password else ""),
        password=password,
        tls=tls,
        # Docker vouches for a container's address, which no certificate names.
        verify_certificate=server is None
        and worker.flag("QUEUE_BULL_REDIS_TLS_VALIDATE_CERTIFICATE", True)
        and worker.env.get("NODE_TLS_REJECT_UNAUTHORIZED") != "0",
        certificate_authority=trusted(worker) if tls else None,
        container=server,
    )
    return _overridden(endpoint, override.url) if override.url else endpoint


def _overridden(found: RedisEndpoint, text: str) -> RedisEndpoint:
    """What the URL leaves out stays as discovered."""
    url = urlsplit(text)
    host, port = url.hostname or "", url.port or 6379
    return replace(
        found,
        label=f"{host}:{port} (redis.url)",
        addresses=((host, port),),
        db=int(url.path.strip("/") or found.db),
        username=unquote(url.username or "") if url.password else found.username,
        password=unquote(url.password) if url.password else found.password,
        tls=url.scheme == "rediss",
        verify_certificate=found.verify_certificate or (host not in LOOPBACK and not found.tls),
    )


def find_database(
    worker: Instance, project: list[Container], neighbours: Neighbours, trusted: Trusted
) -> DatabaseEndpoint | None:
    if worker.choice("DB_TYPE", "sqlite") != "postgresdb":
        return None
    host = worker.text("DB_POSTGRESDB_HOST", "localhost")
    port = int(worker.number("DB_POSTGRESDB_PORT", 5432))
    server, addresses = _addresses(host, port, worker.container, project, neighbours)
    return DatabaseEndpoint(
        label=f"{without_credentials(host)}:{port}",
        addresses=addresses,
        database=worker.text("DB_POSTGRESDB_DATABASE", "n8n"),
        schema=worker.text("DB_POSTGRESDB_SCHEMA", "public"),
        table_prefix=worker.text("DB_TABLE_PREFIX"),
        user=worker.text("DB_POSTGRESDB_USER", "postgres"),
        password=worker.text("DB_POSTGRESDB_PASSWORD"),
        tls=_database_tls(worker, host, server, trusted),
        container=server,
    )


def _database_tls(
    worker: Instance, host: str, server: Container | None, trusted: Trusted
) -> DatabaseTls | None:
    """Any one of n8n's TLS settings turns it on."""
    ca, certificate, key = (worker.text(f"DB_POSTGRESDB_SSL_{n}") for n in ("CA", "CERT", "KEY"))
    verify = worker.flag("DB_POSTGRESDB_SSL_REJECT_UNAUTHORIZED", True)
    if verify and not (ca or certificate or key):
        if not worker.flag("DB_POSTGRESDB_SSL_ENABLED"):
            return None
        verify = worker.env.get("NODE_TLS_REJECT_UNAUTHORIZED") != "0"
    # Docker vouches for a container's address, which no certificate names.
    verify = verify and server is None
    return DatabaseTls(
        host=host,
        verify=verify,
        authorities=(ca or trusted(worker)) if verify else None,
        client_certificate=f"{certificate}\n{key}\n" if certificate and key else None,
    )


def _addresses(
    host: str, port: int, client: Container, project: list[Container], neighbours: Neighbours
) -> tuple[Container | None, tuple[tuple[str, int], ...]]:
    """The server's container, if it has one, and where this host may reach it."""
    server, address = _locate(host, client, project, neighbours)
    addresses = [(address, port)] if address else []
    # Rootless Docker and Docker Desktop hide container addresses from the host.
    for ip, published in server.published.get(port, ()) if server else ():
        addresses.append((_ANY_ADDRESS.get(ip, ip), published))
    return server, tuple(addresses[:2])


def _locate(
    host: str, client: Container, project: list[Container], neighbours: Neighbours
) -> tuple[Container | None, str | None]:
    """The container that `client` knows as `host`, if any, and an address for it."""
    if owner := next((c for c in project if client.shares_network_of(c)), None):
        client = owner
    if host in LOOPBACK and not client.on_host_network:
        return (client, min(client.addresses, default=None)) if owner else (None, None)
    if address := client.extra_hosts.get(host):
        gateways = (n.gateway for n in client.networks.values() if n.gateway)
        return None, next(gateways, "127.0.0.1") if address == "host-gateway" else address
    host = next((n.links[host] for n in client.networks.values() if host in n.links), host)
    running_first = sorted(project, key=lambda container: not container.running)
    for candidates in (running_first, neighbours(client, host)):
        for server in candidates:
            if network := server.network_answering(host, client):
                return server, next(iter(server.networks[network].addresses), None)
    return None, host
