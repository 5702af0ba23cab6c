"""Follows demand, keeps the patterns that come true, and says what is expected."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

from n8n_scaler.domain.forecast import ExpectedLoad
from n8n_scaler.policy.forecast import search
from n8n_scaler.policy.forecast.bursts import APART, LONGEST_RISE, STEEP, Burst, BurstDetector
from n8n_scaler.policy.forecast.patterns import REMEMBERED, Pattern, Timetable, Zone

# A second miss ends a pattern, unless this many hits have come between. Chance has hits too.
HITS_TO_RECOVER = 3
MOST_PATTERNS, MOST_UNEXPLAINED, MOST_EXPECTED = 64, 200, 4
LONGEST_LEAD = 120.0
# Seconds in which workers clear what has piled up behind a fence.
CATCHING_UP = 2.0
# A burst this many times its usual size has another in it.
OVERSIZED = 1.5
# The most that a new pattern may be owed to chance. A false one idles a few workers for some
# minutes, so for hours after a miss the next must be all but certain.
CHANCE, WARY_CHANCE, WARY_FOR = 0.03, 0.0005, 3 * 3600.0


@dataclass(frozen=True, slots=True)
class Outcome:
    """Of one forecast."""

    jobs: int
    recurs: str
    hit: bool
    given_up: bool = False


class Forecaster:
    def __init__(self, zones: tuple[Zone, ...] = ()) -> None:
        """Load may follow the daylight saving time of any of the `zones`."""
        self.patterns: list[Pattern] = []
        self._latest: deque[Burst] = deque(maxlen=REMEMBERED)
        self._zones = zones
        self._wary_until = self._fenced_at = -math.inf
        self._timetables: Mapping[str, Timetable] = {}
        self._detector = BurstDetector()
        self._unexplained: list[Burst] = []
        # Each time at which a pattern is due, in order.
        self._agenda: list[tuple[float, Pattern]] = []

    @property
    def last_burst(self) -> float:
        return self._latest[-1].start if self._latest else -math.inf

    @property
    def next_news(self) -> float:
        """Until then, nothing changes unless demand does."""
        return min(self._detector.rising_since, self._agenda[0][0] if self._agenda else math.inf)

    def observe(
        self, now: float, demand: int, concurrency: int, fenced: bool = False
    ) -> list[Outcome]:
        # Or the drain that follows a miss would supply the burst that keeps the pattern alive.
        self._fenced_at = now if fenced else self._fenced_at
        if 0 <= now - self._fenced_at < CATCHING_UP:
            return []
        burst = self._detector.add(now, demand, concurrency)
        outcomes = self.learn(burst) if burst else []
        # A burst is dated back to where its rise began.
        return outcomes + self.count_misses(min(now - STEEP, self._detector.rising_since))

    def resume(self, now: float) -> None:
        """After a time without readings, or a jump of the clock. What was due is no miss."""
        self._detector = BurstDetector()
        self._unexplained = [burst for burst in self._unexplained if burst.start < now]
        for pattern in self.patterns:
            self._plan(pattern, now)

    def succeeding(self, live: Forecaster) -> Forecaster:
        """This one has learnt from the past, while that one went on watching the queue."""
        self._detector = live._detector
        for burst in live._latest:
            if burst.start >= self.last_burst + APART:
                self.learn(burst)
        return self

    def follow(self, timetables: Mapping[str, Timetable], now: float) -> None:
        """A pattern ends with its trigger."""
        self._timetables = timetables
        self.patterns = [p for p in self.patterns if not p.trigger or p.trigger in timetables]
        for pattern in self.patterns:
            if pattern.trigger:
                self._plan(pattern, pattern.due[0] - pattern.reach if pattern.due else now)
        self._sort_agenda()

    def expected(self, now: float) -> tuple[ExpectedLoad, ...]:
        """The next, and those so soon after it that their workers may have to start first."""
        began = min(now, self._detector.rising_since)
        ahead = [(due, each) for due, each in self._agenda if began <= due + each.patience]
        near = [(due, each) for due, each in ahead if due <= ahead[0][0] + LONGEST_LEAD]
        loads = []
        for due, pattern in near[:MOST_EXPECTED]:
            together = sum(each.jobs for at, each in near if abs(due - at) <= LONGEST_RISE)
            jobs = self._detector.background + together
            loads.append(ExpectedLoad(due, due - pattern.margin - now, jobs, pattern.recurs))
        return tuple(loads)

    def learn(self, burst: Burst) -> list[Outcome]:
        """Bursts come in order."""
        outcomes = self.count_misses(burst.start)
        self._latest.append(burst)
        # One that was due a little after the burst began may be hidden in it: no hit, but no miss.
        claims = {
            pattern: due
            for due, pattern in self._agenda
            if -pattern.reach <= due - burst.start <= max(pattern.reach, APART)
        }
        usual = sum(pattern.jobs for pattern in claims)
        for pattern, due in claims.items():
            if abs(due - burst.start) <= pattern.reach:
                outcomes.append(Outcome(pattern.jobs, pattern.recurs, hit=True))
                pattern.hits_owed = max(0, pattern.hits_owed - 1)
                # A shared burst begins with the earliest, and tells nothing of the others' time.
                if due <= min(claims.values()) + search.PRECISION:
                    share = min(OVERSIZED, burst.jobs / usual) * pattern.jobs
                    pattern.record(replace(burst, jobs=math.ceil(share)), due)
                    self._look_for_trigger(pattern)
            self._plan(pattern, due + pattern.half_round)
        if burst.jobs > OVERSIZED * usual:
            self._explain(replace(burst, jobs=burst.jobs - usual))
        return outcomes

    def count_misses(self, until: float) -> list[Outcome]:
        """Every burst that began before that time has been learnt."""
        outcomes = []
        while self._agenda and self._agenda[0][0] < until and (late := self._overdue(until)):
            given_up, late.hits_owed = late.hits_owed > 0, HITS_TO_RECOVER
            self._wary_until = late.due[0] + WARY_FOR
            outcomes.append(Outcome(late.jobs, late.recurs, hit=False, given_up=given_up))
            if given_up:
                self._give_up(late)
            else:
                self._plan(late, late.due[0] + late.half_round)
        return outcomes

    def _overdue(self, until: float) -> Pattern | None:
        return next((p for _, p in self._agenda if max(p.due) + p.reach < until), None)

    def _explain(self, burst: Burst) -> None:
        bursts = self._unexplained
        bursts.append(burst)
        found = search.by_trigger(bursts, self._timetables)
        chance = WARY_CHANCE if burst.start < self._wary_until else CHANCE
        found = found or search.by_interval(bursts, self._zones, chance)
        if found and len(self.patterns) < MOST_PATTERNS:
            found.first = [each for each in bursts if each in found.seen]
            self._unexplained = [each for each in bursts if each not in found.first]
            self.patterns.append(found)
            self._plan(found, burst.start + found.half_round)
        while len(self._unexplained) > MOST_UNEXPLAINED:
            # A large weekly burst must outlast many small ones.
            older = self._unexplained[: MOST_UNEXPLAINED // 2]
            self._unexplained.remove(min(older, key=lambda each: each.jobs))

    def _look_for_trigger(self, pattern: Pattern) -> None:
        """A trigger also knows the days on which it does not fire."""
        if not pattern.trigger and (found := search.by_trigger(pattern.seen, self._timetables)):
            pattern.trigger, pattern.lags = found.trigger, found.lags

    def _give_up(self, pattern: Pattern) -> None:
        self.patterns.remove(pattern)
        self._sort_agenda()
        if pattern.period > WARY_FOR:
            # A working day's bursts may yet prove to be weekly.
            self._unexplained = sorted({*self._unexplained, *pattern.first, *pattern.seen})

    def _plan(self, pattern: Pattern, after: float) -> None:
        if pattern.trigger:
            pattern.plan_by_timetable(after, self._timetables[pattern.trigger])
        else:
            pattern.plan_by_interval(after, self._zones)
        self._sort_agenda()

    def _sort_agenda(self) -> None:
        entries = ((due, pattern) for pattern in self.patterns for due in pattern.due)
        self._agenda = sorted(entries, key=lambda entry: entry[0])
