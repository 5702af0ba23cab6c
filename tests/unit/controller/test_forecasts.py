"""The forecast in the daemon's loop, on fakes."""

from dataclasses import replace
from types import SimpleNamespace

from n8n_scaler.config.schema import Forecast, Settings
from n8n_scaler.controller import child_process
from n8n_scaler.controller.forecasts import TRIGGERS_EVERY, Findings, Forecasts
from n8n_scaler.controller.services import at_once
from n8n_scaler.domain.events import EventKind
from n8n_scaler.policy.forecast.forecaster import Forecaster
from tests.support.policy_cases import Story, jobs


class Loop:
    def __init__(self, **sections):
        main = SimpleNamespace(text=lambda name: "")
        observer = SimpleNamespace(
            settings=Settings(**sections),
            stack=SimpleNamespace(mains=[main], template=main, database=None),
            services=SimpleNamespace(submit=at_once),
        )
        self.events, self.snapshot = [], Story().snapshot
        self.forecasts = Forecasts(observer, self.events.append)

    def run(self, first, last, bursts=(), readable=True):
        for now in range(first, last, 2):
            queue = jobs(active=50 * any(0 <= now - at < 10 for at in bursts))
            snapshot = replace(self.snapshot, now=now, queue=queue if readable else None)
            expected = self.forecasts.follow(snapshot, now)
        return expected


def test_hits_and_misses_are_told():
    loop = Loop()
    assert not loop.run(0, 900, (120, 240, 360, 480))
    assert [event.kind for event in loop.events] == [
        EventKind.FORECAST_HIT,
        *[EventKind.FORECAST_MISSED] * 2,
    ]
    assert loop.events[-1].message == (
        "The burst of about 50 jobs that comes every 2 min did not come. It is no longer expected."
    )


def test_an_outage_is_no_miss():
    loop = Loop()
    loop.run(0, 400, (120, 240, 360))
    loop.run(400, 900, readable=False)
    assert (loop.run(900, 910)[0].at, loop.events) == (960, [])


def test_turned_off_it_reads_and_expects_nothing(monkeypatch, tmp_path):
    monkeypatch.delattr(child_process, "call")
    loop = Loop(forecast=Forecast(enabled=False))
    loop.forecasts.history = tmp_path
    assert not loop.run(0, 400, (120, 240, 360))


def test_the_past_is_read_until_postgres_answers_and_then_only_triggers(monkeypatch, tmp_path):
    asked, answers = [], iter([Findings(), Findings({}, Forecaster()), Findings({})])

    def call(work, timeout):
        (sources,) = work.args
        asked.append((sources.now, sources.history))
        return next(answers)

    monkeypatch.setattr(child_process, "call", call)
    loop = Loop()
    loop.forecasts.history = tmp_path
    # The first burst came before the past had been read.
    assert loop.run(0, 300, (20, 140, 260))[0].at == 380
    loop.run(int(TRIGGERS_EVERY), int(TRIGGERS_EVERY) + 100)
    assert asked == [(0, tmp_path), (60, tmp_path), (60 + TRIGGERS_EVERY, None)]
