"""Format 1 opens whole."""

import sqlite3
from contextlib import closing

import pytest

from n8n_scaler.history import schema, writer
from n8n_scaler.history.reader import History
from tests.support.histories import crash, format_1, store

EVER = (0, 10**12)
BUSY_MINUTE = 1768179600


def sql(file, statement, *values):
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def add_event(file, kind, message, at=BUSY_MINUTE + 30):
    insert = "INSERT INTO events (at, kind, level, message) VALUES (?, ?, 'info', ?)"
    sql(file, insert, at, kind, message)


def test_the_migration_keeps_every_value_and_ends_like_a_new_file(tmp_path):
    file, new = format_1(tmp_path), store(tmp_path, [], project="new")
    before = {table: sql(file, f"SELECT * FROM {table}") for table in ("samples", "events")}
    store(tmp_path, [], retention=writer.Retention())
    assert sql(file, "PRAGMA user_version") == [(2,)]
    for table, rows in before.items():
        assert [row[: len(rows[0])] for row in sql(file, f"SELECT * FROM {table}")] == rows
    layout = "SELECT sql FROM sqlite_master ORDER BY name"
    assert sql(file, layout) == sql(new, layout)


def test_a_reader_leaves_format_1_as_it_is_and_sees_what_the_daemon_will(tmp_path):
    history = History(format_1(tmp_path))
    stored = history.file.read_bytes()
    seen = history.samples(*EVER), history.entries(0, 9), history.usage(*EVER)
    assert list(map(len, seen)) == [2, 2, 0]
    assert history.file.read_bytes() == stored
    store(tmp_path, [])
    assert (history.samples(*EVER), history.entries(0, 9), history.usage(*EVER)) == seen


def test_a_migration_that_fails_leaves_format_1(tmp_path, monkeypatch):
    def fail(connection):
        raise OSError

    file = format_1(tmp_path)
    stored = file.read_bytes()
    monkeypatch.setattr(schema, "_take_boots_from_events", fail)
    with pytest.raises(OSError):
        store(tmp_path, [])
    assert file.read_bytes() == stored


def test_an_old_crash_is_not_taken_to_have_cost_nothing(tmp_path):
    file = format_1(tmp_path)
    add_event(file, "worker_crashed", "worker-1 crashed.")
    store(tmp_path, [crash(BUSY_MINUTE + 40)])
    *_, old, new = History(file).entries(0, 9)
    assert (old.cost_unknown, new.cost_unknown, new.executions) == (True, False, ())


@pytest.mark.parametrize(
    ("said", "at", "boots"),
    [("90 s", BUSY_MINUTE + 5, [0, 90]), ("2.5 min", BUSY_MINUTE - 900, [150, 0])],
)
def test_old_boots_are_taken_from_their_events(tmp_path, said, at, boots):
    file = format_1(tmp_path)
    add_event(file, "worker_ready", f"worker-2 is ready after {said}.", at)
    samples = History(file).samples(*EVER)
    assert [sample.boot_seconds for sample in samples] == boots
    assert History(file).boots() == [max(boots)]
