"""Where a worker's Redis and Postgres are, and how to reach them from the host."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, urlsplit

from n8n_scaler.config import schema
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.container import Container

LOOPBACK = ("localhost", "127.0.0.1", "::1")
# The containers outside the project that a client may know under a name.
Neighbours = Callable[[Container, str], Iterable[Container]]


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


@dataclass(frozen=True)
class DatabaseEndpoint:
    label: str
    port: int
    database: str
    schema: str
    table_prefix: str
    user: str = field(repr=False)
    password: str = field(repr=False)
    # None when it is managed, or otherwise not a container here.
    container: Container | None


def without_credentials(host: str) -> str:
    """People paste a whole URL, password and all, where n8n wants a host name."""
    return host.rpartition("@")[2]


def queue_identity(instance: Instance) -> tuple[str, int, int, str, str]:
    """Host, port, database, prefix and queue name."""
    pool = instance.text("N8N_WORKER_POOL_NAME")
    return (
        instance.text("QUEUE_BULL_REDIS_HOST", "localhost"),
        int(instance.number("QUEUE_BULL_REDIS_PORT", 6379)),
        int(instance.number("QUEUE_BULL_REDIS_DB", 0)),
        instance.text("QUEUE_BULL_PREFIX", "bull"),
        f"jobs-{pool}" if pool else "jobs",
    )


def find_redis(
    worker: Instance, project: list[Container], neighbours: Neighbours, override: schema.Redis
) -> RedisEndpoint:
    if worker.text("QUEUE_BULL_REDIS_CLUSTER_NODES"):
        raise Unsupported(
            f"{worker.container.name} uses Redis Cluster (QUEUE_BULL_REDIS_CLUSTER_NODES), where "
            "workers cannot be drained safely. n8n-scaler needs a single Redis or Valkey server."
        )
    host, port, db, prefix, queue = queue_identity(worker)
    server, address = _locate(host, worker.container, project, neighbours)
    addresses = [(address, port)] if address else []
    if server:
        # Rootless Docker and Docker Desktop hide container addresses from the host.
        addresses += [(ip.replace("0.0.0.0", "127.0.0.1"), p) for ip, p in server.published(port)]
    authority = worker.env.get("NODE_EXTRA_CA_CERTS")
    tls = worker.flag("QUEUE_BULL_REDIS_TLS")
    password = worker.text("QUEUE_BULL_REDIS_PASSWORD")
    endpoint = RedisEndpoint(
        label=f"{without_credentials(host)}:{port}",
        addresses=tuple(addresses[:2]),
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
        certificate_authority=worker.read_file(authority) if tls and authority else None,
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
    worker: Instance, project: list[Container], neighbours: Neighbours
) -> DatabaseEndpoint | None:
    if worker.choice("DB_TYPE", "sqlite") != "postgresdb":
        return None
    host = worker.text("DB_POSTGRESDB_HOST", "localhost")
    port = int(worker.number("DB_POSTGRESDB_PORT", 5432))
    return DatabaseEndpoint(
        label=f"{without_credentials(host)}:{port}",
        port=port,
        database=worker.text("DB_POSTGRESDB_DATABASE", "n8n"),
        schema=worker.text("DB_POSTGRESDB_SCHEMA", "public"),
        table_prefix=worker.text("DB_TABLE_PREFIX"),
        user=worker.text("DB_POSTGRESDB_USER", "postgres"),
        password=worker.text("DB_POSTGRESDB_PASSWORD"),
        container=_locate(host, worker.container, project, neighbours)[0],
    )


def _locate(
    host: str, client: Container, project: list[Container], neighbours: Neighbours
) -> tuple[Container | None, str | None]:
    """The container that `client` knows as `host`, if any, and an address for it."""
    if owner := next((c for c in project if client.shares_network_of(c)), None):
        client = owner
    if host in LOOPBACK and client.network_mode != "host":
        return (client, min(client.addresses, default=None)) if owner else (None, None)
    for entry in client.raw["HostConfig"].get("ExtraHosts") or []:
        name, _, address = entry.replace("=", ":", 1).partition(":")
        if name == host:
            gateways = (n["Gateway"] for n in client.networks.values() if n.get("Gateway"))
            return None, next(gateways, "127.0.0.1") if address == "host-gateway" else address
    links = (link for n in client.networks.values() for link in n.get("Links") or [])
    host = next((link.partition(":")[0] for link in links if link.endswith(f":{host}")), host)
    running_first = sorted(project, key=lambda container: not container.running)
    for candidates in (running_first, neighbours(client, host)):
        for server in candidates:
            if network := server.network_answering(host, client):
                return server, server.networks[network].get("IPAddress") or None
    return None, host
