import json
import time
from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from n8n_scaler.cli import simulate as command
from n8n_scaler.cli.options import Options
from n8n_scaler.config.schema import Settings, Workers
from n8n_scaler.domain.decision import Action
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.history.sample import DAY, HOUR, MINUTE
from n8n_scaler.history.sampler import Sampler
from n8n_scaler.policy.boots import HEAD_START
from n8n_scaler.simulator import loads, replay
from n8n_scaler.simulator.controllers import ByPolicy, ByRule, Fixed, fixed
from n8n_scaler.simulator.loads import Job, Load
from n8n_scaler.simulator.simulator import simulate, simulate_pieces
from n8n_scaler.simulator.world import Server, World
from tests.bench.baselines import Keda, Threshold
from tests.support.histories import minute, store

SETTINGS = Settings(workers=Workers(min=1, max=5))
NO_OVERHEAD = Server(job_cpu_seconds=0, intake_cpu_seconds=0)


@pytest.fixture
def options(tmp_path, monkeypatch):
    monkeypatch.setenv("N8N_SCALER_STATE_DIR", str(tmp_path))
    (tmp_path / "now.toml").write_text("[workers]\nmax = 3")
    return Options(tmp_path / "now.toml", None)


@pytest.mark.parametrize("name", loads.NAMES)
def test_named_loads_are_seeded_and_fit_their_window(name):
    load = loads.named(name)
    assert load == loads.named(name) != loads.named(name, seed=1)
    assert load.jobs == sorted(load.jobs)
    assert all(job.cpu_seconds <= job.seconds < 60 for job in load.jobs)
    assert load.jobs[-1].arrival < load.seconds


def test_a_fixed_worker_takes_ten_jobs_at_a_time():
    outcome = simulate(Load([Job(0, 10)] * 30, 60), fixed(1), NO_OVERHEAD)
    assert (outcome.mean_wait_seconds, outcome.worst_wait_seconds) == (10, 20)
    assert (outcome.mean_total_seconds, outcome.worker_seconds) == (20, 60)


@pytest.mark.parametrize(("workers", "total"), [(1, 2.5), (2, 1.5), (4, 2)])
def test_a_worker_computes_on_one_core_and_workers_share_two(workers, total):
    outcome = simulate(Load([Job(0, 1, 1)] * 4, 10), fixed(workers), NO_OVERHEAD)
    assert outcome.mean_total_seconds == pytest.approx(total)


@pytest.mark.parametrize(("boots", "ready_at"), [(1, 4.8), (3, 9.5)])
def test_boots_share_the_cores(boots, ready_at):
    outcome = simulate(Load([Job(0, 1)], 60), ByRule(Fixed(boots), workers=0), NO_OVERHEAD)
    assert outcome.worst_wait_seconds == pytest.approx(ready_at)


def test_a_cordoned_worker_gets_a_job_only_while_the_others_are_full():
    world = World(Load([Job(1, 9)] * 10 + [Job(2, 9)], 60), NO_OVERHEAD, 2)
    world.cordon(world.replicas[0])
    world.machine.run_until(1.5)
    assert [replica.jobs for replica in world.replicas] == [0, 10]
    world.machine.run_until(2.5)
    assert [replica.jobs for replica in world.replicas] == [1, 10]


def test_a_cordoned_worker_is_signalled_behind_the_fence_once_it_is_empty():
    world = World(Load([Job(0, 1), Job(0, 20), Job(2, 1), Job(21.1, 1)], 60), NO_OVERHEAD, 2)
    world.machine.run_until(1)
    world.cordon(world.replicas[1])
    for second in (1.9, 21):
        world.machine.run_until(second)
        world.signal_if_empty()
    world.machine.run_until(60)
    assert sorted(run.start for run in world.finished) == pytest.approx([0, 0, 2, 21.7])
    assert world.worker_seconds == pytest.approx(60 + 21 + 0.7 + 1.8)


def test_a_burst_during_a_drain_takes_the_worker_back_and_boots_none():
    jobs = [Job(0, 10)] * 12 + [Job(10, 200)] * 2 + [Job(100, 10)] * 12
    outcome = simulate(Load(jobs, 120), ByPolicy(SETTINGS), NO_OVERHEAD)
    assert (outcome.boots, outcome.peak_workers) == (1, 2)


def test_jobs_that_never_start_are_reported():
    outcome = simulate(Load([Job(0, 1)], 1), fixed(0), Server())
    assert (outcome.unstarted, outcome.worst_wait_seconds) == (1, 1 + HOUR)


def test_the_policys_boots_are_staggered():
    booted = {}

    def watch(snapshot, decision):
        for worker in snapshot.workers.members:
            if worker.state is WorkerState.STARTING and worker.memory_bytes:
                booted.setdefault(worker.name, snapshot.now)

    simulate(Load([Job(0, 20)] * 45, 15), ByPolicy(SETTINGS, watch=watch), Server())
    first, second, *_ = booted.values()
    assert second - first == pytest.approx(Server.create_seconds + HEAD_START * 5, abs=0.3)


@pytest.mark.parametrize("seed", range(4))
def test_short_jobs_that_a_fence_holds_up_do_not_bring_the_worker_back(seed):
    random, light = Random(seed), Server(job_cpu_seconds=0.01, intake_cpu_seconds=0.005)
    stream = sorted(Job(random.uniform(20, 60), 0.05) for _ in range(1600))
    actions = {}
    policy = ByPolicy(SETTINGS, watch=lambda at, did: actions.update({did.action: at.now}))
    simulate(Load([Job(0, 10)] * 15 + stream, 60), policy, light)
    assert actions[Action.SCALE_OUT] < 30 < actions[Action.SCALE_IN]


def test_an_idle_week_is_skipped():
    ticks = []
    load = Load([Job(3 * DAY, 1)], 7 * DAY)
    outcome = simulate(load, ByPolicy(SETTINGS, watch=lambda *tick: ticks.append(tick)), Server())
    assert outcome.jobs == 1
    assert len(ticks) < 200


@settings(derandomize=True, max_examples=8, deadline=None, database=None)
@given(st.lists(st.tuples(st.floats(0, 20), st.integers(1, 30)), max_size=3), st.integers(0, 2))
def test_every_job_runs_once_whatever_the_policy_does(bursts, lowest):
    jobs = sorted(Job(at, 2, 0.1) for at, number in bursts for _ in range(number))
    policy = ByPolicy(Settings(workers=Workers(min=lowest, max=3)))
    outcome = simulate(Load(jobs, 25), policy, Server())
    assert (outcome.jobs, outcome.unstarted) == (len(jobs), 0)


def test_a_recurring_burst_waits_no_longer_than_with_fixed_workers_at_far_less_cost():
    load = loads.named("recurring")
    ours, fixed_5 = (simulate(load, each, Server()) for each in (ByPolicy(SETTINGS), fixed(5)))
    assert ours.mean_wait_seconds <= 1.2 * fixed_5.mean_wait_seconds
    assert ours.worker_seconds <= 0.6 * fixed_5.worker_seconds


def test_the_threshold_rule():
    rule = Threshold()
    steps = [(0, 6, 1), (5, 99, 2), (10, 99, 2), (20, 5, 3), (30, 0, 3), (40, 0, 1), (50, 99, 5)]
    assert [rule.step(*step) for step in steps] == [2, 2, 3, 3, 2, 1, 5]


def test_the_keda_rule():
    rule = Keda()
    steps = [(0, 12, 1), (15, 99, 3), (30, 8, 5), (300, 0, 5), (315, 0, 5), (330, 0, 2)]
    assert [rule.step(*step) for step in steps] == [3, 5, 5, 5, 2, 1]


def test_a_recorded_burst_replays_like_the_original():
    sampler, minutes = Sampler(), []

    def watch(snapshot, decision):
        minutes.append(sampler.add(DAY + snapshot.now, snapshot, decision))

    burst = Load([job._replace(arrival=job.arrival + 2) for job in loads.named("burst").jobs], 70)
    simulate(burst, ByPolicy(SETTINGS, watch=watch), Server())
    minutes = [each for each in [*minutes, sampler.take()] if each]
    server = replay.recorded_server(minutes)
    replayed = simulate_pieces(replay.recorded_loads(minutes, server), lambda _: fixed(2), server)
    original = simulate(burst, fixed(2), Server())
    assert replayed.jobs == 100
    assert replayed.mean_wait_seconds == pytest.approx(original.mean_wait_seconds, rel=0.15)


def test_a_sample_stands_for_the_whole_and_finds_the_rare_spike():
    minutes = [minute(index * MINUTE, 60 if index == 700 else 1, run=60) for index in range(1440)]
    pieces = replay.recorded_loads(minutes, Server(), budget=30_000)
    outcome = simulate_pieces(pieces, lambda _: fixed(1), Server())
    assert len(pieces) < 10
    assert outcome.worker_seconds == pytest.approx(DAY)
    assert outcome.jobs == pytest.approx(sum(each.arrivals for each in minutes), rel=0.1)
    assert outcome.worst_wait_seconds > MINUTE


def test_a_job_that_never_ended_lasts_as_long_as_it_was_seen():
    first = replace(minute(0, 1, run=60), runs=[], waits=[], longest_run=0)
    later = replace(first, start=MINUTE, arrivals=0, arrivals_by_second=[])
    (load,) = replay.recorded_loads([first, later], Server())
    assert [job.seconds for job in load.jobs] == [120]


def test_the_command_compares_settings_and_fixed_counts(options, tmp_path, capsys):
    start = int(time.time() - HOUR) // MINUTE * MINUTE
    store(tmp_path, [minute(start, 28, run=30), minute(start + MINUTE, 0)])
    other = tmp_path / "other.toml"
    other.write_text('[[schedule]]\ncron = "0 * * * *"\nduration = "2h"\nmin = 4')
    assert command.run(options, None, "1d", [other], None, True) == 0
    results = {each["name"]: each for each in json.loads(capsys.readouterr().out)["results"]}
    assert list(results) == ["current settings", str(other), "fixed 1", "fixed 2", "fixed 3"]
    assert results["fixed 3"]["worker_hours"] == pytest.approx(3 * 2 / 60)
    assert results[str(other)]["worker_hours"] >= 4 * 2 / 60
    assert (
        results["fixed 1"]["mean_wait_seconds"] > results["current settings"]["mean_wait_seconds"]
    )


def test_the_command_plays_a_named_load_with_no_history(options, capsys):
    assert command.run(options, " Burst", "7d", [], 4, False) == 0
    text = capsys.readouterr().out
    assert text.startswith("burst: 100 jobs in 4 min, 4 cores")
    assert "fixed 3" in text


def test_the_command_refuses_with_the_fix(options, tmp_path):
    with pytest.raises(UsageError, match="Pick one of rising"):
        command.run(options, "tsunami", "7d", [], None, False)
    with pytest.raises(ScalerError, match=r"no history .* name a load"):
        command.run(options, None, "7d", [], None, False)
    store(tmp_path, [minute(0, 5)])
    with pytest.raises(ScalerError, match="No job is recorded"):
        command.run(options, None, "7d", [], None, False)


def test_boots_that_are_slower_than_expected_do_not_pile_up():
    class Unaware(ByPolicy):
        def _observe(self, world):
            snapshot = super()._observe(world)
            cost = replace(snapshot.workers.cost, boot_seconds=5)
            return replace(snapshot, workers=replace(snapshot.workers, cost=cost))

    starting = []

    def watch(snapshot, decision):
        starting.append(sum(w.state is WorkerState.STARTING for w in snapshot.workers.members))

    slow = Server(boot_seconds=12, boot_cpu_seconds=17)
    outcome = simulate(Load([Job(0, 20)] * 200, 60), Unaware(SETTINGS, watch=watch), slow)
    assert (max(starting), outcome.boots) == (2, 4)
