"""The runtime interface, on Docker's Engine API."""

import hashlib
import subprocess
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, BinaryIO

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.utils import version_gte

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import cache_volume, copies, files, images, kernel, labels
from n8n_scaler.runtime.docker.client import Json, redact, request, translated
from n8n_scaler.runtime.docker.compose import ComposeFiles
from n8n_scaler.runtime.docker.compose_model import ComposeModel, ModelCache, outline
from n8n_scaler.runtime.docker.inspection import (
    EVENTS,
    native,
    parse,
    parse_event,
    parse_listing,
    parse_staged,
    restart_policy,
)
from n8n_scaler.runtime.errors import RuntimeFailure, RuntimeRefused
from n8n_scaler.runtime.interface import (
    CacheFill,
    ContainerEvent,
    Copy,
    Listing,
    Outline,
    Output,
    ProjectFiles,
)
from n8n_scaler.runtime.marks import Intent, Kind, Mark


class DockerRuntime:
    usage = staticmethod(kernel.usage)
    tcp_connections = staticmethod(kernel.tcp_connections)

    def __init__(self, api: APIClient) -> None:
        self._api, self._models = api, ModelCache()

    @cached_property
    @translated()
    def _info(self) -> Json:
        return dict(self._api.info())

    @property
    def identity(self) -> str:
        return hashlib.sha256(self._info["ID"].encode()).hexdigest()[:8]

    @cached_property
    def is_local(self) -> bool:
        return kernel.is_this_host(self._info)

    @translated()
    def ping(self) -> None:
        self._api.ping()

    @translated()
    def listings(self, networks: Sequence[str] = ()) -> list[Listing]:
        filters: Json = {"network": list(networks)} if networks else {}
        found = self._api.containers(all=not networks, filters=filters)
        ours = {marks.STAGED_FOR, cache_volume.FILLED_FOR}
        return [parse_listing(each) for each in found if ours.isdisjoint(each["Labels"] or ())]

    @translated()
    def containers(self, project: str) -> list[Container]:
        found = map(parse, self._labelled(labels.PROJECT, project))
        members = (container for container in found if labels.is_replica(container.labels))
        return sorted(members, key=lambda container: (container.service, container.number))

    @translated()
    def inspect(self, container_id: str) -> Container | None:
        with suppress(NotFound):
            return parse(self._api.inspect_container(container_id))
        return None

    def events(self, project: str, since: float, follow: bool) -> Iterator[ContainerEvent]:
        filters = {"label": f"{labels.PROJECT}={project}", "event": EVENTS.split()}
        for event in self._events(filters, since, follow):
            if labels.is_replica(event["Actor"]["Attributes"]):
                yield parse_event(event)

    def was_pruned(self, since: float) -> bool:
        return bool(list(self._events({"event": "prune"}, since, follow=False)))

    @translated()
    def processes(self, container: Container) -> list[str]:
        with suppress(APIError):
            # Without `ww`, ps cuts its lines to any COLUMNS that the engine has inherited.
            return [row[-1] for row in self._api.top(container.id, "-efww")["Processes"] or ()]
        return []

    def execute(
        self,
        container: Container,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Output:
        with translated({**container.env, **(env or {})}):
            handle = self._api.exec_create(container.id, list(command), environment=dict(env or {}))
            if not wait:
                self._api.exec_start(handle["Id"], detach=True)
                return Output(None, "")
            text = self._api.exec_start(handle["Id"]).decode(errors="replace")
            return Output(self._api.exec_inspect(handle["Id"])["ExitCode"], text)

    def execute_to_file(
        self, container: Container, command: Sequence[str], file: BinaryIO
    ) -> Output:
        try:
            # Unlike the library, the command writes straight to the file.
            done = subprocess.run(
                ["docker", "exec", container.id, *command],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.PIPE,
            )
        except OSError:
            raise RuntimeRefused("The docker command is not installed here.") from None
        return Output(done.returncode, redact(done.stderr.decode(errors="replace"), container.env))

    @translated()
    def has_path(self, container: Container, path: str) -> bool:
        return files.has_path(self._api, container, path)

    @translated()
    def read_file(self, container: Container, path: str) -> str | None:
        return files.read(self._api, container, path)

    @translated()
    def read_log(self, container: Container, lines: int, since: float | None = None) -> str:
        with suppress(APIError):
            log = self._api.logs(container.id, tail=lines, since=since or None)
            return log.decode(errors="replace")
        return ""

    @translated()
    def why_not_copyable(self, container: Container) -> str | None:
        if images.for_copy(self._api, container, by_name=False) is None:
            return images.why_gone(container)
        model = self._models.get(container)
        return model.why_not_copyable(container.service) if model else None

    def create(self, source: Container, copy: Copy) -> Container:
        with translated(source.env):
            image = images.for_copy(self._api, source, by_name=copy.kind is Kind.REPLACEMENT)
            if image is None:
                raise RuntimeRefused(images.why_gone(source))
            body = copies.body_of(source, copy, image)
            host = body["HostConfig"]
            host["VolumesFrom"] = [self._current(each) for each in host.get("VolumesFrom") or ()]
            if copy.kind is Kind.REPLACEMENT:
                _rehash(source, body)
                self._keep_mac_addresses(source, body)
            new = parse(self._api.inspect_container(self._create(body, copy.name)))
            if copy.cache_folder and not self.has_path(new, copy.cache_folder):
                # A copy without its cache only boots more slowly.
                with suppress(APIError):
                    cache_volume.make_folder(self._api, new.id, copy.cache_folder)
                    cache_volume.remove_unused(self._api, new.project)
            return new

    def copy_files(
        self, source: Container, target: Container, paths: Sequence[str], overwrite: bool
    ) -> None:
        try:
            with translated(source.env):
                files.copy(self._api, source, target, paths, overwrite)
        except (OSError, tarfile.TarError) as error:
            raise RuntimeFailure(f"Cannot copy the files of {source.name}: {error}") from None

    def start(self, container: Container) -> None:
        with translated(container.env):
            self._api.start(container.id)

    @translated()
    def stop(self, container: Container, seconds: int) -> None:
        if not seconds:
            # Unlike a stop, a kill leaves no event that a later daemon would take for the user's.
            with suppress(APIError):
                self._api.kill(container.id)
                return
        with suppress(NotFound):
            self._api.stop(container.id, timeout=seconds)

    @translated()
    def remove(self, container: Container) -> None:
        with suppress(NotFound):
            self._api.remove_container(container.id, v=container.temporary)

    @translated()
    def mark(self, container: Container, intent: Intent) -> None:
        now = parse(self._api.inspect_container(container.id))
        policy = restart_policy(now)
        # The name goes first, because it records the restart policy that is then cleared.
        if (mark := Mark(now.name, intent, *policy)) != now.mark:
            self._api.rename(now.id, str(mark))
        if policy[0] != "no":
            self._set_restart_policy(now, *(policy if intent is Intent.PARKED else ("no", 0)))

    @translated()
    def unmark(self, container: Container) -> None:
        if (now := self.inspect(container.id)) and now.mark:
            self._set_restart_policy(now, *restart_policy(now))
            self._api.rename(now.id, now.name)

    @translated()
    def fill_cache(self, source: Container, fill: CacheFill) -> None:
        image = images.for_copy(self._api, source, by_name=False)
        if image and not cache_volume.exists(self._api, source, fill.folder):
            cache_volume.remove_unused(self._api, source.project)
            cache_volume.start_filling(self._api, source, image, fill)

    @translated()
    def stop_filling_cache(self, project: str) -> None:
        cache_volume.stop_filling(self._api, project)

    @translated()
    def remove_unused_caches(self, project: str) -> None:
        cache_volume.remove_unused(self._api, project)

    def outline(self, container: Container) -> Outline:
        return outline(container, self._models.get(container))

    def project_files(self, container: Container) -> ProjectFiles:
        return ComposeFiles(self._api, self, container)

    @translated()
    def staged(self, project: str) -> list[Container]:
        found = map(parse_staged, self._labelled(marks.STAGED_FOR, project))
        return sorted(found, key=lambda container: container.service)

    @translated()
    def remove_staged(self, project: str) -> None:
        for container in self.staged(project):
            with suppress(NotFound):
                self._api.remove_container(container.id, v=True)

    def _labelled(self, label: str, value: str) -> Iterator[Json]:
        for summary in self._api.containers(all=True, filters={"label": f"{label}={value}"}):
            with suppress(NotFound):
                yield self._api.inspect_container(summary["Id"])

    def _events(self, filters: Json, since: float, follow: bool) -> Iterator[Json]:
        # Docker reads 0 as "none of the past", and wants no exponent.
        period: dict[str, Any] = {"since": f"{max(since, 1):.6f}"}
        if not follow:
            period["until"] = f"{max(since, time.time()):.6f}"
        with translated():
            stream = self._api.events(
                filters=filters | {"type": "container"}, decode=True, **period
            )
            yield from stream

    def _current(self, volumes_from: str) -> str:
        """The container to take volumes from may have been replaced."""
        named, colon, mode = volumes_from.partition(":")
        new = next(self._labelled(marks.REPLACES, named), None)
        return f"{new['Id']}{colon}{mode}" if new else volumes_from

    def _keep_mac_addresses(self, source: Container, body: Json) -> None:
        if not source.running and (model := self._models.get(source)):
            primary = body["HostConfig"]["NetworkMode"]
            fixed = model.mac_addresses(source.service, primary)
            # Before API 1.52 the first network's is in Config, and the two must agree.
            fixed |= {primary: body["MacAddress"]} if body.get("MacAddress") else {}
            for network, endpoint in body["NetworkingConfig"]["EndpointsConfig"].items():
                endpoint.setdefault("MacAddress", fixed.get(network, ""))

    def _create(self, body: Json, name: str) -> str:
        networks, host = body["NetworkingConfig"]["EndpointsConfig"], body["HostConfig"]
        if networks and host["NetworkMode"] not in networks:
            host["NetworkMode"] = next(iter(networks))
        # Before API 1.44 a container is created on one network, and connected to the rest.
        at_once = version_gte(self._api.api_version, "1.44")
        later = {n: networks.pop(n) for n in networks.keys() - {host["NetworkMode"]} if not at_once}
        container_id = str(self._api.create_container_from_config(body, name)["Id"])
        try:
            for network, endpoint in later.items():
                joining = {"Container": container_id, "EndpointConfig": endpoint}
                request(self._api, "POST", f"/networks/{network}/connect", json=joining)
        except APIError:
            self._api.remove_container(container_id)
            raise
        return container_id

    def _set_restart_policy(self, container: Container, name: str, retries: int) -> None:
        policy: Any = {"Name": name, "MaximumRetryCount": retries}
        self._api.update_container(container.id, restart_policy=policy)


def _rehash(source: Container, body: Json) -> None:
    """Compose hashes the ids of containers whose network or volumes a service shares.

    With its source's hash, `up -d` would recreate a runner that has joined a new worker. That
    hash stays if the files cannot be read, or have changed so that `up -d` has work to do.
    """
    old, new = native(source)["HostConfig"], body["HostConfig"]
    if any(
        (old.get(k) or None) != (new.get(k) or None) for k in (*copies.NAMESPACES, "VolumesFrom")
    ):
        with suppress(ScalerError):
            model = ComposeModel(source)
            if model.defines_as(source, old):
                body["Labels"][labels.CONFIG_HASH] = model.config_hash(source.service, new)
