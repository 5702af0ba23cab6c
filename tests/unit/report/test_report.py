import json
import os
import re
import time
from dataclasses import replace

import pytest

from n8n_scaler.cli import history as history_command
from n8n_scaler.cli import report as report_command
from n8n_scaler.cli.options import Options
from n8n_scaler.config import paths
from n8n_scaler.config.load import parse
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.formatting import MIB
from n8n_scaler.history import reader
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.period import start_of
from n8n_scaler.history.sample import HOUR, MINUTE, combine
from n8n_scaler.policy.timers import timeout_needed
from n8n_scaler.report import verdicts
from tests.support import histories
from tests.support.histories import STEADY, crash, minute, snapshot, store, weeks


@pytest.fixture
def options(tmp_path, monkeypatch):
    monkeypatch.setenv("N8N_SCALER_STATE_DIR", str(tmp_path))
    (tmp_path / "empty.toml").touch()
    return Options(tmp_path / "empty.toml", None)


def last_hour(*demands):
    start = int(time.time() - HOUR) // MINUTE * MINUTE
    return [minute(start + index * MINUTE, demand) for index, demand in enumerate(demands)]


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
    verdict = verdicts.calendar(weeks(demand, days))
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
    verdict = verdicts.calendar(weeks(demand, days))
    assert (verdict.code, verdict.value, verdict.snippet) == (code, workers, None)


@pytest.mark.parametrize(
    ("demand", "worker_cpu", "host_cpu", "code", "advice"),
    [
        (70, 0.05, 0.2, "network", "Raise concurrency"),
        (70, 0.9, 0.98, "cpu_bound", "bigger server"),
        (8, 0.95, 0.5, "cpu_bound", "More workers will"),
        (70, 0.4, 0.98, "cpu_shared", "second server"),
        (0, 0, 0, "too_little_data", "20 jobs"),
    ],
)
def test_the_bottleneck(demand, worker_cpu, host_cpu, code, advice):
    minutes = [minute(0, demand, worker_cpu=worker_cpu, host_cpu=host_cpu)] * 5
    verdict = verdicts.bottleneck(combine(minutes, 0, 0), 85)
    assert verdict.code == code
    assert advice in verdict.message
    assert parse((verdict.snippet or "").encode(), "").workers.max_concurrency == verdict.value


def test_the_figures(options, tmp_path, capsys):
    store(tmp_path, [minute(0, 90, run=999), *last_hour(0, 0, 10, 60)])
    assert report_command.run(options, True, None, "2h") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["project"], report["jobs"], report["observed_seconds"]) == ("shop", 360, 240)
    assert report["wait"]["median_seconds"] == pytest.approx(2, rel=0.1)
    assert report["execution"]["worst_seconds"] == 10
    assert (report["worker_hours"], report["worker_hours_at_max"]) == (8 / 60, 20 / 60)
    assert report["memory_saved_bytes"] == 3 * 300 * MIB
    assert report["hold_seconds"] == {"steady": 180, "at_max": 60}
    assert report["shutdown"]["value"] == timeout_needed(10)
    report_command.run(options, False, None, "2h")
    text = capsys.readouterr().out
    assert "(60% saved)" in text
    assert max(map(len, text.splitlines())) <= 80


def test_an_empty_period_says_so(options, tmp_path, capsys):
    store(tmp_path, [minute(0, 90)])
    assert report_command.run(options, False, None, "7d") == 0
    assert capsys.readouterr().out.startswith("Too little data")


@pytest.mark.parametrize(("demands", "charts"), [((), 0), ((0,), 3), ((0, 60, 5), 3)])
def test_the_page_loads_nothing_and_keeps_text_as_text(options, tmp_path, demands, charts):
    store(tmp_path, last_hour(*demands), project="<b>shop")
    report_command.run(options, False, tmp_path / "page.html", "7d")
    page = (tmp_path / "page.html").read_text()
    assert page.count("<svg") == charts
    assert "&lt;b&gt;shop" in page
    assert not re.search(r"<b>|<script|\bsrc=|href=|url\(http|@import", page)


def test_a_page_that_cannot_be_written(options, tmp_path):
    store(tmp_path, [])
    with pytest.raises(ScalerError, match="Cannot write"):
        report_command.run(options, False, tmp_path / "missing" / "page.html", "7d")


def test_history_lists_the_latest_with_their_readings(options, tmp_path, capsys):
    blind = replace(snapshot(0), queue=None, host=None)
    events = [
        Event(EventKind.NOTICE, "ancient", at=1000),
        Event(EventKind.DECISION, "a", decision=STEADY, snapshot=snapshot(0, 42, 10, oldest=3)),
        Event(EventKind.DECISION, "b", decision=STEADY, snapshot=blind),
        Event(EventKind.BOOT_FAILED, "log: \x1b]0;title\x07 \udcff[bold]"),
    ]
    store(tmp_path, list(map(Entry.of, events)))
    history_command.run(options, False, "1h", 50)
    text = capsys.readouterr().out
    assert "42 waiting (oldest 3 s), 10 active; 1 ready (1 to 5); CPU 20%; 6.0 GiB free" in text
    assert "queue unknown" in text
    assert "[bold]" in text
    assert not re.search("ancient|\x1b|\x07", text)
    history_command.run(options, True, None, 2)
    first, second = json.loads(capsys.readouterr().out)["events"]
    assert (first["readings"]["waiting"], second["kind"]) == (None, "boot_failed")


def test_problems_are_the_incidents_with_what_they_cost(options, tmp_path, capsys):
    old = replace(crash(1000), executions=None)
    routine = [Entry.of(Event(EventKind.NOTICE, "routine"))] * 60
    store(tmp_path, [old, crash(2000, "Orders", "Mail\x1b[2J", "Orders"), *routine])
    history_command.run(options, False, None, 50, problems=True)
    assert [line for line in capsys.readouterr().out.splitlines() if line[0] == " "] == [
        "    worker-1 ran out of memory. It cost 0 executions.",
        "    The release that recorded this did not note which executions it cost.",
        "    worker-1 ran out of memory. It cost 3 executions.",
        '    "Orders":',
        "      execution 101 https://n8n.example/workflow/0/executions/101",
        "      execution 103 https://n8n.example/workflow/0/executions/103",
        r'    "Mail\x1b[2J":',
        "      execution 102 https://n8n.example/workflow/1/executions/102",
    ]
    history_command.run(options, True, None, 50, problems=True)
    events = json.loads(capsys.readouterr().out)["events"]
    costs = [(len(event["executions"]), event["executions_recorded"]) for event in events]
    assert costs == [(0, False), (3, True)]
    history_command.run(options, False, "1h", 50, problems=True)
    assert capsys.readouterr() == ("", "No incident is recorded for shop in that period.\n")


def test_since_is_a_duration_or_a_date():
    assert start_of(" 1h 30m", 10_000) == 4600
    assert start_of("2026-01-12", time.time()) == histories.MONDAY


@pytest.mark.parametrize("since", ["", "0", "-1d", "yesterday", "9999-01-01", "0001-01-01", "99w9"])
def test_a_bad_since(since):
    with pytest.raises(UsageError, match="--since"):
        start_of(since, time.time())


def test_finding_the_project(options, tmp_path):
    with pytest.raises(ScalerError, match="no history in"):
        reader.find(None)
    store(tmp_path, [], project="blog")
    store(tmp_path, [], project="shop")
    assert reader.find("shop").project == "shop"
    with pytest.raises(UsageError, match="blog, shop"):
        reader.find(None)
    with pytest.raises(ScalerError, match="These have: blog, shop"):
        reader.find("shpo")


def test_a_user_finds_the_services_history_unless_they_have_their_own(tmp_path, monkeypatch):
    monkeypatch.delenv("N8N_SCALER_STATE_DIR", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(paths, "SYSTEM_STATE", tmp_path / "system")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    system = store(tmp_path / "system", [])
    assert reader.find(None).file == system
    own = store(tmp_path / "n8n-scaler", [], project="blog")
    assert (reader.find(None).file, reader.find("shop").file) == (own, system)
