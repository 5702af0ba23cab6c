"""`status` and `status --watch`, at 80 columns."""

import io
import json
import re
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from rich.console import Console

from n8n_scaler.cli import watch
from n8n_scaler.cli.screen import render
from n8n_scaler.controller.status import document
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.snapshot import Overrides
from tests.support.policy_cases import Story, crew, host, jobs, worker

MARKUP = "[/red][link=x]:fire:"
COLOUR = re.compile(r"\x1b\[(\d+;)*[349]\d[;m]")
ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\r")


def status(project="shop", running=True, **readings):
    story = Story()
    busy = {"queue": jobs(1200, 20, oldest=2), "workers": crew(10, 10), "host": host(cpu=97)}
    decision = story.at(0, **busy | readings)
    stack = SimpleNamespace(project=project, container=lambda _: None)
    daemon = {"running": running, "uptime_seconds": 7200}
    return json.loads(json.dumps(document(stack, story.snapshot, decision, story.settings, daemon)))


def screen(shown):
    console = Console(file=io.StringIO(), width=80, force_terminal=False)
    console.print(render(shown))
    return console.file.getvalue()


@pytest.fixture
def watching(monkeypatch, capsys):
    """Runs the command through these readings, and then presses Ctrl-C."""
    monkeypatch.setattr(watch, "time", SimpleNamespace(sleep=float, strftime=time.strftime))
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)

    def run(*readings, as_json=False, **env):
        for name, value in (env | {"COLUMNS": "80", "LINES": "24", "TERM": "xterm"}).items():
            monkeypatch.setenv(name, value)
        left = iter([*readings, KeyboardInterrupt()])

        def read():
            if isinstance(reading := next(left), BaseException):
                raise reading
            return reading

        assert watch.run(read, as_json) == 0
        return capsys.readouterr()

    return run


def test_one_screen_has_the_queue_the_host_each_worker_and_the_reason():
    text = screen(status())
    assert len(text.splitlines()) <= 24
    for fact in ("1,200 waiting, 20 running", "97% of 4 cores", "24.0 GiB", "[cpu_pegged]"):
        assert fact in text
    assert re.search(r"^extra-1 +ready +10/10 +1\.0 GiB +10 min", text, re.M)


def test_unknown_is_never_shown_as_zero():
    text = screen(status(queue=None, host=host(cpu=None), workers=crew(None)))
    assert re.search(r"Queue +unknown", text)
    assert "? of 4 cores" in text
    assert "?/10" in text


def test_without_a_daemon_it_says_that_nothing_is_scaling():
    assert "Nothing is scaling" in screen(status(running=False))
    assert "Nothing is scaling" not in screen(status())


def test_a_long_name_folds_and_leaves_the_numbers_whole():
    text = screen(status(workers=(worker("q" * 120, active_jobs=10),)))
    assert max(map(len, text.splitlines())) <= 80
    assert "q" * 120 in "".join(re.findall(r"^q+", text, re.M))
    assert re.search(r"ready +10/10 +1\.0 GiB", text)


def test_text_that_looks_like_markup_stays_text(watching):
    named = replace(worker(MARKUP), note=MARKUP)
    shown = status(MARKUP, workers=(named,), overrides=Overrides(min=3, source=MARKUP))
    # The project, who steers, the worker, its name and note, and the decision.
    assert screen(shown).count(MARKUP) == 6
    assert MARKUP in watching(shown).out
    assert MARKUP in watching(shown, ScalerError(MARKUP)).err


def test_watch_fits_80_columns_and_honours_no_color(watching):
    readings = [status(queue=jobs(waiting, 20)) for waiting in (0, 600, 1200)]
    assert COLOUR.search(watching(*readings, FORCE_COLOR="1").out)
    plain = watching(*readings, FORCE_COLOR="1", NO_COLOR="1").out
    assert not COLOUR.search(plain)
    text = ESCAPE.sub("\n", re.sub(r"\x1b\[[\d;]*m", "", plain))
    assert max(map(len, text.splitlines())) <= 80
    assert re.search("Queue +▁▅█ +1,200 waiting, 20 running", text)


def test_in_a_pipe_watch_prints_a_line_a_reading_and_outlasts_a_failure(watching):
    printed = watching(status(), ScalerError("Docker does not answer."), status(queue=None))
    first, second = printed.out.splitlines()
    assert "waiting=1200 active=20 workers=2 cpu=97 [cpu_pegged]" in first
    assert "waiting=? active=?" in second
    assert printed.err == "Docker does not answer.\n"


def test_watch_prints_json_lines_even_on_a_terminal(watching):
    assert json.loads(watching(status(), as_json=True, FORCE_COLOR="1").out) == status()


def test_a_failure_of_the_first_reading_ends_watch(watching):
    with pytest.raises(ScalerError):
        watching(ScalerError("No stack."))
