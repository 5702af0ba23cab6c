"""Runs loads under a controller and measures them."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from n8n_scaler.simulator.controllers import Controller
from n8n_scaler.simulator.loads import Load
from n8n_scaler.simulator.world import Run, Server, World

# How long past its window a controller gets to start the jobs that still wait.
OVERTIME_SECONDS = 3600.0


@dataclass(frozen=True)
class Outcome:
    jobs: int
    # Still waiting when the overtime ran out. Their wait until then is counted.
    unstarted: int
    mean_wait_seconds: float
    p95_wait_seconds: float
    worst_wait_seconds: float
    # From enqueue to finish.
    mean_total_seconds: float
    worker_seconds: float
    peak_workers: int
    boots: int


def simulate(load: Load, controller: Controller, server: Server) -> Outcome:
    return simulate_pieces([load], lambda _: controller, server)


def simulate_pieces(
    loads: Sequence[Load], controller_for: Callable[[Load], Controller], server: Server
) -> Outcome:
    """Each load runs by itself and counts by its weight."""
    waits: list[tuple[float, float]] = []
    total_seconds = worker_seconds = boots = unstarted = 0.0
    peak_workers = 0
    for load in loads:
        controller = controller_for(load)
        world = World(load, server, controller.first_workers(server))
        due = _run(world, controller, 0.0, load.warm_up)
        seconds_before, boots_before = world.worker_seconds, world.boots
        due = _run(world, controller, due, load.seconds)
        worker_seconds += (world.worker_seconds - seconds_before) * load.weight
        boots += (world.boots - boots_before) * load.weight
        given_up = _finish(world, controller, due)
        runs = [run for run in world.finished + given_up if run.arrival >= load.warm_up]
        waits += [(run.start - run.arrival, load.weight) for run in runs]
        total_seconds += sum(run.end - run.arrival for run in runs) * load.weight
        unstarted += len(given_up) * load.weight
        peak_workers = max(peak_workers, world.peak_workers)
    waits.sort()
    ranks = list(itertools.accumulate(weight for _, weight in waits))
    jobs = ranks[-1] if waits else 0
    return Outcome(
        jobs=round(jobs),
        unstarted=round(unstarted),
        mean_wait_seconds=sum(wait * weight for wait, weight in waits) / (jobs or 1),
        p95_wait_seconds=waits[bisect.bisect_left(ranks, 0.95 * jobs)][0] if waits else 0.0,
        worst_wait_seconds=waits[-1][0] if waits else 0.0,
        mean_total_seconds=total_seconds / (jobs or 1),
        worker_seconds=worker_seconds,
        peak_workers=peak_workers,
        boots=round(boots),
    )


def _run(world: World, controller: Controller, due: float, end: float) -> float:
    while due < end:
        world.machine.run_until(due)
        due += controller.act(world)
    world.machine.run_until(end)
    return due


def _finish(world: World, controller: Controller, due: float) -> list[Run]:
    """Lets the running jobs end. Returns those that never started."""
    deadline = world.now + OVERTIME_SECONDS
    while world.waiting and world.now < deadline:
        due = _run(world, controller, due, world.now + 1)
    given_up = [Run(job.arrival, world.now, world.now) for job in world.waiting]
    world.waiting.clear()
    while world.active:
        world.machine.run_until(world.now + OVERTIME_SECONDS)
    return given_up
