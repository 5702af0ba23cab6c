"""`restart`, and following any rollout to its end."""

import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, cast

from rich.console import Console
from rich.live import Live
from rich.text import Text

from n8n_scaler.cli.options import Options
from n8n_scaler.config.schema import Settings
from n8n_scaler.control.client import Client, NotRunning, Unresponsive
from n8n_scaler.control.messages import FollowRollout, RolloutProgress, RolloutStarted, StartRollout
from n8n_scaler.domain.errors import ScalerError
lazy from n8n_scaler.controller.service import assisting
lazy from n8n_scaler.n8n.discovery import find_project
lazy from n8n_scaler.runtime.docker import connect

POLL_SECONDS = 0.25
# In a pipe, a step that differs only in its times is repeated this often.
REPEAT_AFTER = 10.0
# How long a daemon may take to come back.
RESTART_PATIENCE = 30.0


class NotStarted(ScalerError):
    """The daemon did not take the goal, so it reports nothing by itself."""


class _Stderr:
    """Falls silent once the terminal or the pipe is closed, since a rollout must outlast both."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123 (no path of ours)
                os.dup2(nowhere.fileno(), sys.stderr.fileno())


console = Console(file=cast(IO[str], _Stderr()), soft_wrap=True)


def say(message: str) -> None:
    console.print(Text(message))


def restart(options: Options, force: bool) -> int:
    with reaching_daemon(options.settings_beside_daemon()) as client:
        return roll_out(client, deploy=False, force=force)


@contextmanager
def reaching_daemon(settings: Settings) -> Iterator[Client]:
    """A client of the running daemon, or of one that lasts as long as this block."""
    reader = find_project(connect(), settings)
    client = Client(reader.project, reader.runtime.identity)
    with ExitStack() as standing_in:
        try:
            client.status()
        except NotRunning:
            standing_in.enter_context(assisting(settings))
        yield client


def require_no_rollout(client: Client) -> None:
    if client.status().daemon.rollout is not None:
        raise ScalerError("A restart or deploy is already under way; see `n8n-scaler status`.")


def roll_out(client: Client, deploy: bool, force: bool) -> int:
    live = Live(
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with _counting_interrupts() as interrupts, live:
        try:
            started = client.ask(StartRollout(deploy, force), RolloutStarted)
        except ScalerError as error:
            raise NotStarted(str(error)) from None
        last_gist, repeat_at = "", 0.0
        for progress in _follow(client, started.id, interrupts):
            for line in progress.lines:
                say(line)
            if outcome := progress.outcome:
                say(outcome.message)
                return 0 if outcome.ok else 1
            gist = re.sub(r"[\d.]+ (s|min|h)\b", "", progress.step)
            if console.is_terminal:
                live.update(Text(progress.step, "cyan"), refresh=True)
            elif gist and (gist != last_gist or time.monotonic() > repeat_at):
                last_gist, repeat_at = gist, time.monotonic() + REPEAT_AFTER
                say(progress.step)
    raise ScalerError(
        "No longer waiting. The worker in hand finishes its jobs, and the daemon or the next "
        "restart completes its replacement."
    )


def _follow(client: Client, id: str, interrupts: Callable[[], int]) -> Iterator[RolloutProgress]:
    """Ends at the second interrupt, once the daemon has heard of the first."""
    daemon, seen, cancelling = client.answered_by, 0, False
    give_up_at: float | None = None
    while True:
        pressed = interrupts()
        if pressed and not cancelling:
            cancelling = True
            say("Stopping after the worker in hand, so that no job is harmed.")
        try:
            progress = client.ask(FollowRollout(id, seen, cancelling), RolloutProgress)
        except (NotRunning, Unresponsive) as error:
            if give_up_at is None:
                give_up_at = time.monotonic() + RESTART_PATIENCE
                say("The daemon does not answer. Waiting for it to come back.")
            if pressed > 1 or time.monotonic() > give_up_at:
                cause = error if isinstance(error, Unresponsive) else "The daemon has stopped."
                raise ScalerError(
                    f"{cause} The next daemon carries the rollout on; `n8n-scaler status` shows "
                    "its step."
                ) from None
        else:
            give_up_at = None
            if client.answered_by != daemon:
                # A new daemon numbers its lines from the start.
                daemon, seen = client.answered_by, 0
                continue
            seen += len(progress.lines)
            yield progress
            if pressed > 1:
                return
        time.sleep(POLL_SECONDS)


@contextmanager
def _counting_interrupts() -> Iterator[Callable[[], int]]:
    """Counts Ctrl-C and SIGTERM. A closed terminal, as when SSH drops, is no wish to stop."""
    received: list[int] = []
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            before = signal.signal(number, lambda number, _frame: received.append(number))
            restore.callback(signal.signal, number, before)
        yield lambda: len(received) - received.count(signal.SIGHUP)
