import pytest

from n8n_scaler.config import schema
from n8n_scaler.domain.decision import Action, Blocker, Reason
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.readings import QueueReading
from n8n_scaler.domain.workflows import Execution
from n8n_scaler.telemetry.alerts import Alerts
from n8n_scaler.telemetry.outbox import Outbox
from tests.support.ticks import tick

SETTINGS = schema.Alerts(urls=("json://127.0.0.1",))


class Story:
    """Ticks a second apart, and the titles of the messages that they cause."""

    def __init__(self):
        self.alerts = Alerts(SETTINGS, "shop", pytest.fail)
        self.now, self.sent = 0, []

    def run(self, seconds, reason=Reason.STEADY, **readings):
        self.sent.clear()
        for _ in range(seconds):
            self.now += 1
            self.alerts.tick(*tick(self.now, reason, **readings))
        return self.titles()

    def tell(self, kind):
        self.sent.clear()
        self.alerts.event(Event(kind, "It happened."))
        return self.titles()

    def titles(self):
        return [message.title.removeprefix("shop: ") for message in self.sent]


@pytest.fixture
def story(monkeypatch):
    monkeypatch.setattr(Outbox, "configure", lambda outbox, urls: None)
    story = Story()
    monkeypatch.setattr(Outbox, "post", lambda outbox, message: story.sent.append(message))
    return story


@pytest.mark.parametrize(
    ("reason", "readings", "title"),
    [
        (Reason.CPU_PEGGED, {}, "the server is too small"),
        (Reason.MEMORY_LOW, {}, "the server is too small"),
        (Reason.DATABASE_FULL, {}, "the server is too small"),
        (Reason.WORKERS_STUCK, {}, "workers are stuck"),
        (Reason.CRASH_LOOP, {}, "workers keep crashing"),
        (Reason.PAUSED, {"queue": QueueReading(3, 1, 300)}, "jobs wait too long"),
        (Reason.QUEUE_UNREADABLE, {"queue": None}, "Redis is unreachable"),
        (Reason.PAUSED, {"queue": None}, "Redis is unreachable"),
        (Reason.DOCKER_UNREACHABLE, {}, "Docker is unreachable"),
    ],
)
def test_one_message_when_it_starts_and_one_when_it_clears(story, reason, readings, title):
    assert story.run(60, reason, **readings) == []
    assert story.run(100, reason, **readings) == [title]
    assert story.sent[0].tone == "failure"
    assert story.run(60) == []
    story.run(100)
    assert [message.tone for message in story.sent] == ["success"]


def test_blips_say_nothing_and_gaps_do_not_hide_a_trouble(story):
    def alternate(bad, good):
        return [t for _ in range(20) for t in story.run(bad, Reason.CPU_PEGGED) + story.run(good)]

    assert alternate(10, 20) == []
    assert alternate(20, 5) == ["the server is too small"]


def test_a_trouble_that_keeps_returning_stops_clearing(story):
    cycles = [story.run(70, Reason.CPU_PEGGED) + story.run(100) for _ in range(5)]
    assert list(map(len, cycles)) == [2, 1, 0, 0, 0]


def test_what_cannot_be_seen_has_not_cleared(story):
    assert len(story.run(70, Reason.CPU_PEGGED, queue=QueueReading(9, 9, 999))) == 2
    stopped = Blocker(Reason.STACK_STOPPED, "The stack is stopped.")
    assert story.run(200, Reason.STACK_STOPPED, queue=None, blind=stopped) == []


def test_the_maximum_alerts_only_while_the_backlog_grows(story):
    def at_max(backlogs):
        return [t for n in backlogs for t in story.run(1, Reason.AT_MAX, queue=QueueReading(n, 9))]

    assert at_max([10, 200, *range(500, 300, -1)]) == []
    assert at_max(range(300, 400)) == ["at the maximum with a growing backlog"]
    assert at_max(range(400, 200, -1)) == []


def test_replacing_a_stuck_worker_alerts_at_once(story):
    assert story.run(1, Reason.WORKERS_STUCK, action=Action.REPLACE) == ["workers are stuck"]


def test_a_reload_keeps_what_is_firing(story):
    story.run(70, Reason.MEMORY_LOW)
    story.alerts.configure(schema.Alerts(urls=SETTINGS.urls, after=10))
    assert story.run(70, Reason.MEMORY_LOW) == []
    assert story.run(11) == ["the server has room again"]


def test_a_failed_rollout_clears_with_the_next_good_one(story):
    assert story.tell(EventKind.ROLLOUT_FINISHED) == []
    assert story.tell(EventKind.ROLLOUT_FAILED) == ["a rollout failed"]
    assert story.tell(EventKind.ROLLOUT_FAILED) == []
    assert story.tell(EventKind.ROLLOUT_FINISHED) == ["a rollout succeeded"]


def test_kills_in_a_row_share_a_message(story):
    assert story.tell(EventKind.FORCED_KILL) + story.run(1) == ["1 worker killed by force"]
    for _ in range(3):
        assert story.tell(EventKind.FORCED_KILL) + story.run(1) == []
    assert story.run(300) == ["3 workers killed by force"]


def test_failed_drains_share_a_message_and_do_not_delay_a_kills(story):
    assert story.tell(EventKind.DRAIN_FAILED) + story.run(1) == ["1 drain failed"]
    for _ in range(2):
        assert story.tell(EventKind.DRAIN_FAILED) + story.run(1) == []
    assert story.tell(EventKind.FORCED_KILL) + story.run(1) == ["1 worker killed by force"]
    assert story.run(300) == ["2 drains failed"]


def test_no_alert_quotes_a_containers_log(story):
    for kind in EventKind:
        story.alerts.event(Event(kind, "It happened.", log_tail=("card 4242",)))
    story.alerts.close()
    assert [message.body for message in story.sent] == ["It happened."] * 9


def test_a_death_lists_its_executions_with_their_links_up_to_a_limit(story):
    lost = tuple(Execution(n, "w", "Orders\nby mail", f"https://n8n/{n}") for n in range(1, 101))
    story.alerts.event(Event(EventKind.WORKER_CRASHED, "It died.", executions=lost))
    assert story.run(1) == ["1 n8n container died"]
    lines = story.sent[0].body.splitlines()
    assert lines[:3] == ["It died.", '"Orders by mail":', "  execution 1 https://n8n/1"]
    assert (len(lines), lines[-1]) == (31, "`n8n-scaler history --problems` lists the rest.")
