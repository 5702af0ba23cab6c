"""The host's CPU: stories told in seconds."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Workers
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.lifecycle import WorkerState
from tests.support.policy_cases import (
    BACKLOG,
    FULL,
    HOLD,
    OUT,
    Story,
    crew,
    host,
    jobs,
    outcome,
    worker,
)


def test_pegged_cpu_holds_and_says_so_with_numbers():
    decision = Story().during(0, 20, queue=BACKLOG, workers=FULL, host=host(cpu=97))[-1]
    assert outcome(decision) == (HOLD, Reason.CPU_PEGGED)
    assert all(number in decision.message for number in ("90 jobs", "97%", "85%"))


def test_the_server_is_not_called_too_small_while_a_worker_boots():
    booting = (*FULL, worker("new", WorkerState.STARTING, extra=True, age_seconds=9))
    story = Story()
    decisions = story.during(0, 20, queue=BACKLOG, workers=booting, host=host(cpu=97))
    assert {outcome(d) for d in decisions} == {(HOLD, Reason.BOOTING)}
    assert story.at(21, workers=crew(10, 10)).reason is Reason.CPU_PEGGED


def test_a_spike_of_cpu_is_not_pegged():
    story = Story()
    story.during(0, 20)
    assert story.during(21, 22, queue=BACKLOG, workers=FULL, host=host(cpu=100))[-1].action is OUT


def test_pegged_cpu_must_fall_well_under_the_limit():
    just_under = {"queue": BACKLOG, "workers": FULL, "host": host(cpu=84)}
    assert Story().during(0, 30, **just_under)[-1].action is OUT
    story = Story()
    story.during(0, 30, host=host(cpu=100))
    assert {d.reason for d in story.during(31, 90, **just_under)} == {Reason.CPU_PEGGED}
    assert story.during(91, 120, host=host(cpu=40))[-1].action is OUT


def test_what_our_own_boots_burn_is_not_pegged():
    burning = host(cpu=100, boot_cpu=60)
    assert Story().during(0, 20, queue=BACKLOG, workers=FULL, host=burning)[-1].action is OUT


@pytest.mark.parametrize(("leaving", "reason"), [(0, Reason.BACKLOG), (20, Reason.CPU_PEGGED)])
def test_a_sudden_full_cpu_holds_only_if_it_is_finishing_jobs(leaving, reason):
    story = Story()
    story.during(0, 20)
    queue = replace(jobs(20, 10, oldest=1), arrivals=30 + leaving)
    assert story.at(21, queue=queue, workers=FULL, host=host(cpu=99)).reason is reason


def test_a_boot_that_has_to_fight_for_cpu_is_followed_by_no_other_until_there_is_room():
    story = Story()
    story.during(0, 20)
    booting = (*FULL, worker("new", WorkerState.STARTING, extra=True, age_seconds=9))
    fought = story.during(21, 23, queue=BACKLOG, workers=booting, host=host(100, boot_cpu=25))
    assert {outcome(d) for d in fought} == {(HOLD, Reason.BOOTING)}
    both_full = {"queue": jobs(90, 20, oldest=2), "workers": crew(10, 10)}
    assert story.at(24, **both_full, host=host(cpu=99)).reason is Reason.CPU_PEGGED
    assert story.at(25, host=host(cpu=50)).action is OUT


def test_the_minimum_is_restored_whatever_the_cpu():
    decision = Story(workers=Workers(min=3)).during(0, 20, host=host(cpu=100))[-1]
    assert (outcome(decision), decision.add) == ((OUT, Reason.BELOW_MIN), (10, 10))


def test_an_unknown_cpu_does_not_block_scale_out():
    assert Story().at(0, queue=BACKLOG, workers=FULL, host=host(cpu=None)).action is OUT


def test_a_burst_in_the_daemons_first_seconds_is_not_pegged():
    story = Story()
    story.at(0, host=host(cpu=50))
    decisions = story.during(1, 4, queue=BACKLOG, workers=FULL, host=host(cpu=100))
    assert {d.action for d in decisions} == {OUT}
    assert story.during(5, 15)[-1].reason is Reason.CPU_PEGGED
