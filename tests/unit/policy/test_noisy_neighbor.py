from dataclasses import replace

import pytest

from n8n_scaler.controller.fair_order_advice import FairOrderAdvice
from n8n_scaler.domain.workflows import WorkflowLoad
from n8n_scaler.policy.noisy_neighbor import noisy_neighbor

BATCH = WorkflowLoad("b", "Nightly export", waiting=300, jobs=10, oldest_wait_seconds=9000)
QUIET = WorkflowLoad("q", "Orders\n\x1b[2J", waiting=2, jobs=0, oldest_wait_seconds=20)


def test_the_advice_names_the_workflow_that_waited_longest_and_the_one_before_it():
    other = WorkflowLoad("m", "Mail", waiting=1, jobs=0, oldest_wait_seconds=8)

    assert noisy_neighbor([BATCH, other, QUIET]).advice == (
        'A job of "Orders \\x1b[2J" waited 20 s behind a backlog of "Nightly export". '
        "To let quiet workflows go first, set `fair = true` under [queue] in the config."
    )


@pytest.mark.parametrize(
    ("batch", "quiet"),
    [
        pytest.param({}, {"oldest_wait_seconds": 4}, id="a short wait"),
        pytest.param({}, {"waiting": 100}, id="two batches"),
        pytest.param({}, {"jobs": 10}, id="it has its share"),
        pytest.param({}, {"priority": 50}, id="it is ahead already"),
        pytest.param({"oldest_wait_seconds": 10}, {}, id="it came first"),
        pytest.param({"priority": 50}, {}, id="it may not pass"),
        pytest.param({"waiting": 9}, {}, id="no backlog"),
        pytest.param({"jobs": 0}, {}, id="nothing runs"),
    ],
)
def test_no_advice_where_the_order_is_not_the_trouble(batch, quiet):
    assert noisy_neighbor([replace(BATCH, **batch), replace(QUIET, **quiet)]) is None


def told(waits):
    """`waits` has the quiet workflow's wait at each time."""
    advice = FairOrderAdvice()
    events = {
        now: advice.event([BATCH, replace(QUIET, oldest_wait_seconds=wait)], now)
        for now, wait in waits.items()
    }
    return {now: event.message for now, event in events.items() if event}


def test_a_wait_is_noted_when_it_ends_and_once_an_hour_at_most():
    messages = told({0: 6, 34: 40, 35: 7, 100: 30, 101: 0, 4000: 9, 4001: 0})

    assert list(messages) == [35, 4001]
    assert "waited 40 s" in messages[35]


def test_a_wait_that_does_not_end_is_noted_too():
    assert list(told({0: 6, 500: 506, 600: 606, 700: 706})) == [600]
