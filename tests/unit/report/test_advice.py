"""The report's verdicts, each against the stack and config that it is given to."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from n8n_scaler.config.load import parse
from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.history.sample import HOUR, MINUTE, combine
from n8n_scaler.report import capacity
from n8n_scaler.report.calendar import calendar
from n8n_scaler.report.shutdown import shutdown
from tests.support import histories
from tests.support.histories import minute, weeks


def config(text):
    return parse(text.encode(), "the test")


def late_shift(wall, random):
    return 25 * (wall.tm_hour >= 23 or wall.tm_hour < 1)


def batches_by_day(wall, random):
    return 35 * (wall.tm_hour in (9, 12, 15) and 30 <= wall.tm_min < 40)


@pytest.mark.parametrize(
    ("demand", "days", "expected"),
    [
        (histories.hourly_batches, 7, ("0 * * * *", 6 * MINUTE, 4)),
        (histories.office_hours, 7, ("0 9 * * mon-fri", 8 * HOUR, 3)),
        (late_shift, 3, ("0 23 * * *", 2 * HOUR, 3)),
        (batches_by_day, 3, ("30 9,12,15 * * *", 10 * MINUTE, 4)),
    ],
)
def test_regular_load_gets_a_schedule_that_loads(demand, days, expected):
    verdict = calendar(weeks(demand, days), Settings())
    (window,) = parse(verdict.snippet.encode(), "the report").schedule
    assert (window.cron, window.duration, window.min) == expected


@pytest.mark.parametrize(
    ("demand", "days", "code", "workers"),
    [
        (histories.random_spikes, 7, "unpredictable", 5),
        (lambda wall, random: 0, 7, "no_load", 1),
        (histories.background, 3, "fixed", 1),
        (lambda wall, random: random.randint(19, 30), 3, "fixed", 3),
        (lambda wall, random: 80, 3, "at_max", 5),
        (histories.hourly_batches, 1, "too_little_data", None),
    ],
)
def test_other_load_gets_no_schedule(demand, days, code, workers):
    verdict = calendar(weeks(demand, days), Settings())
    assert (verdict.code, verdict.value, verdict.snippet) == (code, workers, None)


def test_a_schedule_is_not_offered_twice_nor_above_the_maximum():
    minutes = weeks(histories.hourly_batches, 3)
    assert calendar(minutes, config(calendar(minutes, Settings()).snippet)).snippet is None
    assert config(calendar(minutes, config("workers.max = 3")).snippet).schedule[0].min == 3


@pytest.mark.parametrize(
    ("demand", "worker_cpu", "host_cpu", "code", "advice"),
    [
        (70, 0.05, 0.2, "network", "all 50 slots in use. Raising the workers' `--concurrency`"),
        (70, 0.3, 0.7, "network", "leave concurrency as it is"),
        (70, 0.9, 0.98, "cpu_bound", "more cores"),
        (8, 0.95, 0.5, "cpu_bound", "More workers will"),
        (70, 0.4, 0.98, "cpu_shared", "second server"),
        (0, 0, 0, "too_little_data", "20 jobs"),
    ],
)
def test_the_bottleneck(demand, worker_cpu, host_cpu, code, advice):
    minutes = [minute(0, demand, worker_cpu=worker_cpu, host_cpu=host_cpu)] * 5
    verdict = capacity.bottleneck(minutes, Settings())
    assert (verdict.code, verdict.snippet) == (code, None)
    assert advice in verdict.message


@pytest.mark.parametrize(
    ("demand", "settings", "wider"),
    [
        (50, "", 40),
        (50, "workers.max = 3", 20),
        (50, "workers.max = 2", None),
        (50, "workers.min = 3", 20),
        (50, "workers.max_concurrency = 40", None),
        (25, "", 20),
        (8, "", None),
    ],
)
def test_max_concurrency_is_offered_only_as_far_as_it_can_take_effect(demand, settings, wider):
    verdict = capacity.bottleneck([minute(0, demand)] * 5, config(settings))
    assert verdict.value == config(verdict.snippet or "").workers.max_concurrency == wider


def day_with(minutes, demand=200, host_cpu=0.2, **changes):
    busy = replace(minute(0, demand, host_cpu=host_cpu), **changes)
    return [minute(0, 2)] * 1440 + [busy] * minutes


@pytest.mark.parametrize(
    ("samples", "code", "answer"),
    [
        ([minute(0, 1)], "too_little_data", "Too early"),
        (day_with(0), "enough", "No."),
        (day_with(60, holds={"cpu_pegged": 60}), "more_cores", "Yes"),
        (day_with(60, host_cpu=0.98), "more_cores", "Yes"),
        (day_with(2, host_cpu=0.98), "rarely_full", "Not yet"),
        (day_with(60, demand=51, host_cpu=0.98), "enough", "No."),
        (day_with(60, holds={"memory_low": 60}), "more_memory", "Yes"),
        (day_with(60, memory_spare_bytes=6 * GIB), "more_memory", "Yes"),
        (day_with(1, demand=5, peak_host_memory_bytes=8 * GIB), "more_memory", "Yes"),
        (day_with(60, host_cpu=0.98, holds={"memory_low": 60}), "more_of_both", "Yes"),
        (day_with(60, holds={"database_full": 60}), "database_full", "No."),
        (day_with(60), "at_max", "No."),
    ],
)
def test_whether_to_buy_a_bigger_server(samples, code, answer):
    verdict = capacity.server(samples, Settings())
    assert (verdict.code, verdict.message[: len(answer)]) == (code, answer)


def test_what_has_been_mended_since_is_not_advised_again():
    assert capacity.server(day_with(60), config("workers.max = 9")).code == "enough"
    upgraded = day_with(60, host_cpu=0.98) + [replace(minute(0, 5), cores=8)] * 9
    assert capacity.server(capacity.on_present_server(upgraded), Settings()).code == "enough"


def worker(timeout, grace, service="worker", **env):
    container = SimpleNamespace(service=service, stop_grace_period=grace)
    return SimpleNamespace(shutdown_timeout=timeout, container=container, env=env)


@pytest.mark.parametrize(
    ("workers", "code", "timers"),
    [
        ([worker(600, 630)], "enough", None),
        ([worker(600, -1)], "enough", None),
        ([], "timeout", None),
        ([worker(30, None)], "timeout", (310, 300)),
        ([worker(30, 630)], "timeout", (630, 300)),
        ([worker(600, None)], "timeout", (610, 600)),
        ([worker(900, 930, "fine"), worker(60, 70)], "timeout", (220, 210)),
    ],
)
def test_no_shutdown_timer_is_ever_shortened(workers, code, timers):
    verdict = shutdown(combine([minute(0, 5, run=100)], 0, 0), workers)
    lines = "stop_grace_period: {}s\nenvironment:\n  N8N_GRACEFUL_SHUTDOWN_TIMEOUT: {}"
    assert (verdict.code, verdict.snippet) == (code, timers and lines.format(*timers))
    assert "fine" not in verdict.message


def test_the_variable_that_would_override_the_advice_is_named():
    verdict = shutdown(minute(0, 5, run=100), [worker(60, 70, QUEUE_WORKER_TIMEOUT="60")])
    assert "remove QUEUE_WORKER_TIMEOUT" in verdict.snippet
