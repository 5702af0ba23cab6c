"""Readings on which the safety of a drain rests."""

import math
from collections import namedtuple
from datetime import UTC, datetime
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_scaler.domain.formatting import MIB
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.job_owners import JobOwners
from n8n_scaler.n8n.process import Process, Role
from n8n_scaler.n8n.queue import Connection, Job
from n8n_scaler.n8n.queue_recovery import seconds_clear
from n8n_scaler.n8n.readiness import READY_LINE, Readiness
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import usage
from n8n_scaler.runtime.host import HostProbe
from tests.support.described_stack import inspection

START = 1_800_000_000.0
seeded = settings(derandomize=True, max_examples=60, database=None, deadline=None)


def container(number, started_at=START, status="running"):
    raw = inspection("worker", {"image": "n8nio/n8n", "status": status}, number)
    raw["State"] |= {"Pid": 42, "StartedAt": datetime.fromtimestamp(started_at, UTC).isoformat()}
    raw["NetworkSettings"]["Networks"]["shop_default"]["IPAddress"] = f"10.0.0.{number}"
    return Container(raw)


def logging(lines):
    """An engine with these logs, by container id."""
    return SimpleNamespace(logs=lambda identity, **_: "\n".join(lines.get(identity, [])).encode())


def main(minutes=180, status="running"):
    env = {"N8N_EXECUTIONS_QUEUE_RECOVERY_INTERVAL": str(minutes)}
    return Instance(container(1, status=status), Process(Role.MAIN, [], env), {}.get)


@seeded
@given(
    minutes=st.sampled_from([180, 30, 10]),
    boot=st.integers(4, 110),
    full_batches=st.lists(st.booleans(), max_size=30),
    seen=st.sampled_from(["since boot", "reconnected", "hidden"]),
    fraction=st.floats(0, 0.99),
)
def test_the_clear_time_never_overlaps_a_recovery(minutes, boot, full_batches, seen, fraction):
    first = run = START + boot + fraction
    for full in full_batches:
        run += 60 * minutes / (2 if full else 1) + 0.03
    for ahead in (-0.5, 0, 0.4, 1, 3, 9, 200, 4000):
        now = run - ahead
        births = {"since boot": [first - 2, first - 0.2], "reconnected": [START + 130]}.get(seen)
        connections = births and [
            Connection(1, "10.0.0.1", int(now - birth), False) for birth in births if birth <= now
        ]
        if now >= START:
            assert seconds_clear(main(minutes), connections, now) <= max(0, ahead)


@pytest.mark.parametrize("connections", [None, [Connection(1, "10.0.0.1", 590, False)]])
def test_the_time_between_recoveries_is_clear(connections):
    assert seconds_clear(main(), connections, START + 600) > 3600


def test_a_stopped_main_recovers_nothing():
    assert seconds_clear(main(status="exited"), None, START) == math.inf


@seeded
@given(st.randoms(use_true_random=True), st.booleans())
def test_a_worker_is_never_thought_to_lack_a_job_that_it_holds(random, quiet_logs):
    owners, workers, held, logs = JobOwners(), [container(1)], {}, {}
    for step in range(1, 40):
        now, worker = START + step / 2, random.choice(workers)
        match random.choice(["start", "die", "finish", "take", "take", "take"]):
            case "start":
                workers.append(container(step + 1, now))
            case "die" if len(workers) > 1:
                # Its jobs stay in `active`, with its token.
                workers.remove(worker)
            case "finish" if held:
                del held[random.choice(list(held))]
            case "take":
                locked = random.random() < 0.8
                held[Job(str(step), now, *((now, worker.id) if locked else (None, None)))] = worker
                line = f"Worker started execution 7 (job {step})"
                logs.setdefault(worker.id, []).extend([line] * (locked and not quiet_logs))
        owners.follow(workers, now)
        owners.deduce(workers, list(held), now)
        owners.read_logs(logging(logs), workers, list(held))
        counts = owners.count(workers, list(held), all_here=True)
        for worker in workers:
            own = {job for job, holder in held.items() if holder is worker}
            assert own <= set(owners.may_hold(worker, list(held)))
            assert counts[worker.id] != 0 or not any(job.token for job in own)


def test_one_log_line_tells_whose_jobs_are_whose():
    owners, busy, idle = JobOwners(), container(1), container(2)
    jobs = [Job("7", START, START + 5, "token"), Job("8", START, START + 6, "token")]
    assert owners.count([busy, idle], jobs, True) == {busy.id: None, idle.id: None}
    engine = logging({busy.id: ["Worker started execution 31 (job 7)"]})
    owners.read_logs(engine, [idle, busy], jobs)
    assert owners.count([busy, idle], jobs, True) == {busy.id: 2, idle.id: 0}
    assert owners.may_hold(idle, jobs) == []


def taker(address, age=0):
    return Connection(age, address, age, takes_jobs=True)


def test_a_worker_is_ready_once_it_waits_for_jobs_and_until_it_restarts():
    readiness, worker = Readiness(), container(1)
    readiness.update([worker], [Connection(1, "10.0.0.1", 0, False)], True, START + 3)
    assert worker not in readiness
    readiness.update([worker], [taker("10.0.0.1")], True, START + 5)
    readiness.update([worker], [], True, START + 6)
    assert worker in readiness
    assert container(1, START + 7) not in readiness


def test_another_hosts_worker_is_counted_and_makes_none_of_ours_ready():
    readiness, worker = Readiness(), container(1)
    readiness.update([worker], [taker("192.0.2.7")], True, START + 5)
    assert (worker in readiness, readiness.remote_workers) == (False, 1)


def test_behind_nat_each_connection_makes_one_worker_ready():
    readiness, old, new = Readiness(), container(1), container(2, START + 100)
    readiness.update([new, old], [taker("192.0.2.7", age=99)], False, START + 104)
    assert (old in readiness, new in readiness) == (True, False)
    readiness.update([new, old], [taker("192.0.2.7", 100), taker("192.0.2.7")], False, START + 105)
    assert (new in readiness, readiness.remote_workers) == (True, 0)


def test_where_redis_hides_its_clients_the_log_or_age_must_do():
    readiness, talking, quiet = Readiness(), container(1), container(2)
    readiness.read_logs(logging({talking.id: [READY_LINE]}), [talking, quiet])
    readiness.update([talking, quiet], None, False, START + 6)
    assert (talking in readiness, quiet in readiness) == (True, False)
    readiness.update([talking, quiet], None, False, START + 120)
    assert quiet in readiness


def version_2(path, cpu_seconds):
    return {
        "proc/42/cgroup": f"0::/{path}\n",
        f"cgroup/{path}/memory.current": f"{500 * MIB}\n",
        f"cgroup/{path}/memory.stat": f"anon 1\ninactive_anon 2\ninactive_file {200 * MIB}\n",
        f"cgroup/{path}/cpu.stat": f"usage_usec {cpu_seconds * 10**6}\nuser_usec 1\n",
    }


def version_1(path, cpu_seconds):
    return {
        "proc/42/cgroup": f"9:memory:/{path}\n4:cpu,cpuacct:/{path}\n1:name=init:/\n0::/{path}\n",
        f"cgroup/memory/{path}/memory.usage_in_bytes": f"{500 * MIB}\n",
        f"cgroup/memory/{path}/memory.stat": f"inactive_file 3\ntotal_inactive_file {200 * MIB}\n",
        f"cgroup/cpuacct/{path}/cpuacct.usage": f"{cpu_seconds * 10**9}\n",
    }


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(usage, "CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(usage, "PROCESSES", tmp_path / "proc")

    def show(files, second=0.0):
        monkeypatch.setattr(usage, "time", SimpleNamespace(monotonic=lambda: second))
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return show


@pytest.mark.parametrize("layout", [version_1, version_2])
@pytest.mark.parametrize(
    "path",
    [
        "docker/{}",
        "system.slice/docker-{}.scope",
        "user.slice/user-1000.slice/user@1000.service/user.slice/docker-{}.scope",
    ],
)
def test_usage_is_the_working_set_and_the_cores_since_the_last_reading(kernel, layout, path):
    worker = container(1)
    kernel(layout(path.format(worker.id), cpu_seconds=7), second=10.0)
    meter = usage.UsageMeter(worker)
    assert meter.read() == usage.Usage(300 * MIB, None)
    kernel(layout(path.format(worker.id), cpu_seconds=10), second=12.0)
    assert meter.read() == usage.Usage(300 * MIB, 1.5)


@pytest.mark.parametrize(
    "files",
    [{}, version_2("init.scope", 1), {"proc/42/cgroup": f"0::/docker/{container(1).id}\n"}],
    ids=["no such process", "another kernel's process id", "the group has gone"],
)
def test_usage_that_cannot_be_read_is_unknown(kernel, files):
    kernel(files)
    assert usage.UsageMeter(container(1)).read() is None


def test_steal_is_busy_and_waiting_for_the_disk_is_not(monkeypatch):
    times = namedtuple("times", "user idle iowait steal guest guest_nice", defaults=[0] * 6)
    # The kernel counts guest time in user time too.
    later = times(user=20, idle=10, iowait=20, steal=50, guest=5)
    monkeypatch.setattr(psutil, "cpu_times", iter([times(), times(), later]).__next__)
    monkeypatch.setattr(psutil, "cpu_count", lambda: 2)
    probe = HostProbe()
    assert probe.read().cpu_percent is None
    reading = probe.read(boot_cores=0.5)
    assert (reading.cpu_percent, reading.boot_cpu_percent) == (70, 25)
