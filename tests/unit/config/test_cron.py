import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_scaler.config import cron
from n8n_scaler.config.cron import Cron


def firings(text, start, number, zone="UTC"):
    rule, moment, found = Cron(text, zone), datetime.fromisoformat(start).timestamp(), []
    for _ in range(number):
        moment = rule.next_after(moment)
        found.append(f"{datetime.fromtimestamp(moment, UTC):%m-%d %H:%M}")
    return found


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("0 0 * * 0", [7, 14]),
        ("0 0 * * 7", [7, 14]),
        ("@WEEKLY", [7, 14]),
        ("0 0 * * 1-5", [2, 3, 4, 5, 8]),
        ("0 0 * JUN Sat-Sunday", [6, 7, 13]),
        ("0 0 * * 5-7", [5, 6, 7, 12]),
        ("0 0 * * */2", [2, 4, 6, 7, 9]),
        ("0 0 10/7 * *", [10, 17, 24]),
        ("0 0 10 * fri", [5, 10, 12]),
        ("0 0 31 6 fri", [5, 12]),
        ("0 0 */2 * fri", [5, 19]),
        ("0 0 9 feb-dec/2 *", [9]),
        ("*/60 */24 2-4/7,9 * *", [2, 9]),
    ],
)
def test_days_mean_what_they_mean_in_cron(text, days):
    monday = "2026-06-01T00:00Z"
    assert firings(text, monday, len(days)) == [f"06-{day:02} 00:00" for day in days]


@pytest.mark.parametrize(
    ("text", "start", "expected_utc"),
    [
        ("30 2 * * *", "2026-03-28T00:00Z", ["03-28 01:30", "03-29 01:00", "03-30 00:30"]),
        ("30 2 * * *", "2026-10-24T00:00Z", ["10-24 00:30", "10-25 00:30", "10-26 01:30"]),
        ("30 2 * * *", "2026-10-25T01:10Z", ["10-26 01:30"]),
        ("30 * * * *", "2026-03-29T00:00Z", ["03-29 00:30", "03-29 01:30", "03-29 02:30"]),
        ("0,30 * * * *", "2026-10-25T00:10Z", ["10-25 00:30", "10-25 01:00", "10-25 01:30"]),
    ],
)
def test_skipped_and_repeated_hours(text, start, expected_utc):
    assert firings(text, start, len(expected_utc), "Europe/Berlin") == expected_utc


def test_a_step_after_month_names_is_kept():
    assert firings("0 0 1 jan-dec/3 *", "2026-01-02T00:00Z", 2) == ["04-01 00:00", "07-01 00:00"]


def test_the_default_zone_is_the_hosts(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Kolkata")
        time.tzset()
        found = firings("0 8 * * *", "2026-06-01T00:00Z", 1, zone=None)
    time.tzset()
    assert found == ["06-01 02:30"]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    text=st.sampled_from(["*/20 * * * *", "30 2 * * *", "15 1-3 * * sun", "0 0 29 2 *"]),
    change=st.sampled_from(["2026-03-29T01:00Z", "2026-10-25T01:00Z"]),
    seconds=st.floats(-7200, 7200),
)
def test_last_and_next_are_neighbours(text, change, seconds):
    rule = Cron(text, "Europe/Berlin")
    now = (datetime.fromisoformat(change) + timedelta(seconds=seconds)).timestamp()
    last, following = rule.last_until(now), rule.next_after(now)
    assert last <= now < following
    assert (rule.next_after(last - 1), rule.next_after(last)) == (last, following)


def test_a_clock_still_at_1970_has_no_last_firing():
    assert Cron("0 3 * * *", "UTC").last_until(30) is None


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        ("0 0 30 2 *", "never fires"),
        ("0 0 8 * * *", "leave out the seconds"),
        ("daily", "0 8 "),
        ("@reboot", "@daily"),
        ("60 * * * *", "0 to 59"),
        ("0 22-6 * * *", "from low to high"),
        ("*/0 * * * *", "1 to 60"),
        ("0 0 * * mo", "sun to sat"),
        ("0 0 1, * *", "1 to 31"),
        ("0 0 last * *", "1 to 31"),
        ("0 0 0 * *", "1 to 31"),
        ("0 0 * * 8", "0 to 7"),
        ("0," * 400, "limit"),
        (5, "in quotes"),
    ],
)
def test_a_bad_expression_is_refused_with_the_fix(value, fix):
    with pytest.raises(ValueError, match=fix):
        cron.expression(value)


def test_time_zones():
    assert cron.time_zone(" america/new york") == "America/New_York"
    with pytest.raises(ValueError, match='did you mean "Europe/Berlin"'):
        cron.time_zone("Berlin")
    with pytest.raises(ValueError, match="is not a time zone"):
        cron.time_zone("+02:00")
