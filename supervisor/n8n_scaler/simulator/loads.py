"""Named loads. They are seeded, so the simulator and the benchmark get the same jobs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

WINDOW = 240
# Of `recurring`, which comes five times and is measured over the last two.
PERIOD = 150


class Job(NamedTuple):
    arrival: float
    # How long it runs with a core to itself, and how much of that is computing.
    seconds: float
    cpu_seconds: float = 0.0


@dataclass(frozen=True)
class Load:
    # In order of arrival.
    jobs: list[Job]
    # The window in which workers are counted.
    seconds: float
    # The seconds at its beginning that are played but not measured.
    warm_up: float = 0.0
    # For a piece of history: how many like it the piece stands for, and its Unix time.
    weight: float = 1.0
    start: float = 0.0


def _at_random(random: Random, rate: float, start: float, seconds: float) -> list[float]:
    """Poisson arrivals, given that their count is the expected one."""
    return sorted(start + random.random() * seconds for _ in range(round(rate * seconds)))


def _lasting(random: Random, arrivals: Iterable[float], low: float, high: float) -> Iterator[Job]:
    return (Job(arrival, random.uniform(low, high)) for arrival in arrivals)


def _rising(random: Random) -> Iterable[Job]:
    return _lasting(random, _at_random(random, 0.4, 0, 30) + _at_random(random, 3.2, 30, 90), 6, 14)


def _agents(random: Random) -> Iterable[Job]:
    return _lasting(random, _at_random(random, 0.7, 0, 110), 30, 55)


def _burst(random: Random) -> Iterable[Job]:
    return _lasting(random, _at_random(random, 100 / 3, 0, 3), 6, 14)


def _waves(random: Random) -> Iterable[Job]:
    arrivals = [at for start in (0, 55, 110) for at in _at_random(random, 2.5, start, 20)]
    return _lasting(random, arrivals, 6, 14)


def _trickle(random: Random) -> Iterable[Job]:
    return _lasting(random, _at_random(random, 0.3, 0, 60), 2, 10)


def _heavy_tail(random: Random) -> Iterable[Job]:
    arrivals = _at_random(random, 2.5, 0, 60)
    return (Job(at, min(55.0, 2 * random.paretovariate(1.1))) for at in arrivals)


def _tiny(random: Random) -> Iterable[Job]:
    return _lasting(random, _at_random(random, 15, 0, 140), 0.02, 0.1)


def _flood(random: Random) -> Iterable[Job]:
    return _lasting(random, _at_random(random, 25, 0, 40), 0.02, 0.1)


def _cpu_bound(random: Random) -> Iterable[Job]:
    jobs = _lasting(random, _at_random(random, 2, 0, 60), 0.8, 1.6)
    return (job._replace(cpu_seconds=job.seconds) for job in jobs)


def _minutely(random: Random) -> Iterable[Job]:
    arrivals = [at for start in range(0, 240, 60) for at in _at_random(random, 15, start, 2)]
    return _lasting(random, arrivals, 6, 14)


def _recurring(random: Random) -> Iterable[Job]:
    starts = (20 + turn * PERIOD + random.uniform(-2, 2) for turn in range(5))
    arrivals = [at for start in starts for at in _at_random(random, 100 / 3, start, 3)]
    return _lasting(random, arrivals, 6, 14)


def _steps(random: Random) -> Iterable[Job]:
    rates = enumerate((0.5, 1, 2, 3, 2, 1))
    arrivals = [at for step, rate in rates for at in _at_random(random, rate, 30 * step, 30)]
    return (Job(at, min(55.0, 3 * random.paretovariate(1.5))) for at in arrivals)


def _clumps(random: Random) -> Iterable[Job]:
    clumps = ((8, 0, 5), (3, 48, 8), (6, 140, 10))
    return _lasting(random, [at for each in clumps for at in _at_random(random, *each)], 4, 12)


_RECIPES: dict[str, Callable[[Random], Iterable[Job]]] = {
    "rising": _rising,
    "agents": _agents,
    "burst": _burst,
    "waves": _waves,
    "trickle": _trickle,
    "heavy-tail": _heavy_tail,
    "tiny": _tiny,
    "flood": _flood,
    "cpu-bound": _cpu_bound,
    "minutely": _minutely,
    "steps": _steps,
    "clumps": _clumps,
    "recurring": _recurring,
}
NAMES = tuple(_RECIPES)


def named(name: str, seed: int = 0) -> Load:
    """Another seed gives other jobs of the same shape."""
    jobs = list(_RECIPES[name](Random(f"{name} {seed}")))
    if name == "recurring":
        # From well before the workers for the fourth are started.
        return Load(jobs, 5 * PERIOD - 30, warm_up=3 * PERIOD - 30)
    return Load(jobs, WINDOW)
