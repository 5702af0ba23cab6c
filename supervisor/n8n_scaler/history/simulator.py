"""Runs a load under a controller and measures it."""

from dataclasses import dataclass

from n8n_scaler.history.controllers import Controller
from n8n_scaler.history.loads import Load
from n8n_scaler.history.world import Server, World
from n8n_scaler.model import FinishedJob

# How long past its window a load may take to finish.
OVERTIME_SECONDS = 3600.0


@dataclass(frozen=True)
class Outcome:
    jobs: int
    # Still waiting or running when the overtime ran out. Their time until then is counted.
    unfinished: int
    mean_wait_seconds: float
    p95_wait_seconds: float
    worst_wait_seconds: float
    # From enqueue to finish.
    mean_total_seconds: float
    worker_seconds: float
    peak_workers: int
    boots: int


def simulate(load: Load, controller: Controller, server: Server) -> Outcome:
    world = World(load, server, controller.first_workers(server))
    due = _run(world, controller, 0.0, load.seconds)
    worker_seconds = world.worker_seconds
    while (world.waiting or world.active) and world.now < load.seconds + OVERTIME_SECONDS:
        due = _run(world, controller, due, world.now + 1)
    jobs = [job for _, job in world.finished]
    jobs += [FinishedJob(world.now - job.arrival, 0.0) for job in world.waiting]
    waits = sorted(job.wait_seconds for job in jobs) or [0.0]
    return Outcome(
        jobs=len(load.jobs),
        unfinished=len(load.jobs) - len(world.finished),
        mean_wait_seconds=sum(waits) / len(waits),
        p95_wait_seconds=waits[int(0.95 * len(waits))],
        worst_wait_seconds=waits[-1],
        mean_total_seconds=(sum(waits) + sum(job.run_seconds for job in jobs)) / len(waits),
        worker_seconds=worker_seconds,
        peak_workers=world.peak_workers,
        boots=world.boots,
    )


def _run(world: World, controller: Controller, due: float, end: float) -> float:
    while due < end:
        world.machine.run_until(due)
        due += controller.act(world)
    world.machine.run_until(end)
    return due
