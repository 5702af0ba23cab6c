"""Generated history: ticks for the recorder, and whole weeks of minutes."""

import math
import sqlite3
import time
from contextlib import closing
from random import Random

from n8n_scaler.cli.options import Options
from n8n_scaler.domain.decision import Action, Bounds, Decision, Reason
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.readings import HostReading, QueueReading
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import Worker, WorkerCost
from n8n_scaler.domain.workflows import Execution
from n8n_scaler.history import database, histogram, writer
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.sample import DAY, MINUTE, Sample
from tests.support.environment import REPOSITORY

# Midnight before a Monday, on this host's clock.
MONDAY = int(time.mktime((2026, 1, 12, 0, 0, 0, 0, 0, -1)))
STEADY = Decision(Action.HOLD, Reason.STEADY, "Holding at 1 worker.", Bounds(1, 5), wanted=1)


def snapshot(now, waiting=0, active=0, arrivals=0, oldest=0.0, finished=()):
    worker = Worker("worker-1", WorkerState.READY, 10, memory_bytes=300 * MIB, cpu_percent=5)
    return Snapshot(
        now,
        QueueReading(waiting, active, oldest, arrivals),
        HostReading(2, 8 * GIB, 6 * GIB, 20.0),
        Pool(Role.WORKER, (worker,), WorkerCost(10, GIB)),
        finished_jobs=finished,
    )


def minute(start, demand, run=10.0, worker_cpu=0.05, host_cpu=0.2):
    """`demand` jobs are about all through it. CPU is a share of a busy worker's core, or all."""
    workers = min(5, max(1, math.ceil(demand / 10)))
    active = min(demand, 50)
    jobs = round(active * MINUTE / run)
    cores_open = min(2, workers) * MINUTE if demand else 0
    backlog = demand > active
    sample = Sample(
        start,
        observed_seconds=MINUTE,
        arrivals=jobs,
        job_seconds=active * MINUTE,
        waiting_seconds=(demand - active) * MINUTE,
        worker_seconds=workers * MINUTE,
        max_worker_seconds=5 * MINUTE,
        measured_worker_seconds=workers * MINUTE,
        memory_byte_seconds=workers * MINUTE * 300 * MIB,
        worker_cpu_seconds=worker_cpu * cores_open,
        worker_core_seconds=cores_open,
        backlog_core_seconds=backlog * 2 * MINUTE,
        backlog_cpu_seconds=backlog * 2 * MINUTE * host_cpu,
        backlog_worker_cpu_seconds=backlog * worker_cpu * cores_open,
        host_cpu_seconds=2 * MINUTE * (host_cpu if demand else 0.02),
        host_core_seconds=2 * MINUTE,
        peak_host_memory_bytes=GIB + workers * 300 * MIB,
        peak_worker_memory_bytes=300 * MIB,
        peak_demand=demand,
        peak_waiting=demand - active,
        peak_workers=workers,
        worst_wait=(demand - active) * run / 50,
        longest_run=run if jobs else 0,
        max_workers=5,
        compose_workers=1,
        concurrency=10,
        cores=2,
        memory_total_bytes=8 * GIB,
        memory_spare_bytes=7 * GIB,
        worker_budget_bytes=GIB,
        holds={"at_max" if backlog else "steady": MINUTE},
    )
    if jobs:
        histogram.add(sample.waits, sample.worst_wait, jobs)
        histogram.add(sample.runs, run, jobs)
        sample.arrivals_by_second = [(jobs + second) // MINUTE for second in range(MINUTE)]
    return sample


def weeks(demand, days=7, start=MONDAY, **traits):
    """`demand` gets the local time and a seeded Random."""
    random = Random(1)
    starts = range(start, start + days * DAY, MINUTE)
    return [minute(at, demand(time.localtime(at), random), **traits) for at in starts]


def background(wall, random):
    return int(random.random() < 0.2)


def hourly_batches(wall, random):
    return random.randint(25, 38) if wall.tm_min < 6 else background(wall, random)


def office_hours(wall, random):
    open_ = wall.tm_wday < 5 and 9 <= wall.tm_hour < 17
    return random.randint(8, 28) if open_ else background(wall, random)


def random_spikes(wall, random):
    spike = Random(wall.tm_yday * 1000 + wall.tm_hour * 6 + wall.tm_min // 10).random() < 0.04
    return random.randint(30, 70) if spike else background(wall, random)


def store(root, records, project="shop", retention=None):
    file = root / project / database.FILE_NAME
    writer.append(file, records, retention)
    return file


def options_without_docker(folder, monkeypatch, config=""):
    """For a command whose histories are in the folder."""
    monkeypatch.setenv("N8N_SCALER_STATE_DIR", str(folder))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/no.sock")
    (folder / "config.toml").write_text(config)
    return Options(folder / "config.toml", None)


def format_1(root, project="shop"):
    """A file as 0.1.0 left it."""
    file = root / project / database.FILE_NAME
    file.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript((REPOSITORY / "tests/unit/history/history-v1.sql").read_text())
    return file


def crash(at, *names, url="https://n8n.example/workflow/{0}/executions/{1}"):
    """It cost an execution for each name."""
    executions = tuple(
        Execution(number, f"id-{names.index(name)}", name, url.format(names.index(name), number))
        for number, name in enumerate(names, 101)
    )
    message = f"worker-1 ran out of memory. It cost {len(names)} executions."
    kind = EventKind.WORKER_CRASHED
    return Entry.of(Event(kind, message, Level.ERROR, "worker-1", executions=executions, at=at))
