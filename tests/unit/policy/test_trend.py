"""Demand that is judged by its last few seconds: stories told in seconds."""

from dataclasses import replace

import pytest

from n8n_scaler.config.schema import Workers
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.snapshot import Overrides
from tests.support.policy_cases import (
    FULL,
    HOLD,
    OUT,
    Story,
    crew,
    host,
    jobs,
    outcome,
)


@pytest.mark.parametrize(("peak_seconds", "action"), [(1, HOLD), (2, OUT)])
def test_a_brief_peak_among_very_short_jobs_adds_nothing(peak_seconds, action):
    story = Story()
    for second in range(20 + peak_seconds):
        queue = replace(jobs(active=3 if second < 20 else 10), arrivals=30 * second)
        decision = story.at(second, queue=queue)
    assert decision.action is action


def test_a_backlog_that_will_be_gone_before_a_boot_adds_nothing():
    story = Story(workers=Workers(max=3))
    story.at(0, queue=jobs(waiting=300, active=10), workers=FULL, overrides=Overrides(paused=True))
    story.at(1, queue=jobs(waiting=160, active=10))
    decision = story.at(2, queue=jobs(waiting=20, active=10), overrides=Overrides())
    assert outcome(decision) == (HOLD, Reason.BACKLOG_BRIEF)


def test_nearly_full_slots_add_nothing_while_demand_falls():
    story = Story()
    story.during(0, 5, queue=jobs(active=20), workers=crew(10, 10), overrides=Overrides(max=2))
    assert story.at(6, queue=jobs(active=19), overrides=Overrides()).action is HOLD
    assert story.at(10).reason is Reason.NEARLY_FULL


def test_a_steep_trend_asks_for_no_more_than_the_next_boot():
    story = Story()
    for second in range(4):
        queue = replace(jobs(active=4 * second), arrivals=4 * second)
        decision = story.at(second, queue=queue, host=host(cores=2))
    assert decision.wanted == 2
