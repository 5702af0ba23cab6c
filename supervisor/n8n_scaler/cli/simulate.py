"""`simulate`: plays a load through the real policy, other settings and fixed counts."""

import json
import math
import textwrap
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from n8n_scaler.cli.options import Options
from n8n_scaler.cli.past import Past
from n8n_scaler.config.load import load as load_settings
from n8n_scaler.config.schema import Settings
from n8n_scaler.domain import formatting
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.history.sample import HOUR, MINUTE
from n8n_scaler.policy.boots import schedule_lead
from n8n_scaler.policy.calendar import Calendar
from n8n_scaler.simulator import loads, replay
from n8n_scaler.simulator.controllers import ByPolicy, Controller, fixed
from n8n_scaler.simulator.loads import Load
from n8n_scaler.simulator.simulator import Outcome, simulate_pieces
from n8n_scaler.simulator.world import Server

MOST_FIXED_COUNTS = 12


class _Subject(NamedTuple):
    name: str
    pieces: list[Load]
    server: Server
    caveat: str | None = None


def run(
    options: Options,
    load: str | None,
    since: str,
    compare: list[Path],
    cores: int | None,
    as_json: bool,
) -> int:
    settings = options.settings()
    candidates = [("current settings", settings)]
    candidates += [(str(path), load_settings(path)) for path in compare]
    source, pieces, server, caveat = _named(load) if load else _recorded(settings, since)
    server = replace(server, cores=cores or server.cores)

    def play(controller_for: Callable[[Load], Controller], settings: Settings) -> Outcome:
        return simulate_pieces(pieces, controller_for, _configured(server, settings))

    results = [(name, play(partial(_policy, each, server), each)) for name, each in candidates]
    for workers in _fixed_counts(settings, server):
        results.append((f"fixed {workers}", play(partial(_fixed, workers), settings)))
    server = _configured(server, settings)
    played = sum(piece.seconds - piece.warm_up for piece in pieces)
    period = sum((piece.seconds - piece.warm_up) * piece.weight for piece in pieces)
    if as_json:
        document = {
            "source": source,
            "cores": server.cores,
            "concurrency": server.concurrency,
            "boot_seconds": server.boot_seconds,
            "caveat": caveat,
            "period_seconds": round(period),
            "played_seconds": round(played),
            "results": [
                {"name": name, "worker_hours": outcome.worker_seconds / HOUR, **asdict(outcome)}
                for name, outcome in results
            ],
        }
        print(json.dumps(document, indent=2))
        return 0
    print(
        f"{source}: {formatting.count(results[0][1].jobs, 'job')} in {formatting.span(period)}, "
        f"{formatting.count(server.cores, 'core')}, concurrency {server.concurrency}, "
        f"boots of {formatting.span(server.boot_seconds)}"
    )
    if caveat:
        print(textwrap.fill(caveat, 80))
    if round(played) < round(period):
        print(f"Estimated from a sample of {formatting.span(played)} that favours the busy times.")
    _show(results)
    return 0


def _named(typed: str) -> _Subject:
    name = typed.strip().lower().replace("_", "-")
    if name not in loads.NAMES:
        raise UsageError(f"There is no load {typed[:100]!r}. Pick one of {', '.join(loads.NAMES)}.")
    server = Server(cores=psutil.cpu_count() or 1)
    return _Subject(name, [replace(loads.named(name), start=time.time())], server)


def _recorded(settings: Settings, since: str) -> _Subject:
    past, instead = Past(settings, since), f"Or name a load: {', '.join(loads.NAMES)}."
    try:
        recording = past.read()
    except ScalerError as error:
        raise type(error)(f"{error} {instead}") from None
    minutes = [s for s in recording.samples if s.span == MINUTE and s.observed_seconds]
    if not any(minute.arrivals for minute in minutes):
        raise ScalerError(
            f"No job is recorded for {recording.project} in that period. "
            f"Try a longer --since. {instead}"
        )
    server = replay.with_boots(replay.recorded_server(minutes), recording.boots)
    caveat = recording.caveat and f"{recording.caveat} Jobs are taken to wait, not to compute."
    return _Subject(recording.project, replay.recorded_loads(minutes, server), server, caveat)


def _configured(server: Server, settings: Settings) -> Server:
    return replace(
        server,
        concurrency=settings.workers.concurrency or server.concurrency,
        worker_budget_bytes=settings.workers.memory or server.worker_budget_bytes,
    )


def _policy(settings: Settings, server: Server, load: Load) -> Controller:
    if not settings.schedule:
        return ByPolicy(settings)
    calendar = Calendar(settings)
    return ByPolicy(
        settings,
        lambda now: calendar.overrides(load.start + now, schedule_lead(server.boot_seconds)),
    )


def _fixed(workers: int, load: Load) -> Controller:
    return fixed(workers)


def _fixed_counts(settings: Settings, server: Server) -> list[int]:
    bounds = ByPolicy(settings).bounds_on(_configured(server, settings))
    lowest = max(1, bounds.min)
    step = max(1, math.ceil((bounds.max - lowest) / (MOST_FIXED_COUNTS - 1)))
    return [*range(lowest, bounds.max, step), bounds.max]


def _show(results: list[tuple[str, Outcome]]) -> None:
    width = max(len(name) for name, _ in results)

    def row(name: str, *cells: str) -> None:
        widths = (11, 10, 10, 11, 14, 7)
        print(name.ljust(width) + "".join(map(str.rjust, cells, widths, strict=False)))

    print()
    row("", "Mean wait", "p95", "Worst", "To finish", "Worker-hours", "Boots")
    for name, o in results:
        times = (
            o.mean_wait_seconds,
            o.p95_wait_seconds,
            o.worst_wait_seconds,
            o.mean_total_seconds,
        )
        row(name, *map(formatting.span, times), f"{o.worker_seconds / HOUR:,.2f}", f"{o.boots:,}")
    for name, outcome in results:
        if outcome.unstarted:
            jobs = formatting.count(outcome.unstarted, "job")
            print(f"{name}: {jobs} still waited an hour after the end, so its waits are too low.")
