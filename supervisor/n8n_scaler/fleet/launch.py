"""Creating a copy, starting it with its sidecars, and waiting until it takes jobs."""

import itertools
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from docker.errors import APIError

from n8n_scaler.domain import formatting
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import EventKind
from n8n_scaler.fleet.site import Claim, Site
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Role
from n8n_scaler.n8n.serving import is_serving
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import compile_cache, copies, files
from n8n_scaler.runtime.docker.copies import Body, Design
from n8n_scaler.runtime.docker.engine import Engine, read_log

LOG_LINES = 12
_numbering = threading.Lock()


class BootFailed(ScalerError):
    def __init__(self, container: Container, message: str) -> None:
        super().__init__(message)
        self.container = container


def design_of(stack: Stack, instance: Instance) -> Design:
    return Design(instance, tuple(stack.sidecar_models(instance.container)), instance.container)


def create(site: Site, name: str, body: Body) -> Container:
    # Before API 1.44 a container is created on one network, and connected to the rest.
    others = body["NetworkingConfig"]["EndpointsConfig"]
    first = body["HostConfig"]["NetworkMode"]
    first = first if first in others else next(iter(others), first)
    body["HostConfig"]["NetworkMode"] = first
    body["NetworkingConfig"] = {"EndpointsConfig": {first: others.pop(first)} if others else {}}
    container_id = site.engine.create_container_from_config(body, name)["Id"]
    try:
        for network, endpoint in others.items():
            fixed = endpoint["IPAMConfig"] or {}
            site.engine.connect_container_to_network(
                container_id,
                network,
                aliases=endpoint["Aliases"],
                ipv4_address=fixed.get("IPv4Address"),
                ipv6_address=fixed.get("IPv6Address"),
                driver_opt=endpoint["DriverOpts"],
            )
    except APIError:
        site.engine.remove_container(container_id)
        raise
    return Container(site.engine.inspect_container(container_id))


def _create_numbered(site: Site, service: str, body: Callable[[str, int], Body]) -> Container:
    project = site.stack.project
    filters = {"label": [f"{marks.PROJECT}={project}", f"{marks.SERVICE}={service}"]}
    with _numbering:
        siblings = site.engine.containers(all=True, filters=filters)
        highest = max((int(s["Labels"].get(marks.NUMBER, 1)) for s in siblings), default=1)
        for number in itertools.count(highest + 1):
            name = f"{project}-{service}-{number}"
            try:
                return create(site, name, body(name, number))
            except APIError as error:
                # The service `worker` and the service `worker-2` can want the same name.
                if error.status_code != 409 or number > highest + 20:
                    raise
    raise AssertionError


def start_sidecar(site: Site, model: Container, worker: Container) -> None:
    sidecar = _create_numbered(site, model.service, partial(copies.extra_sidecar, model, worker))
    files.carry_secrets(site.engine, model, sidecar)
    site.engine.start(sidecar.id)


def start(site: Site, design: Design, container: Container) -> None:
    files.carry_to_n8n(site.engine, design.instance, design.files_from, container)
    start_container(site, design.instance, container)


def start_container(site: Site, source: Instance, container: Container) -> None:
    site.engine.start(container.id)
    # It may have exited already, which the wait for readiness reports better.
    with suppress(APIError):
        files.sweep_crash_marker(site.engine, container, source.folder)


def start_extra(site: Site, design: Design, claim: Claim) -> Container:
    """Returns once it takes jobs. One that fails is left for the caller to discard."""
    source = design.instance
    container = _create_numbered(
        site,
        source.container.service,
        partial(copies.extra, source, claim.arriving),
    )
    claim.container_id = container.id
    try:
        compile_cache.open_up(site.engine, container)
        start(site, design, container)
        for model in design.sidecars:
            start_sidecar(site, model, container)
    except APIError as error:
        raise could_not_start(design, container, error) from None
    site.report(EventKind.WORKER_STARTED, container, f"Started {container.name}.")
    return await_ready(site, design.instance, container)


def could_not_start(design: Design, container: Container, error: APIError) -> BootFailed:
    why = design.instance.redact(str(error.explanation))
    return BootFailed(container, f"{container.name} could not be started: {why}")


def await_ready(site: Site, source: Instance, container: Container) -> Container:
    began, patience = time.monotonic(), site.settings.workers.boot_timeout
    site.refresh()
    while True:
        current = site.stack.container(container.id)
        if current is None or site.observer.watcher.asked_to_stop(current):
            raise ScalerError(f"Someone stopped {container.name} while it booted.")
        if not current.running or current.raw["RestartCount"]:
            raise _failure(site, source, current, "exited while booting")
        if source.role is Role.WORKER:
            ready = current in site.observer.readiness
        else:
            ready = is_serving(site.engine, current, source)
        took = time.monotonic() - began
        if ready:
            if source.role is Role.WORKER:
                site.observer.workload.booted_in(took)
            message = f"{current.name} is ready after {formatting.span(took)}."
            site.report(EventKind.WORKER_READY, current, message)
            return current
        if took > patience:
            raise _failure(
                site, source, current, f"was not ready after {formatting.span(patience)}"
            )
        site.sleep(0.05 if source.role is Role.WORKER else 1.0)


def _failure(site: Site, source: Instance, container: Container, what: str) -> BootFailed:
    log = log_tail(site.engine, source, container)
    return BootFailed(container, f"{container.name} {what}.{log}")


def log_tail(engine: Engine, source: Instance, container: Container) -> str:
    log = source.redact(read_log(engine, container.id, LOG_LINES))
    lines = [f"\n  | {line[:300]}" for line in log.splitlines() if line.strip()][-LOG_LINES:]
    return f" Its last log lines:{''.join(lines)}" if lines else " It logged nothing."
