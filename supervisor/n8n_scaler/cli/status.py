"""`status`: the daemon's last tick, or live readings where there is no daemon."""

import json
import time
from contextlib import suppress

lazy from rich.console import Console

from n8n_scaler.cli.options import Options
from n8n_scaler.config.schema import Settings
from n8n_scaler.control import wire
from n8n_scaler.control.client import Client, NotRunning, Unresponsive
from n8n_scaler.control.messages import DaemonStatus, Status
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime.contained import Contained, may_act
from n8n_scaler.runtime.errors import RuntimeRefused
lazy from n8n_scaler.cli import watch as live
lazy from n8n_scaler.cli.screen import render
lazy from n8n_scaler.n8n.discovery import ProjectReader


def run(options: Options, as_json: bool, watch: bool) -> int:
    settings = options.settings_beside_daemon()
    if watch:
        return live.run(lambda: read(settings), as_json)
    status = read(settings)
    if as_json:
        print(json.dumps(status.as_json(), indent=2))
    else:
        Console().print(render(status))
    return 0


def read(settings: Settings) -> Status:
    try:
        return Client(settings.project).status(timeout=1.5)
    except NotRunning:
        return _read_live(settings, DaemonStatus(running=False))
    except Unresponsive as frozen:
        try:
            return _read_live(settings, DaemonStatus(running=False, unresponsive_pid=frozen.pid))
        except ScalerError as error:
            raise ScalerError(f"{frozen}\n{error}") from None


def _read_live(settings: Settings, daemon: DaemonStatus) -> Status:
    from n8n_scaler.runtime.host import SHORTEST_SAMPLE, HostProbe

    # CPU is measured while the slow imports run, less what they use themselves.
    host, since = HostProbe(without_own_use=True), time.monotonic()
    from n8n_scaler.controller.observer import observe_once
    from n8n_scaler.controller.status import describe
    from n8n_scaler.n8n.discovery import find_project
    from n8n_scaler.policy.decide import decide
    from n8n_scaler.policy.state import PolicyState
    from n8n_scaler.runtime.docker import connect

    reader = find_project(connect(), settings)
    if not daemon.unresponsive_pid and (relayed := _ask_container(reader)):
        return relayed
    if isinstance(reader.runtime, Contained) and reader.runtime.own.project != reader.project:
        raise ScalerError(
            f"This container is not part of {reader.project}, so it cannot read it. Run `status` "
            "on the host, or add the scaler as a service to that stack."
        )
    time.sleep(max(0.0, since + 1.5 * SHORTEST_SAMPLE - time.monotonic()))
    stack, snapshot = observe_once(reader, host)
    decision, _ = decide(snapshot, settings, PolicyState())
    return describe(stack, snapshot, decision, settings, daemon)


def _ask_container(reader: ProjectReader) -> Status | None:
    """The status of a daemon in the stack's own container, whose sockets only it can reach."""
    command = ["python3", "-Pm", "n8n_scaler.control.health", "--print"]
    for scaler in filter(may_act, reader.containers()):
        with suppress(RuntimeRefused, wire.Malformed):
            reply = wire.decode_reply(reader.runtime.execute(scaler, command).text.encode())
            if isinstance(reply, Status):
                return reply
    return None
