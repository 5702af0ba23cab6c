"""Named loads. They are seeded, so the simulator and the benchmark get the same jobs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

WINDOW = 240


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
    # For a piece of history: the seconds at its beginning that are played but not measured, how
    # many like it the piece stands for, and the Unix time of its beginning.
    warm_up: float = 0.0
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
}
NAMES = tuple(_RECIPES)


def named(name: str, seed: int = 0) -> Load:
    """Another seed gives other jobs of the same shape."""
    return Load(list(_RECIPES[name](Random(f"{name} {seed}"))), WINDOW)
