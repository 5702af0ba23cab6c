"""`status --watch`: a live screen on a terminal, and a line a second in a pipe."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from n8n_scaler.cli.screen import UNKNOWN, render
from n8n_scaler.control.messages import Status
from n8n_scaler.domain.errors import ScalerError

BARS, ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
# What the rest of a summary row needs.
ROW_WIDTH = 58
LONGEST_LINE = 60


def run(read: Callable[[], Status], as_json: bool) -> int:
    console = Console()
    with suppress(KeyboardInterrupt):
        if console.is_terminal and not as_json:
            _draw(console, _readings(read))
        for status in _readings(read):
            if isinstance(status, ScalerError):
                Console(stderr=True).print(Text(str(status)))
            else:
                print(json.dumps(status.as_json()) if as_json else _line(status), flush=True)
    return 0


def _readings(read: Callable[[], Status]) -> Iterator[Status | ScalerError]:
    """A failure ends the command only if it is the first reading."""
    yield read()
    while True:
        time.sleep(1)
        try:
            yield read()
        except ScalerError as error:
            yield error


def _draw(console: Console, readings: Iterator[Status | ScalerError]) -> None:
    past: deque[Status] = deque(maxlen=LONGEST_LINE)
    bars = BARS if console.encoding.startswith("utf") else ASCII_BARS
    with Live(console=console, auto_refresh=False) as live:
        for status in readings:
            if isinstance(status, ScalerError):
                live.update(Text(str(status), "red"), refresh=True)
                continue
            past.append(status)
            width = min(LONGEST_LINE, max(8, console.width - ROW_WIDTH))
            shown = list(past)[-width:]
            series: dict[str, tuple[Sequence[float | None], int]] = {
                "Queue": ([each.queue.waiting for each in shown], 1),
                "CPU": ([each.host.cpu_percent for each in shown], 100),
                "Workers": ([each.live_workers for each in shown], status.bounds.max),
            }
            trends = {name: sparkline(*line, bars).rjust(width) for name, line in series.items()}
            live.update(render(status, trends), refresh=True)


def sparkline(values: Sequence[float | None], least_top: float, bars: str = BARS) -> str:
    top = max(least_top, 1, *(value for value in values if value is not None))
    return "".join(" " if v is None else bars[round(v / top * (len(bars) - 1))] for v in values)


def _line(status: Status) -> str:
    queue, decision = status.queue, status.decision
    readings = {
        "waiting": queue.waiting,
        "active": queue.active,
        "workers": status.live_workers,
        "cpu": status.host.cpu_percent,
    }
    listed = " ".join(
        f"{key}={UNKNOWN if value is None else value}" for key, value in readings.items()
    )
    return f"{time.strftime('%H:%M:%S')} {listed} [{decision.reason}] {decision.message}"
