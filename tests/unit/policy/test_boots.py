"""Boots take turns: stories told in seconds."""

import pytest

from n8n_scaler.config.schema import Workers
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.lifecycle import WorkerState
from tests.support.policy_cases import BACKLOG, FULL, HOLD, OUT, Story, host, jobs, outcome, worker


@pytest.mark.parametrize(("cores", "at_once"), [(1, 1), (2, 1), (4, 2), (8, 3)])
def test_a_backlog_adds_what_it_needs_as_fast_as_the_cores_can_boot(cores, at_once):
    story = Story(workers=Workers(max=9))
    decision = story.at(0, queue=jobs(22, 10), workers=FULL, host=host(cores=cores))
    assert outcome(decision) == (OUT, Reason.BACKLOG)
    assert (decision.add, decision.wanted) == ((10,) * at_once, 4)


@pytest.mark.parametrize(
    ("age", "expected"), [(1, (HOLD, Reason.BOOTING)), (4, (OUT, Reason.BACKLOG))]
)
def test_the_next_boot_waits_until_the_last_is_nearly_done(age, expected):
    booting = worker("new", WorkerState.STARTING, extra=True, age_seconds=age)
    decision = Story().at(0, queue=BACKLOG, workers=(*FULL, booting), host=host(cores=2))
    assert outcome(decision) == expected
