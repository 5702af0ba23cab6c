"""`status`: the daemon's last tick, or live readings where there is no daemon."""

import json
import time

from n8n_scaler.cli.options import Options
from n8n_scaler.config.schema import Settings
from n8n_scaler.control import client
from n8n_scaler.control.client import Message, NotRunning, Unresponsive


def run(options: Options, as_json: bool, watch: bool) -> int:
    settings = options.settings_beside_daemon()
    if watch:
        from n8n_scaler.cli import watch as live

        return live.run(lambda: read(settings), as_json)
    status = read(settings)
    if as_json:
        print(json.dumps(status, indent=2))
    else:
        from rich.console import Console

        from n8n_scaler.cli.screen import render

        Console().print(render(status))
    return 0


def read(settings: Settings) -> Message:
    try:
        return client.ask(client.find(settings.project), "status", timeout=1.5)
    except NotRunning:
        return _read_live(settings)
    except Unresponsive as frozen:
        return _read_live(settings) | {"daemon": {"running": False, "unresponsive_pid": frozen.pid}}


def _read_live(settings: Settings) -> Message:
    from n8n_scaler.runtime.host import HostProbe

    # CPU is measured while the slow imports run, less what they use themselves.
    host, since = HostProbe(without_own_use=True), time.monotonic()
    from n8n_scaler.controller.status import read_without_daemon

    return read_without_daemon(settings, host, since)
