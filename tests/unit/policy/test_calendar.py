from datetime import datetime

import pytest

from n8n_scaler.config.cron import Cron
from n8n_scaler.config.schema import Recycle, Settings, Window, Workers
from n8n_scaler.domain.snapshot import Overrides
from n8n_scaler.policy.calendar import Calendar

HOUR = 3600
OFFICE = Window("0 8 * * 1-5", 10 * HOUR, "Europe/Berlin", min=3, max=6, name="office")
RECYCLE = Recycle(cron="0 3 * * *", timezone="Europe/Berlin")


def monday(clock):
    return datetime.fromisoformat(f"2026-06-01T{clock}+02:00").timestamp()


def test_the_minimum_comes_early_and_the_maximum_on_time():
    calendar = Calendar(Settings(schedule=(OFFICE,)))
    early = Overrides(min=3, source="the schedule 'office'")
    during = Overrides(min=3, max=6, source="the schedule 'office'")
    clocks = ("07:59:29", "07:59:30", "08:00", "17:59:59", "18:00")
    seen = [calendar.overrides(monday(clock), 30) for clock in clocks]
    assert seen == [Overrides(), early, during, during, Overrides()]


def test_a_lower_minimum_does_not_come_early():
    calendar = Calendar(Settings(workers=Workers(min=5), schedule=(OFFICE,)))
    assert calendar.overrides(monday("07:59:59"), 30).min is None


def test_a_start_mid_window_and_a_clock_that_jumps_either_way():
    calendar = Calendar(Settings(schedule=(OFFICE,), recycle=RECYCLE))
    for hours_from_noon, minimum in [(0, 3), (-24, None), (48, 3), (-5, None), (-72, 3), (7, None)]:
        overrides = calendar.overrides(monday("12:00") + hours_from_noon * HOUR, 0)
        assert overrides.min == minimum
        assert overrides.recycle_age_seconds == (9 + hours_from_noon) % 24 * HOUR


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"min": 4}, (4, 6, "the schedule 'noon' and the schedule 'office'")),
        ({"min": 1, "max": 2}, (3, 6, "the schedule 'office'")),
        ({"min": 8}, (8, 8, "the schedule 'noon'")),
    ],
)
def test_the_highest_of_overlapping_windows_wins(bounds, expected):
    noon = Window("0 12 * * *", HOUR, "Europe/Berlin", name="noon", **bounds)
    overrides = Calendar(Settings(schedule=(OFFICE, noon))).overrides(monday("12:30"), 0)
    assert (overrides.min, overrides.max, overrides.source) == expected


def test_a_window_in_a_skipped_hour_opens_at_the_change():
    calendar = Calendar(Settings(schedule=(Window("30 2 * * *", HOUR, "Europe/Berlin", min=2),)))
    change = datetime.fromisoformat("2026-03-29T01:00Z").timestamp()
    seen = [calendar.overrides(change + seconds, 0).min for seconds in (-1, 0, HOUR - 1, HOUR)]
    assert seen == [None, 2, 2, None]


def test_ticks_between_firings_work_nothing_out(monkeypatch):
    calendar = Calendar(Settings(schedule=(OFFICE,), recycle=RECYCLE))
    calendar.overrides(monday("07:00"), 5)
    monkeypatch.delattr(Cron, "next_after")
    assert calendar.overrides(monday("09:00"), 9).min == 3
