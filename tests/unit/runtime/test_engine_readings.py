from dataclasses import replace
from types import SimpleNamespace

import pytest

from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import engine_readings
from n8n_scaler.runtime.docker.engine_readings import EngineReadings, parse_usage
from n8n_scaler.runtime.interface import Output, Usage

RUNNER = Container(id="1", name="runner", project="p", service="runner", image="", image_id="")
EPOCH = 1e9
HEADER = "sl local_address rem_address st\n"
TO_THE_BROKER = "0: 030012AC:9C40 020012AC:162F 01\n"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    fake = SimpleNamespace(monotonic=lambda: clock.now, time=lambda: EPOCH + clock.now)
    monkeypatch.setattr(engine_readings, "time", fake)
    return clock


@pytest.mark.parametrize(
    "details", [{"inactive_file": 30}, {"inactive_file": 1, "total_inactive_file": 30}]
)
def test_memory_is_the_working_set_on_either_cgroup_version(details):
    stats = {
        "memory_stats": {"usage": 100, "stats": details},
        "cpu_stats": {"cpu_usage": {"total_usage": 2_500_000_000}},
    }
    assert parse_usage(stats) == Usage(70, 2.5)


def test_a_stopped_container_has_no_usage():
    assert parse_usage({"memory_stats": {}, "cpu_stats": {}}) is None


def test_late_samples_give_the_true_rate_when_the_pace_changes(clock, monkeypatch):
    pending = []

    def later(target, args, daemon):
        return SimpleNamespace(start=lambda: pending.append(lambda: target(*args)))

    monkeypatch.setattr(engine_readings, "threading", SimpleNamespace(Thread=later))
    monkeypatch.setattr(EngineReadings, "_read_usage", lambda *_: Usage(1, clock.now / 2))
    readings, given = EngineReadings(None, None, in_background=True), {}
    for clock.now in (0, 10, 20, 21, 22):
        given[clock.now] = readings.usage(RUNNER)
        pending.pop()()

    assert given[0] is None
    assert given[21].cpu_seconds - given[20].cpu_seconds == pytest.approx(0.5)


def test_old_connections_are_unknown_and_a_runner_without_any_is_followed_closely(clock):
    answers = [HEADER, HEADER + TO_THE_BROKER, "cat: not found"]
    runtime = SimpleNamespace(execute=lambda *_: Output(0, answers.pop(0)))
    readings, seen = EngineReadings(None, runtime, in_background=False), []
    for clock.now in (0, 2, 4, 10, 70):
        connections = readings.tcp_connections(RUNNER)
        seen.append(connections and [each.remote_port for each in connections])

    assert seen == [[], [5679], [5679], None, None]


def test_a_new_workers_runner_is_seen_soon_after_it_connects(clock):
    answers = [HEADER + TO_THE_BROKER, HEADER + TO_THE_BROKER * 2]
    runtime = SimpleNamespace(execute=lambda *_: Output(0, answers.pop(0)))
    readings = EngineReadings(None, runtime, in_background=False)
    worker = replace(RUNNER, started_at=EPOCH)
    for clock.now, count in ((6, 1), (12, 2)):
        assert len(readings.tcp_connections(worker) or ()) == count
