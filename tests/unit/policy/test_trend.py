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
