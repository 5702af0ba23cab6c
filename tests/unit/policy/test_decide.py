"""Which rule comes first: stories told in seconds."""

from dataclasses import replace

import pytest

from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.lifecycle import Goal, WorkerState
from n8n_scaler.domain.snapshot import Overrides
from tests.support.policy_cases import (
    BACKLOG,
    FULL,
    HOLD,
    IDLE,
    IN,
    OUT,
    Story,
    crew,
    host,
    jobs,
    outcome,
    stopped,
    worker,
)


def test_an_idle_stack_is_left_alone():
    assert {outcome(d) for d in Story().during(0, 60)} == {(HOLD, Reason.STEADY)}


@pytest.mark.parametrize(
    "trouble",
    [
        {"queue": BACKLOG, "workers": FULL},
        {"workers": crew(0, 0)},
        {"workers": (stopped(WorkerState.CRASHED),)},
    ],
)
@pytest.mark.parametrize("reason", [Reason.PAUSED, Reason.QUEUE_PAUSED])
def test_nothing_is_done_during_a_pause(trouble, reason):
    queue = replace(trouble.get("queue", IDLE), paused=reason is Reason.QUEUE_PAUSED)
    paused = trouble | {"queue": queue, "overrides": Overrides(paused=reason is Reason.PAUSED)}
    assert {outcome(d) for d in Story().during(0, 40, **paused)} == {(HOLD, reason)}
    assert Story().during(0, 40, **trouble)[-1].action is not HOLD


@pytest.mark.parametrize(
    ("gap", "reason"),
    [
        ({"queue": None}, Reason.QUEUE_UNREADABLE),
        ({"host": None}, Reason.HOST_UNREADABLE),
        ({"host": host(cpu=None)}, Reason.HOST_UNREADABLE),
        ({"blind": Blocker(Reason.DOCKER_UNREACHABLE, "away.")}, Reason.DOCKER_UNREACHABLE),
    ],
)
def test_an_unknown_reading_holds_and_starts_the_delay_again(gap, reason):
    story = Story()
    story.during(0, 25, workers=crew(0, 0))
    assert {outcome(d) for d in story.during(26, 60, **gap)} == {(HOLD, reason)}
    assert story.first(IN, 61, 200, queue=IDLE, host=host(), blind=None) == 91


@pytest.mark.parametrize(
    "reason",
    [Reason.CRASH_LOOP, Reason.VERSION_MISMATCH, Reason.STACK_STOPPED, Reason.STACK_CHANGING],
)
@pytest.mark.parametrize("workers", [FULL, (stopped(WorkerState.CRASHED),)])
def test_what_forbids_starts_is_the_reason(reason, workers):
    decision = Story().at(0, queue=BACKLOG, workers=workers, no_starts=Blocker(reason, "why."))
    assert outcome(decision) == (HOLD, reason)
    assert decision.message.endswith("why.")


@pytest.mark.parametrize("reason", [Reason.STACK_CHANGING, Reason.DRAIN_DEFERRED])
def test_what_forbids_drains_is_the_reason_and_scale_out_goes_on(reason):
    story = Story()
    decision = story.during(0, 40, workers=crew(0, 0), no_drains=Blocker(reason, "why."))[-1]
    assert outcome(decision) == (HOLD, reason)
    assert story.at(41, queue=jobs(90, 20), workers=crew(10, 10)).action is OUT


def test_stranded_jobs_are_no_ordinary_backlog():
    stranded = replace(jobs(waiting=7, oldest=90), stranded=7)
    decisions = Story().during(0, 60, queue=stranded)
    assert {outcome(d) for d in decisions} == {(HOLD, Reason.JOBS_STRANDED)}
    assert decisions[-1].message == (
        "Holding at 1 worker: an interrupted drain left 7 jobs where no worker sees them. "
        "Starting the daemon frees them, as does `n8n-scaler release`."
    )


@pytest.mark.parametrize(
    "trouble",
    [
        {"queue": BACKLOG, "workers": FULL},
        {"workers": crew(0, 0)},
        {"workers": (stopped(WorkerState.PARKED),)},
        {"workers": (worker(), worker("old", extra=True, stale=True))},
        {"workers": (worker(memory_limit_used=0.99),)},
    ],
)
def test_nothing_is_added_or_drained_on_a_host_that_cannot_be_read(trouble):
    decisions = Story().during(0, 40, **trouble, host=None)
    assert {outcome(d) for d in decisions} == {(HOLD, Reason.HOST_UNREADABLE)}
    assert Story().during(0, 40, **trouble)[-1].action is not HOLD


@pytest.mark.parametrize("queue", [IDLE, BACKLOG])
@pytest.mark.parametrize("reason", [Reason.VERSION_MISMATCH, Reason.CANNOT_COPY])
def test_a_deploy_is_not_advised_while_one_runs(reason, queue):
    blocked = {"no_starts": Blocker(reason, "Run `n8n-scaler deploy`."), "workers": FULL}
    decision = Story().at(0, queue=queue, rollout="main-1 (1 of 2): booting", **blocked)
    assert decision.reason is Reason.ROLLOUT
    assert (
        decision.message
        == "Holding at 1 worker: a rollout is under way, at main-1 (1 of 2): booting."
    )


def test_scale_out_goes_on_in_a_rollout():
    waiting_its_turn = stopped(WorkerState.PARKED, goal=Goal.REPLACE)
    workers = (worker("other", active_jobs=10), waiting_its_turn)
    rolling = {"rollout": "replacing other", "host": host(cores=2)}
    assert Story().at(0, queue=BACKLOG, workers=workers, **rolling).add == (10,)
