import json
import os
import re
import time
from dataclasses import replace
from datetime import datetime
from xml.etree.ElementTree import XML

import pytest

from n8n_scaler.cli import history as history_command
from n8n_scaler.cli import report as report_command
from n8n_scaler.cli import simulate as simulate_command
from n8n_scaler.config import paths
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.history import reader
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.period import start_of
from n8n_scaler.history.sample import HOUR, MINUTE
from n8n_scaler.history.usage import Usage
from n8n_scaler.policy.timers import timeout_needed
from tests.support import histories
from tests.support.histories import STEADY, crash, minute, options_without_docker, snapshot, store


@pytest.fixture
def options(tmp_path, monkeypatch):
    return options_without_docker(tmp_path, monkeypatch)


def last_hour(*demands):
    start = int(time.time() - HOUR) // MINUTE * MINUTE
    return [minute(start + index * MINUTE, demand) for index, demand in enumerate(demands)]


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


def report_of(options, capsys, as_json=False):
    assert report_command.run(options, as_json, None, "2h") == 0
    text = capsys.readouterr().out
    return json.loads(text) if as_json else text


def monday_morning(folder, name="Orders", **link):
    minutes = last_hour(*[1] * 40, 70, 3)
    at = minutes[0].start
    minutes[40] = replace(minutes[40], peak_worker_memory_bytes=2 * GIB, running_at_peak={"a": 4})
    usage = [Usage(f"w{n}", at, MINUTE, None, 5, 5, 1, 100 + n) for n in range(20)]
    usage += [
        Usage("a", at, MINUTE, name, 10, 30, 8, 900),
        Usage("many", at, MINUTE, "Ping", 400, 4, 0.1, 2),
        Usage("late", at, MINUTE, "Mail", 1, 77, 77, 1),
    ]
    kinds = [EventKind.FORECAST_HIT] * 3 + [EventKind.FORECAST_MISSED, EventKind.NOTICE]
    events = [Entry.of(Event(kind, "routine")) for kind in kinds]
    store(folder, [*minutes, *usage, crash(1000, "Old"), crash(at + 99, name, **link), *events])


def test_incidents_then_workflows_then_the_server_in_words(options, tmp_path, capsys):
    monday_morning(tmp_path)
    text = report_of(options, capsys)
    in_order = [
        "1 incident, which cost 1 execution.",
        "execution 101 https://n8n.example/workflow/0/executions/101",
        '15 min    29%    10        3 s         8 s  "Orders"',
        "workflow w19",
        '"Ping"',
        '"Mail"',
        'Most jobs: "Ping"',
        'Longest wait: "Mail"',
        '2.0 GiB  4 of "Orders"',
        "bigger server?\n  No.",
        "4 loads expected: 3 came, 1 did not",
        "the maximum was reached",
    ]
    assert re.search(".*".join(map(re.escape, in_order)), text, re.DOTALL), text
    assert not re.search("at_max|routine|Old|w5|300 MiB", text)


def test_the_public_keys(options, tmp_path, capsys):
    monday_morning(tmp_path)
    report = report_of(options, capsys, as_json=True)
    (incident,), (peak,) = report["incidents"], report["memory_peaks"]
    (lost,) = incident["executions"]
    assert datetime.fromisoformat(incident["at"]).tzinfo
    assert (incident["kind"], incident["message"][:8]) == ("worker_crashed", "worker-1")
    assert (lost["id"], lost["workflow_id"], lost["workflow_name"]) == (101, "id-0", "Orders")
    assert len(report["workflows"]) == 23
    assert report["workflows"][0] == {
        "id": "a",
        "name": "Orders",
        "jobs": 10,
        "slot_seconds": 900,
        "mean_wait_seconds": 3,
        "worst_wait_seconds": 8,
    }
    assert peak["workflows"] == [{"id": "a", "name": "Orders", "running": 4}]
    assert report["forecast"] == {"hits": 3, "misses": 1}


def test_fair_order_is_advised_only_while_it_is_off(options, tmp_path, capsys):
    advice = [Event(EventKind.FAIR_ORDER_ADVICE, f'"{n}" waited.') for n in ("Old", "<i>Ping")]
    store(tmp_path, [*last_hour(5), *map(Entry.of, advice)])
    assert re.search('would have helped\n.*: "<i>Ping" waited', report_of(options, capsys))
    report_command.run(options, True, tmp_path / "page.html", "2h")
    assert json.loads(capsys.readouterr().out)["fair_order_advice"]["message"] == advice[1].message
    assert "&lt;i&gt;Ping" in (tmp_path / "page.html").read_text()
    options.config.write_text("queue.fair = true")
    assert "waited." not in report_of(options, capsys)


def test_an_incident_shows_before_the_first_minute_is_written(options, tmp_path, capsys):
    store(tmp_path, [crash(time.time() - 5, "Orders")])
    assert "execution 101" in report_of(options, capsys)


def test_a_format_1_history_is_reported(options, tmp_path, capsys):
    histories.format_1(tmp_path)
    report_command.run(options, True, tmp_path / "page.html", "2026-01-01")
    report = json.loads(capsys.readouterr().out)
    assert (report["jobs"], report["workflows"], report["memory_peaks"]) == (324, [], [])
    assert "<h3>CPU" not in (tmp_path / "page.html").read_text()


def test_a_hostile_name_or_link_stays_text(options, tmp_path, capsys):
    monday_morning(tmp_path, "<img src=x>`a`\x1b[2J\nIncidents\u202e", url="javascript:alert(1)")
    text = report_of(options, capsys)
    assert (text.count("\nIncidents"), re.search("[\x1b\u202e]", text)) == (1, None)
    report_command.run(options, False, tmp_path / "page.html", "2h")
    page = (tmp_path / "page.html").read_text()
    assert page.count("&lt;img src=x&gt;`a`") == 3
    assert not re.search("<img|javascript:alert|\u202e", page)


def test_the_page_links_executions_marks_incidents_and_counts_whole_workers(options, tmp_path):
    monday_morning(tmp_path)
    report_command.run(options, False, tmp_path / "page.html", "2h")
    page = (tmp_path / "page.html").read_text()
    assert '<a href="https://n8n.example/workflow/0/executions/101"' in page
    charts = {
        svg.findtext("{*}title"): svg for svg in map(XML, re.findall("<svg.*?</svg>", page, re.S))
    }
    axis = charts["Workers"].findall(".//{*}g[@class='axis y always_show']//{*}text")
    assert [text.text.strip() for text in axis] == ["0", "2", "4", "6"]
    for title in ("CPU", "Memory in use, of 8.0 GiB"):
        assert len(charts[title].findall(".//{*}g[@class='series serie-0 color-0']/{*}path")) == 1


def test_with_no_history_and_no_docker_both_are_named(options):
    with pytest.raises(ScalerError, match=r"no history in .*execution table .*Docker does not"):
        report_command.run(options, False, None, "7d")


def test_simulate_boots_as_slowly_as_was_ever_recorded(options, tmp_path, capsys):
    def simulated():
        simulate_command.run(options, None, "2h", [], None, True)
        document = json.loads(capsys.readouterr().out)
        return document["boot_seconds"], document["results"][0]["worst_wait_seconds"]

    store(tmp_path, last_hour(0, 20, 0))
    _, usual_wait = simulated()
    store(
        tmp_path,
        [replace(minute(n * MINUTE, 0), boot_seconds=s) for n, s in enumerate([80, 90, 400])],
    )
    boot, wait = simulated()
    assert (boot, wait > 3 * usual_wait) == (90, True)


def test_an_empty_period_says_so(options, tmp_path, capsys):
    store(tmp_path, [minute(0, 90)])
    assert report_command.run(options, False, None, "7d") == 0
    assert capsys.readouterr().out.startswith("Too little data")


@pytest.mark.parametrize(("demands", "charts"), [((), 0), ((0,), 10), ((0, 60, 5), 10)])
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
