"""SQLite lets any column hold anything, and the commands must live with that."""

import json
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from n8n_scaler.cli import history, report, simulate
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.sample import FIELDS, HOUR, MINUTE
from tests.support.histories import STEADY, minute, options_without_docker, snapshot, store

WRONG = [None, "text", b"\xff", float("inf"), -1, "[null]", "[1.5]", '{"waiting": "x"}']


@pytest.fixture
def options(tmp_path, monkeypatch):
    return options_without_docker(tmp_path, monkeypatch, "workers.max = 1")


def spoil(file, table, columns, value):
    """Each column in a row of its own."""
    with closing(sqlite3.connect(file)) as connection, connection:
        for row, column in enumerate(columns, 1):
            # A few columns refuse NULL.
            with suppress(sqlite3.IntegrityError):
                connection.execute(f"UPDATE {table} SET {column} = ? WHERE id = ?", (value, row))


@pytest.mark.parametrize("value", WRONG, ids=repr)
def test_a_minute_with_a_wrong_value_counts_as_not_observed(value, options, tmp_path, capsys):
    columns = FIELDS[2:] if value is None else FIELDS
    start = int(time.time() - HOUR) // MINUTE * MINUTE
    file = store(tmp_path, [minute(start + i * MINUTE, 1) for i in range(len(columns) + 1)])
    spoil(file, "samples", columns, value)
    report.run(options, True, tmp_path / "page.html", "1d")
    assert json.loads(capsys.readouterr().out)["observed_seconds"] == MINUTE
    simulate.run(options, None, "1d", [], None, True)
    assert json.loads(capsys.readouterr().out)["results"][0]["jobs"] == 6


@pytest.mark.parametrize("value", [*WRONG, '{"waiting": 1}'], ids=repr)
def test_an_event_with_a_wrong_value_hides_no_other(value, options, tmp_path, capsys):
    columns = [
        "at",
        "kind",
        "level",
        "message",
        "worker",
        "action",
        "reason",
        "readings",
        "executions",
    ]
    event = Event(EventKind.DECISION, "intact", decision=STEADY, snapshot=snapshot(0))
    spoil(store(tmp_path, [Entry.of(event)] * 10), "events", columns, value)
    for as_json in (False, True):
        history.run(options, as_json, None, 50)
        assert capsys.readouterr().out.count("intact") >= 8
