from dataclasses import replace

from n8n_scaler.domain.decision import Action, Reason
from n8n_scaler.domain.events import Level
from n8n_scaler.telemetry.announcer import Announcer
from tests.support.ticks import tick

OUT, IN = (Reason.BACKLOG, Action.SCALE_OUT), (Reason.SURPLUS, Action.SCALE_IN)
HOLD = Action.HOLD


def announced(*seconds, dry_run=False):
    """The events by second, given each second's reason for holding, or reason and action."""
    announcer, events = Announcer(dry_run), {}
    for second, decided in enumerate(seconds):
        reason, action = decided if isinstance(decided, tuple) else (decided, Action.HOLD)
        message = f"Because of {reason} at {second}."
        if event := announcer.event(*tick(second, reason, action=action, message=message)):
            events[second] = event
    return events


def test_a_hold_is_said_once_however_its_numbers_change():
    assert list(announced(*[Reason.STEADY] * 60)) == [0]


def test_flickers_are_left_out():
    assert list(announced(*[Reason.STEADY, Reason.BACKLOG_BRIEF, Reason.CPU_PEGGED] * 10)) == [0]


def test_trouble_is_a_warning_and_said_sooner_than_its_end():
    events = announced(Reason.STEADY, *[Reason.MEMORY_LOW] * 9, *[Reason.STEADY] * 9)
    levels = {second: event.level for second, event in events.items()}
    assert levels == {0: Level.INFO, 2: Level.WARNING, 15: Level.INFO}


def test_every_action_is_said_at_once():
    assert list(announced(Reason.STEADY, OUT, OUT, IN)) == [0, 1, 2, 3]


def test_a_drain_that_keeps_being_put_off_is_said_once():
    assert list(announced(*[IN, Reason.DRAIN_DEFERRED, Reason.DRAIN_DEFERRED] * 5)) == [0, 2]


def test_a_dry_run_says_so_and_does_not_repeat_what_it_never_does():
    (event,) = announced(OUT, OUT, OUT, dry_run=True).values()
    assert event.message.startswith("(dry run) ")


def test_taking_a_worker_back_is_said_each_time_and_so_is_its_next_drain():
    announcer, said = Announcer(dry_run=False), []
    for second, (reason, action) in enumerate([IN, *[(Reason.DRAIN_DEFERRED, HOLD)] * 2, OUT] * 2):
        snapshot, decision = tick(second, reason, action=action)
        decision = replace(decision, target=None if action is HOLD else "w-2")
        if announcer.event(snapshot, decision):
            said.append(action)
    assert said == [Action.SCALE_IN, HOLD, Action.SCALE_OUT] * 2
