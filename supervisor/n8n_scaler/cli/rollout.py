"""`restart`, and following any rollout to its end."""

import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from n8n_scaler.cli.options import Options
from n8n_scaler.config.schema import Settings
from n8n_scaler.control import client
from n8n_scaler.control.client import Message, NotRunning
from n8n_scaler.control.server import name_for
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.discovery import find_project
from n8n_scaler.runtime.docker.engine import connect

# In a pipe, progress that differs only in its numbers is repeated this often.
REPEAT_AFTER = 10.0
console = Console(stderr=True, soft_wrap=True)


def say(message: str) -> None:
    console.print(Text(message))


def restart(options: Options, force: bool) -> int:
    with reaching_daemon(options.settings_beside_daemon()) as name:
        return roll_out(name, force=force)


@contextmanager
def reaching_daemon(settings: Settings) -> Iterator[str]:
    """The control socket of the running daemon, or of one that lasts as long as this block."""
    reader = find_project(connect(), settings)
    name = name_for(reader.engine, reader.project)
    try:
        client.ask(name, "status")
        running = True
    except NotRunning:
        running = False
    if running:
        yield name
        return
    from n8n_scaler.controller.service import assisting

    with assisting(settings):
        yield name


def roll_out(name: str, **request: object) -> int:
    interrupts = 0

    def interrupted(_number: int, _frame: object) -> None:
        nonlocal interrupts
        interrupts += 1

    # A closed terminal or a stop from systemd must not leave a worker half replaced.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, interrupted)
    rollout_id = client.ask(name, "roll_out", 10, **request)["id"]
    seen, told, shown = 0, False, ("", 0.0)
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while interrupts < 2:
            if interrupts and not told:
                told = True
                say("Stopping after the worker in hand, so that no job is harmed.")
            answer = _follow(name, id=rollout_id, seen=seen, cancel=interrupts > 0)
            for line in answer["lines"]:
                say(line)
            seen += len(answer["lines"])
            if outcome := answer["outcome"]:
                say(outcome["message"])
                return 0 if outcome["ok"] else 1
            gist = re.sub(r"[\d.]+ (s|min|h)\b", "", answer["progress"])
            if console.is_terminal:
                live.update(Text(answer["progress"], "cyan"), refresh=True)
            elif gist and (gist != shown[0] or time.monotonic() - shown[1] > REPEAT_AFTER):
                shown = (gist, time.monotonic())
                say(answer["progress"])
            time.sleep(0.25)
    raise ScalerError(
        "Left. A worker that is draining finishes its jobs, and the daemon or the next restart "
        "completes its replacement."
    )


def _follow(name: str, **request: object) -> Message:
    try:
        return client.ask(name, "follow", 30, **request)
    except NotRunning:
        raise ScalerError(
            "The daemon has stopped, which ends the rollout. When it starts again it finishes the "
            "worker in hand; then run this command again for the rest."
        ) from None
