"""What the history keeps of workflows, incidents, memory and boots."""

from dataclasses import replace

import pytest

from n8n_scaler.domain.events import INCIDENTS, Event, EventKind
from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.readings import FinishedJob
from n8n_scaler.domain.workflows import WorkflowLoad
from n8n_scaler.history import database, writer
from n8n_scaler.history.entry import Entry
from n8n_scaler.history.reader import History
from n8n_scaler.history.recorder import Recorder
from n8n_scaler.history.sample import DAY, HOUR, MINUTE, combine
from n8n_scaler.history.usage import Usage
from tests.support.histories import STEADY, crash, minute, snapshot, store

START = 1_768_176_000
EVER = (0, 10**12)


def tick(now, *workflows, finished=(), **worker):
    plain = snapshot(now, finished=finished)
    members = (replace(plain.workers.members[0], **worker),)
    return replace(plain, workflows=workflows, workers=replace(plain.workers, members=members))


def recorded(folder, ticks):
    times = iter([START + each.now for each in ticks])
    listener = Recorder(folder, pytest.fail, clock=lambda: next(times))
    for each in ticks:
        listener.tick(each, STEADY)
    listener.close()
    return History(folder / database.FILE_NAME)


def test_slot_time_jobs_and_waits_add_up_by_workflow_and_a_name_outlives_an_outage(tmp_path):
    orders = WorkflowLoad("a", "Orders \udcff", waiting=1, jobs=3, oldest_wait_seconds=9)
    child = WorkflowLoad("b", None, waiting=0, jobs=0, subworkflows=2)
    ticks = [
        tick(now, replace(orders, name=None) if now > 30 else orders, child) for now in range(71)
    ]
    ended = (FinishedJob(2, 70, "a"), FinishedJob(4, 70, "a"), FinishedJob(1, 1))
    history = recorded(tmp_path, [*ticks, tick(71, finished=ended)])
    assert [
        (u.workflow_id, u.name, u.jobs, u.slot_seconds, u.wait_seconds, u.worst_wait)
        for u in history.usage(*EVER)
    ] == [("a", "Orders ?", 2, 210, 6, 9), ("b", None, 0, 0, 0, 0)]
    assert history.usage(START + MINUTE + 5, START + HOUR)[0].slot_seconds == 33


def test_a_memory_peak_belongs_to_what_ran_as_memory_rose(tmp_path):
    hog, innocent = (WorkflowLoad(key, key, 0, 2) for key in ("hog", "innocent"))
    ticks = [tick(0, state=WorkerState.STARTING, memory_bytes=2 * GIB), tick(1), tick(2, hog)]
    # The reading comes after the job, and the heap then stays.
    ticks += [tick(3, memory_bytes=GIB)]
    ticks += [tick(now, innocent, memory_bytes=GIB + now * 2**16) for now in range(4, 70)]
    samples = recorded(tmp_path, ticks).samples(*EVER)
    assert [sample.running_at_peak for sample in samples] == [{"hog": 2}] * 2
    total = combine([minute(0, 1), *samples, minute(0, 1)], 0, 0)
    assert (total.peak_worker_memory_bytes // MIB, total.running_at_peak) == (1028, {"hog": 2})


def test_the_hosts_cpu_and_memory(tmp_path):
    (sample,) = recorded(tmp_path, [tick(now) for now in range(11)]).samples(*EVER)
    assert sample.host_cpu_seconds / sample.host_core_seconds == pytest.approx(0.2)
    assert sample.peak_host_memory_bytes == 2 * GIB


def test_a_slow_boot_is_recorded_whole(tmp_path):
    states = [WorkerState.STARTING] * 90 + [WorkerState.READY] * 9
    ticks = [tick(now, state=state, age_seconds=now) for now, state in enumerate(states)]
    assert recorded(tmp_path, ticks).boots() == [90]


def test_an_incident_keeps_its_executions_and_outlives_the_other_events(tmp_path):
    incident = crash(START, "Orders", "Mail", "Orders")
    chatter = [Entry.of(Event(EventKind.NOTICE, "x" * 100))] * 100
    file = store(tmp_path, [incident, *chatter], retention=writer.Retention(event_bytes=1000))
    assert len(History(file).entries(0, 999)) < 9
    assert History(file).entries(0, 1, INCIDENTS) == [incident]
    store(tmp_path, [crash(START + 1)], retention=writer.Retention(incident_bytes=300))
    assert [entry.at for entry in History(file).entries(0, 9, INCIDENTS)] == [START + 1]


def test_rolling_up_keeps_each_workflows_totals(tmp_path):
    retention = writer.Retention(usage_rows=(10, 10, 99))
    for day in range(3):
        starts = range(START + day * DAY, START + (day + 1) * DAY, 20 * MINUTE)
        usages = [Usage(key, at, MINUTE, key, 2, 3, day, 5) for at in starts for key in "abc"]
        history = History(store(tmp_path, usages, retention=retention))
    totals = [(u.jobs, u.wait_seconds, u.worst_wait, u.slot_seconds) for u in history.usage(*EVER)]
    assert totals == [(216 * 2, 216 * 3, 2, 216 * 5)] * 3
    assert history.usage(START + DAY / 2, START + 9 * DAY)[0].jobs == 180 * 2


def test_a_file_at_its_limit_gives_up_detail_and_no_job(tmp_path):
    for first in range(0, 2000, 100):
        minutes = [minute(START + n * MINUTE, 70) for n in range(first, first + 100)]
        file = store(tmp_path, minutes, retention=writer.Retention(file_bytes=300_000))
    assert file.stat().st_size < 400_000
    samples = History(file).samples(*EVER)
    assert (combine(samples, 0, 0).arrivals, samples[-100:]) == (2000 * 300, minutes)


def test_2000_workflows_stay_within_their_share_of_the_file(tmp_path):
    starts = [START + day * DAY for day in range(36)]
    starts += [starts[-1] + hour * HOUR for hour in range(1, 17)]
    starts += [starts[-1] + minutes * MINUTE for minutes in range(1, 8)]
    for at in starts:
        usages = [
            Usage(f"{key:016}", at, MINUTE, f"{key:128}", 999, 0.1, 0.1, 0.1) for key in range(2000)
        ]
        file = store(tmp_path, usages)
    assert file.stat().st_size < 10_000_000
    assert History(file).usage(starts[-1] - 30 * DAY, starts[-1])[0].jobs > 50 * 999
    assert History(file).usage(START, START + DAY) == []
