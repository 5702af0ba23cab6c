"""`history`: lists actions and holds with the readings behind them."""

import json
import math
import time
from datetime import datetime

import click

from n8n_scaler.cli.options import Options
from n8n_scaler.domain import formatting
from n8n_scaler.domain.decision import Action
from n8n_scaler.domain.events import INCIDENTS, Level
from n8n_scaler.domain.workflows import describe_executions
from n8n_scaler.history import reader
from n8n_scaler.history.entry import COST_UNKNOWN, Entry
from n8n_scaler.history.period import start_of

COLOURS: dict[str, str] = {Level.ERROR: "red", Level.WARNING: "yellow"}
INDENT = "\n    "


def run(
    options: Options, as_json: bool, since: str | None, limit: int, problems: bool = False
) -> int:
    start = -math.inf if since is None else start_of(since, time.time())
    history = reader.find(options.settings().project)
    entries = history.entries(start, limit, INCIDENTS if problems else ())
    if as_json:
        events = [entry.as_json() for entry in entries]
        print(json.dumps({"project": history.project, "events": events}, indent=2))
    elif entries:
        click.echo("\n".join(map(_describe, entries)))
    else:
        what, when = "No incident" if problems else "Nothing", " in that period" if since else ""
        click.echo(f"{what} is recorded for {history.project}{when}.", err=True)
    return 0


def _describe(entry: Entry) -> str:
    title = f"{entry.action} ({entry.reason})" if entry.action else entry.kind
    title = click.style(title, fg=COLOURS.get(entry.level), bold=entry.action != Action.HOLD)
    lines = [f"{datetime.fromtimestamp(round(entry.at)):%Y-%m-%d %H:%M:%S} {title}"]
    lines += entry.message.splitlines()
    lines += [COST_UNKNOWN] if entry.cost_unknown else describe_executions(entry.executions or ())
    # They may quote text from outside, which must not steer the terminal.
    lines[1:] = map(formatting.printable, lines[1:])
    if entry.readings:
        lines.append(click.style(_readings(entry.readings), dim=True))
    return INDENT.join(lines)


def _readings(readings: dict[str, float | None]) -> str:
    known = {name: value for name, value in readings.items() if value is not None}
    parts = ["queue unknown"]
    if "waiting" in known and "active" in known:
        oldest = known.get("oldest_wait_seconds")
        age = f" (oldest {formatting.span(oldest)})" if oldest else ""
        parts = [f"{known['waiting']:,} waiting{age}, {known['active']:,} active"]
    states = [f"{known[s]:,} {s}" for s in ("ready", "starting", "draining") if known.get(s)]
    bounds = f"{known.get('min', '?')} to {known.get('max', '?')}"
    parts.append(f"{', '.join(states) or 'no worker'} ({bounds})")
    if "cpu_percent" in known:
        parts.append(f"CPU {known['cpu_percent']}%")
    if "memory_available_bytes" in known:
        parts.append(f"{formatting.size(known['memory_available_bytes'])} free")
    if "database_free_connections" in known:
        parts.append(f"{known['database_free_connections']} connections free")
    return "; ".join(parts)
