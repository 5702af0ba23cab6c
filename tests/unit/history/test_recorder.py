import resource
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.readings import FinishedJob
from n8n_scaler.history import database, histogram, recorder, schema, writer
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.reader import History
from n8n_scaler.history.recorder import Recorder
from n8n_scaler.history.sample import DAY, HOUR, MINUTE, combine
from n8n_scaler.history.sampler import Sampler
from tests.support.histories import STEADY, format_1, minute, snapshot, store

START = 1_768_176_000
EVER = (0, 10**12)


def sampled(*snapshots):
    sampler = Sampler()
    ended = [sampler.add(START + each.now, each, STEADY) for each in snapshots]
    return [sample for sample in [*ended, sampler.take()] if sample]


def notice(message):
    return Event(EventKind.NOTICE, message)


def record(folder, *events):
    warnings = []
    listener = Recorder(folder, warnings.append)
    for event in events:
        listener.event(event)
    listener.close()
    return warnings


def messages(folder):
    return [entry.message for entry in History(folder / database.FILE_NAME).entries(0, 10_000)]


def test_ticks_add_up_to_a_sample_for_each_minute():
    first, second = sampled(*(snapshot(now, active=2, arrivals=2) for now in range(71)))
    assert (first.start, second.start) == (START, START + MINUTE)
    total = combine([first, second], 0, 0)
    assert (total.observed_seconds, total.job_seconds, total.worker_seconds) == (70, 140, 70)
    assert (total.max_worker_seconds, total.holds) == (350, {"steady": 70})


def test_jobs_shorter_than_a_tick_are_counted_with_the_wait_of_their_neighbours():
    (sample,) = sampled(
        snapshot(0, waiting=50, active=10, arrivals=60, oldest=4),
        snapshot(1, waiting=20, active=10, arrivals=65, finished=(FinishedJob(4, 1),) * 10),
    )
    assert (sample.arrivals, sample.arrivals_by_second) == (5, [0, 5])
    assert sum(sample.runs) == 35
    assert histogram.quantile(sample.waits, 0.05) == pytest.approx(4, rel=0.1)


def test_a_redis_restart_invents_no_jobs():
    (sample,) = sampled(snapshot(0, waiting=500, arrivals=9000), snapshot(1, active=2, arrivals=2))
    assert (sample.arrivals, sum(sample.runs)) == (2, 0)


def test_time_without_a_reading_is_not_taken_for_idle():
    blind = replace(snapshot(1), queue=None)
    (sample,) = sampled(snapshot(0), blind, snapshot(2, arrivals=900), snapshot(50, arrivals=990))
    assert (sample.observed_seconds, sample.arrivals) == (1, 0)


@settings(derandomize=True, max_examples=40, database=None)
@given(st.lists(st.floats(0.02, 86400), min_size=1, max_size=9))
def test_a_histogram_keeps_every_duration_within_a_tenth(durations):
    parts = [[] for _ in durations]
    for part, seconds in zip(parts, durations, strict=True):
        histogram.add(part, seconds)
    merged = histogram.merge(parts)
    ranks = [(rank + 0.5) / len(durations) for rank in range(len(durations))]
    found = [histogram.quantile(merged, rank) for rank in ranks]
    assert found == pytest.approx(sorted(durations), rel=0.1)


def test_close_writes_the_begun_minute_and_the_events(tmp_path):
    times = iter(range(START, START + 3))
    listener = Recorder(tmp_path / "new", pytest.fail, clock=lambda: next(times))
    for now in range(3):
        listener.tick(snapshot(now, active=now, arrivals=now), STEADY)
    listener.event(Event(EventKind.DECISION, "why", decision=STEADY, snapshot=snapshot(0, 42)))
    listener.close()
    history = History(tmp_path / "new" / database.FILE_NAME)
    assert [sample.arrivals for sample in history.samples(*EVER)] == [2]
    (entry,) = history.entries(0, 10)
    assert (entry.action, entry.reason, entry.readings["waiting"]) == ("hold", "steady", 42)


def test_a_clock_jump_warns_once_and_makes_no_job_look_long(tmp_path):
    times = iter([START, START + 1, START + 400 * DAY, START + 3])
    warnings = []
    listener = Recorder(tmp_path, warnings.append, clock=lambda: next(times))
    for now, run in enumerate([5, 5, 400 * DAY, -400 * DAY]):
        listener.tick(snapshot(now, finished=(FinishedJob(0, run),)), STEADY)
    listener.close()
    assert len(warnings) == 1
    assert "400 d ahead" in warnings[0]
    samples = History(tmp_path / database.FILE_NAME).samples(*EVER)
    assert (len(samples), combine(samples, 0, 0).longest_run) == (3, 5)


def test_a_hung_disk_blocks_nothing_and_only_the_latest_events_wait(tmp_path, monkeypatch):
    entered, freed, append = threading.Event(), threading.Event(), writer.append

    def hang(*arguments):
        entered.set()
        freed.wait()
        append(*arguments)

    monkeypatch.setattr(writer, "append", hang)
    monkeypatch.setattr(recorder, "MOST_PENDING", 3)
    listener = Recorder(tmp_path, pytest.fail)
    entered.wait()
    for number in range(10):
        listener.event(notice(str(number)))
    freed.set()
    listener.close()
    assert messages(tmp_path) == ["7", "8", "9"]


def test_a_folder_that_cannot_be_made_warns_once(tmp_path):
    (tmp_path / "file").touch()
    (warning,) = record(tmp_path / "file" / "shop", notice("a"), notice("b"))
    assert "Cannot write" in warning
    assert "Scaling goes on" in warning


def test_a_file_that_cannot_grow_warns_once_and_keeps_what_it_has(tmp_path):
    record(tmp_path, notice("before"))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (tmp_path / database.FILE_NAME).stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        warnings = record(tmp_path, *[notice("x" * 2000)] * 20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert ["Free some disk space" in warning for warning in warnings] == [True]
    assert messages(tmp_path)[0] == "before"
    assert not list(tmp_path.glob("*.damaged-*"))


@pytest.mark.parametrize("intact_bytes", [0, 4096])
def test_a_damaged_file_is_set_aside(tmp_path, intact_bytes):
    record(tmp_path, notice("old"))
    file = tmp_path / database.FILE_NAME
    damaged = file.read_bytes()[:intact_bytes].ljust(file.stat().st_size, b"?")
    file.write_bytes(damaged)
    with pytest.raises(ScalerError, match="Restart the daemon"):
        messages(tmp_path)
    (warning,) = record(tmp_path, notice("new"))
    (aside,) = tmp_path.glob("*.damaged-*")
    assert str(aside) in warning
    assert (aside.read_bytes(), aside.stat().st_mode & 0o777) == (damaged, 0o600)
    assert messages(tmp_path) == ["new"]


def test_a_newer_format_is_refused_untouched(tmp_path):
    file = tmp_path / database.FILE_NAME
    with closing(sqlite3.connect(file)) as connection:
        connection.execute(f"PRAGMA user_version = {schema.VERSION + 1}")
    before = file.read_bytes()
    (warning,) = record(tmp_path, notice("a"))
    assert "newer n8n-scaler" in warning
    with pytest.raises(ScalerError, match="newer n8n-scaler"):
        messages(tmp_path)
    assert file.read_bytes() == before


def test_format_1_still_opens_and_takes_more(tmp_path):
    file = format_1(tmp_path)
    assert record(file.parent, notice("later")) == []
    hour, busy = History(file).samples(*EVER)
    assert (hour.span, hour.arrivals, busy.peak_demand) == (HOUR, 24, 60)
    assert (busy.holds, sum(busy.arrivals_by_second)) == ({"at_max": 60}, 300)
    assert histogram.quantile(busy.runs, 0.5) == pytest.approx(10, rel=0.1)
    decision, ready, later = History(file).entries(0, 10)
    assert (decision.readings["waiting"], ready.worker, later.message) == (42, "worker-2", "later")


def test_a_containers_log_is_never_written(tmp_path):
    quoted = notice("worker-1 crashed. Its last log lines:\n  | hunter2\nTry again.")
    record(tmp_path, replace(notice("worker-2 crashed."), log_tail=("hunter2",)), quoted)
    assert messages(tmp_path) == ["worker-2 crashed.", "worker-1 crashed.\nTry again."]
    assert b"hunter2" not in (tmp_path / database.FILE_NAME).read_bytes()


def test_a_log_that_was_stored_is_not_shown_and_the_daemon_erases_it(tmp_path):
    stored = "worker-1 crashed. Its last log lines:" + "\n  | password=hunter2" * 300
    file = store(tmp_path, [Entry(START, "worker_crashed", "error", stored), minute(START, 5)])
    assert messages(file.parent) == ["worker-1 crashed."]
    assert record(file.parent) == []
    assert b"hunter2" not in file.read_bytes()
    assert messages(file.parent) == ["worker-1 crashed."]
    assert History(file).samples(*EVER) == [minute(START, 5)]


def test_one_bad_row_does_not_cost_the_whole_history(tmp_path):
    file = store(tmp_path, [minute(START + index * MINUTE, 1) for index in range(4)])
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("UPDATE samples SET arrivals = NULL WHERE id = 1")
    store(tmp_path, [], retention=writer.Retention(minutes=1))
    assert [sample.observed_seconds for sample in History(file).samples(*EVER)] == [120, 60]


def test_a_reader_sees_the_last_commit_during_a_write_and_creates_no_file(tmp_path):
    record(tmp_path, notice("committed"))
    with closing(sqlite3.connect(tmp_path / database.FILE_NAME)) as connection:
        database.insert_entries(connection, [Entry.of(notice("pending"))])
        files = set(tmp_path.iterdir())
        assert messages(tmp_path) == ["committed"]
        assert set(tmp_path.iterdir()) == files
        assert connection.execute("PRAGMA journal_mode").fetchone() != ("wal",)


def test_rolling_up_keeps_the_totals_in_one_row_an_hour(tmp_path):
    minutes = [minute(START + index * MINUTE, index % 70) for index in range(200)]
    for first in range(0, 200, 25):
        file = store(tmp_path, minutes[first : first + 25], retention=writer.Retention(minutes=30))
    kept = History(file).samples(*EVER)
    assert [sample.span for sample in kept] == [HOUR] * 3 + [MINUTE] * 30
    assert kept[3:] == minutes[-30:]
    after, before = combine(kept, 0, 0), combine(minutes, 0, 0)
    for name in ("arrivals", "worker_seconds", "peak_demand", "waits", "runs", "holds"):
        assert getattr(after, name) == getattr(before, name)


def test_the_file_stops_growing(tmp_path):
    retention = writer.Retention(minutes=10, hours=5, event_bytes=20_000)
    sizes = []
    for batch in range(8):
        records = [minute(START + (batch * 20 + index) * HOUR, 30) for index in range(20)]
        records += [Entry.of(notice(f"{batch} " + "é" * 200))] * 50
        file = store(tmp_path, records, retention=retention)
        sizes.append(file.stat().st_size)
    assert sizes[-1] <= 1.1 * sizes[2]
    assert len(History(file).samples(*EVER)) == 15
    assert {message[0] for message in messages(file.parent)} == {"7"}
