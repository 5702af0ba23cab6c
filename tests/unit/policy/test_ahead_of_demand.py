"""Workers for spare slots and for expected load: stories told in seconds."""

import pytest

from n8n_scaler.config.schema import ScaleOut, Workers
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.forecast import ExpectedLoad
from n8n_scaler.domain.formatting import MIB
from n8n_scaler.domain.snapshot import Overrides
from tests.support.policy_cases import HOLD, IN, OUT, Story, cordoned, crew, host, jobs, outcome


def expected(in_seconds, number=50):
    return (ExpectedLoad(0, in_seconds, number, "every 5 min"),)


def test_spare_slots_add_a_worker_while_nothing_waits():
    story = Story(workers=Workers(spare_slots=4), scale_out=ScaleOut(after=60.0))
    assert story.at(0, queue=jobs(active=6), workers=crew(6)).action is HOLD
    decision = story.at(1, queue=jobs(active=7), workers=crew(7))
    assert (outcome(decision), decision.add) == ((OUT, Reason.SPARE_SLOTS), (10,))
    assert "workers.spare_slots keeps 4 slots free" in decision.message


def test_spare_slots_keep_their_worker_until_the_delay_after_they_need_it():
    story = Story(workers=Workers(spare_slots=4))
    assert story.first(IN, 0, 100, queue=jobs(active=7), workers=crew(4, 3)) is None
    assert story.first(IN, 101, 200, queue=jobs(active=6)) == 130


def test_spare_slots_are_no_demand_so_an_idle_daemon_stays_idle():
    assert Story(workers=Workers(spare_slots=4)).at(0).wanted == 0


@pytest.mark.parametrize(("cores", "number", "lead"), [(2, 50, 22), (2, 20, 7), (8, 50, 7)])
def test_boots_begin_just_in_time_for_expected_load(cores, number, lead):
    story = Story(workers=Workers(max=5), scale_out=ScaleOut(after=60.0))
    assert story.at(0, host=host(cores=cores), expected=expected(lead + 1, number)).action is HOLD
    decision = story.at(1, expected=expected(lead, number))
    assert outcome(decision) == (OUT, Reason.FORECAST)
    assert f"about {number} jobs are expected in {lead} s" in decision.message


@pytest.mark.parametrize("ahead", [{"expected": expected(0)}, {}], ids=["forecast", "spare"])
@pytest.mark.parametrize(
    "limit",
    [
        {"host": host(cpu=100)},
        {"host": host(available=600 * MIB)},
        {"database_free_connections": 0},
        {"overrides": Overrides(max=1)},
        {"overrides": Overrides(paused=True)},
        {"remote_workers": 4},
    ],
)
def test_every_limit_holds_and_is_no_trouble_yet(ahead, limit):
    config = Workers(spare_slots=0 if ahead else 50)
    assert Story(workers=config).at(0, **ahead).action is OUT
    decisions = Story(workers=config).during(0, 20, **ahead, **limit)
    assert {(d.action, d.reason.troubling) for d in decisions} == {(HOLD, False)}


def test_expected_load_takes_a_cordoned_worker_back():
    decision = Story().at(0, workers=(*crew(0), cordoned()), expected=expected(3))
    assert (outcome(decision), decision.target) == ((OUT, Reason.FORECAST), "leaving")


def test_workers_wait_for_expected_load_and_go_as_soon_as_it_is_not():
    story = Story()
    decisions = story.during(0, 60, workers=crew(0, 0), expected=expected(0, 20))
    assert {outcome(d) for d in decisions} == {(HOLD, Reason.FORECAST)}
    assert story.at(61, expected=expected(200, 20)).action is IN


def test_a_forecast_of_little_never_holds_back_what_demand_asks_for():
    busy = {"queue": jobs(90, 10), "workers": crew(10)}
    assert Story().at(0, **busy, expected=expected(0, 12)) == Story().at(0, **busy)
