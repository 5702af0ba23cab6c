"""The learner, told of bursts at given Unix times."""

from datetime import datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest

from n8n_scaler.history.sample import DAY, HOUR
from n8n_scaler.policy.forecast.forecaster import MOST_UNEXPLAINED, Forecaster

BERLIN = "Europe/Berlin"


class Days:
    """Demand is zero, but for bursts that last ten seconds."""

    def __init__(self, *zones):
        self.forecaster, self.outcomes, self.now = Forecaster(zones), [], 0.0
        self.until(0.0)

    def until(self, now, demand=0):
        self.now = now
        self.outcomes += self.forecaster.observe(now, demand, 10)
        return self.forecaster.expected(now)

    def bursts(self, *times, jobs=100):
        """Returns whether each was being awaited, at its full size."""
        foreseen = []
        for at in times:
            loads = self.until(at - 0.1)
            foreseen.append(any(each.in_seconds <= 0.1 and each.jobs >= jobs for each in loads))
            self.until(at, jobs)
            self.until(at + 10)
        return foreseen

    @property
    def next(self):
        return self.until(self.now)[0]


def berlin(day, hour=9):
    """From Monday, 15 March 2027. The clocks go forward on day 13, and back on day 230."""
    return (datetime(2027, 3, 15, hour, tzinfo=ZoneInfo(BERLIN)) + timedelta(day)).timestamp()


@pytest.mark.parametrize("period", [30, 120, 137.5, 420, HOUR, DAY, 7 * DAY])
def test_three_occurrences_tell_the_fourth_to_the_second(period):
    days = Days()
    days.bursts(1000, 1000 + period)
    assert not days.until(days.now)
    days.bursts(1000 + 2 * period)
    assert (days.next.at, days.next.jobs) == (pytest.approx(1000 + 3 * period, abs=1), 100)
    assert days.bursts(1000 + 3 * period) == [True]
    assert [outcome.hit for outcome in days.outcomes] == [True]


def test_a_minutely_burst_gets_one_try_after_its_second_time():
    days = Days()
    days.bursts(1000, 1060)
    assert days.next.at == 1120
    assert not days.until(1160)


@pytest.mark.parametrize(("period", "jitter"), [(150, 3), (300, 8), (HOUR, 25)])
def test_jitter_is_allowed_for(period, jitter):
    foreseen = []
    for seed in range(10):
        random = Random(seed)
        times = (1000 + n * period + random.uniform(-jitter, jitter) for n in range(13))
        foreseen += Days().bursts(*times)[3:]
    assert sum(foreseen) >= 90


def test_a_pattern_outlives_one_miss_and_not_two():
    days = Days()
    assert days.bursts(300, 600, 900, 1500)[-1]
    assert not days.until(1900)
    told = [(each.hit, each.given_up) for each in days.outcomes]
    assert told == [(False, False), (True, False), (False, True)]


def test_three_hits_make_up_for_a_miss():
    days = Days()
    days.bursts(300, 600, 900, 1500, 1800, 2100)
    assert days.until(2500)[0].at == 2700
    assert not days.until(2800)


def test_two_patterns_are_told_apart_and_add_up_where_they_meet():
    days, sizes = Days(), {}
    for period, jobs in ((300, 30), (420, 50)):
        for at in range(period, 6000, period):
            sizes[at] = sizes.get(at, 0) + jobs
    foreseen = {at: days.bursts(at, jobs=sizes[at])[0] for at in sorted(sizes)}
    assert all(hit for at, hit in foreseen.items() if at > 1300)
    assert sorted(pattern.period for pattern in days.forecaster.patterns) == [300, 420]


def test_a_large_hourly_burst_is_found_inside_a_small_frequent_one():
    days = Days()
    for at in range(300, 4 * HOUR, 300):
        days.bursts(at, jobs=20 if at % HOUR else 200)
    assert days.next.jobs >= 200
    days.bursts(4 * HOUR, jobs=200)
    assert days.next.jobs <= 30


def test_a_weekly_burst_is_found_among_many_small_ones():
    days, random = Days(), Random(1)
    weekly = [1000 + week * 7 * DAY for week in range(4)]
    noise = [random.uniform(2000, 21 * DAY) for _ in range(3 * MOST_UNEXPLAINED)]
    seen = {
        at: days.bursts(at, jobs=99 if at in weekly else 15) for at in sorted({*weekly, *noise})
    }
    assert seen[weekly[-1]] == [True]


@pytest.mark.parametrize("gap", [60, 200, 900])
def test_random_bursts_are_rarely_expected(gap):
    days, random, at = Days(), Random(gap), 0
    for _ in range(500):
        at += 25 + random.expovariate(1 / gap)
        days.bursts(at, jobs=random.randint(30, 60))
    assert sum(not outcome.hit for outcome in days.outcomes) <= 35


def test_a_burst_is_measured_on_top_of_a_steady_load():
    days = Days()
    for second in range(1, 1100):
        days.until(second, 20 + second % 7 + 60 * (second > 100 and second % 300 < 10))
    (load,) = days.until(1100, 20)
    assert (load.at, load.jobs) == (1200, pytest.approx(85, abs=3))


@pytest.mark.parametrize("first", [8, 11, 12, 226])
@pytest.mark.parametrize("by_the_wall", [True, False])
def test_a_daily_burst_may_or_may_not_follow_daylight_saving(first, by_the_wall):
    days = Days(BERLIN)
    times = [berlin(first + n) if by_the_wall else berlin(first) + n * DAY for n in range(8)]
    assert all(days.bursts(*times)[3:])
    assert all(outcome.hit for outcome in days.outcomes)
    assert len(days.until(days.now)) == 1


@pytest.mark.parametrize("now", [90_010, 310])
def test_a_jump_of_the_clock_is_no_miss(now):
    days = Days()
    days.bursts(3000, 3300, 3600)
    days.forecaster.resume(now)
    assert days.until(now)[0].at == now + 290
    assert days.bursts(now + 290, now + 590) == [True, True]
    assert all(outcome.hit for outcome in days.outcomes)


def test_a_trigger_needs_two_occurrences_skips_the_weekend_and_ends_with_its_workflow():
    firings = [berlin(day) for day in range(21) if day % 7 < 5]
    days = Days()
    days.forecaster.follow({"weekdays": tuple(firings)}, 0)
    assert all(days.bursts(*(at + 47 for at in firings[:12]))[2:])
    assert (days.next.at, days.next.recurs) == (firings[12] + 47, "with a Schedule Trigger")
    assert all(outcome.hit for outcome in days.outcomes)
    days.forecaster.follow({}, days.now)
    assert not days.until(days.now)


def test_a_daily_pattern_goes_over_to_the_trigger_that_explains_it():
    firings = [berlin(day) for day in range(12) if day % 7 < 5]
    days = Days()
    days.bursts(*firings[:4])
    days.forecaster.follow({"weekdays": tuple(firings)}, days.now)
    days.bursts(firings[4])
    assert days.next.at == firings[5]


def test_jobs_that_pile_up_behind_a_fence_are_no_burst():
    forecaster = Forecaster()
    for start in (300, 600, 900):
        for second, demand in enumerate((1, 20, 25, 1, 1)):
            forecaster.observe(start + second, demand, 10, fenced=second == 1)
    forecaster.observe(950, 1, 10)
    assert not forecaster.expected(950)
