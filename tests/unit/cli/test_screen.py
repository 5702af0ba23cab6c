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
from n8n_scaler.config.schema import Settings
from n8n_scaler.control import wire
from n8n_scaler.control.messages import DaemonStatus
from n8n_scaler.controller.status import describe
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.forecast import ExpectedLoad
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.health import Health
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.readings import HostReading, QueueReading
from n8n_scaler.domain.snapshot import Overrides
from n8n_scaler.domain.worker import Worker
from n8n_scaler.domain.workflows import Execution, WorkflowLoad
from tests.support.ticks import tick

MARKUP = "[/red][link=x]:fire:"
COLOUR = re.compile(r"\x1b\[(\d+;)*[349]\d[;m]")
ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\r")
RUNNING = DaemonStatus(True, 77, 7200, 0.5)
HOST = HostReading(4, 8 * GIB, 6 * GIB, 37.0)


def worker(name="w-1", state=WorkerState.READY, **readings):
    usual = {"concurrency": 10, "active_jobs": 3, "memory_bytes": GIB, "cpu_percent": 12.0}
    return Worker(name, state, **usual | {"age_seconds": 600.0} | readings)


def status(
    project="shop", daemon=RUNNING, reason=Reason.STEADY, containers=(), incidents=(), **readings
):
    """As a client gets it from the daemon."""
    usual = {"queue": QueueReading(0, 3), "host": HOST, "workers": (worker(),)}
    snapshot, decision = tick(reason=reason, **usual | readings)
    stack = SimpleNamespace(
        project=project, containers=containers, own_sidecars=lambda c: c.runners
    )
    described = describe(stack, snapshot, decision, Settings(), daemon, incidents)
    return wire.decode_reply(wire.encode(described))


def container(name, *runners, created_at=0):
    runners = [SimpleNamespace(name=runner) for runner in runners]
    return SimpleNamespace(name=name, runners=runners, created_at=created_at)


def screen(shown):
    console = Console(file=io.StringIO(), width=80, force_terminal=False)
    console.print(render(shown))
    return "\n" + re.sub(r" +$", "", console.file.getvalue(), flags=re.M)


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


def test_a_healthy_stack():
    shown = status(
        workers=(
            worker(runner_connected=True),
            worker("w-2", active_jobs=0, extra=True, runner_connected=True),
        ),
        mains=(worker("main-1", health=Health.UP),),
        workflows=(WorkflowLoad("a1", "Orders", 0, 3),),
        processors=(worker("hook-1", concurrency=None, active_jobs=None),),
        containers=[
            container("w-1", "r-1", created_at=2),
            container("w-1"),
            container("w-2", "r-2"),
        ],
    )
    expected = """
shop  daemon running for 2 h

Main     up, uses 1.0 GiB
Queue    0 waiting, 3 running
CPU      37% of 4 cores (limit 85%)
Memory   6.0 GiB available, room for 5 more workers
Workers  2 (min 1, max 5)

Workflow  Running  Waiting  Oldest wait
Orders          3        0

Worker  State  Jobs  CPU   Memory      Up     Runner
w-1     ready  3/10  12%  1.0 GiB  10 min  connected
w-2     ready  0/10  12%  1.0 GiB  10 min  connected

Webhook processor  State  Jobs  CPU   Memory      Up
hook-1             ready        12%  1.0 GiB  10 min

Because of steady. [steady]
"""
    assert screen(shown) == expected


def test_a_drain_during_a_rollout():
    shown = status(
        daemon=replace(RUNNING, rollout="Replacing w-1 (1 of 2)"),
        reason=Reason.ROLLOUT,
        queue=QueueReading(1200, 3, 2.04),
        workers=(
            worker("w-1", WorkerState.CORDONED, note="waiting for 3 executions to finish"),
            worker("w-2", WorkerState.STARTING, active_jobs=0, age_seconds=2, note="booting"),
        ),
    )
    expected = """
shop  daemon running for 2 h

Queue    1,200 waiting, 3 running, oldest 2 s
CPU      37% of 4 cores (limit 85%)
Memory   6.0 GiB available, room for 5 more workers
Workers  1 (min 1, max 5)
Rollout  Replacing w-1 (1 of 2)

Worker  State     Jobs  CPU   Memory      Up
w-1     draining  3/10  12%  1.0 GiB  10 min
w-2     starting  0/10  12%  1.0 GiB     2 s
w-1: waiting for 3 executions to finish
w-2: booting

Because of rollout. [rollout]
"""
    assert screen(shown) == expected


def test_a_stack_in_trouble():
    name = f"{MARKUP}\x1b[2J"
    waited_for = (Execution(7, "a1", name, None, 41.0), Execution(9, "b2", None, None, 3.0))
    shown = status(
        queue=QueueReading(15, 8, 12.0, lost=6),
        mains=(worker("main-1", health=Health.HUNG, memory_limit_used=0.93),),
        workflows=(WorkflowLoad("a1", name, 15, 1, 0, 12.0), WorkflowLoad("b2", None, 0, 0, 1)),
        workers=(
            worker(state=WorkerState.CORDONED, active_jobs=1, executions=waited_for),
            worker("w-2", active_jobs=1, runner_connected=False),
        ),
        processors=(worker("hook-1", concurrency=None, health=Health.HUNG, memory_limit_used=0.9),),
        incidents=[
            Event(EventKind.WORKER_CRASHED, "w-9 was killed.", at=time.time() - 4 * 86400),
            Event(EventKind.WORKER_CRASHED, f"w-3 died in {MARKUP}.", at=time.time() - 7200),
        ],
    )
    expected = r"""
shop  daemon running for 2 h

Main     does not answer, uses 1.0 GiB, which is 93% of its memory limit
Queue    15 waiting, 2 running, oldest 12 s, 6 lost with a dead worker
CPU      37% of 4 cores (limit 85%)
Memory   6.0 GiB available, room for 5 more workers
Workers  1 (min 1, max 5)

Workflow                     Running  Waiting  Oldest wait
[/red][link=x]:fire:\x1b[2J        1       15         12 s
b2                                 1        0

Worker  State     Jobs  CPU   Memory      Up         Runner
w-1     draining  1/10  12%  1.0 GiB  10 min
w-2     ready     1/10  12%  1.0 GiB  10 min  not connected

Webhook processor  State            Jobs  CPU   Memory      Up
hook-1             does not answer        12%  1.0 GiB  10 min
w-1 waits for:
  execution 7 of "[/red][link=x]:fire:\x1b[2J", running for 41 s
  execution 9 of workflow b2, running for 3 s
hook-1 uses 90% of its memory limit.

Because of steady. [steady]

Latest incidents (`n8n-scaler history --problems` has all)
2 h ago  w-3 died in [/red][link=x]:fire:.
"""
    assert screen(shown) == expected


def test_stopped_workers():
    states = (WorkerState.PARKED, WorkerState.STOPPED, WorkerState.OUT_OF_MEMORY)
    shown = status(
        reason=Reason.PAUSED,
        workers=tuple(Worker(f"w-{n}", state, 10) for n, state in enumerate(states, 1)),
        overrides=Overrides(paused=True, source="the schedule 'night'"),
        remote_workers=2,
    )
    expected = """
shop  daemon running for 2 h

Queue    0 waiting, 3 running
CPU      37% of 4 cores (limit 85%)
Memory   6.0 GiB available, room for 5 more workers
Workers  0 (min 1, max 5), set by the schedule 'night', and 2 elsewhere, paused

Worker  State                    Jobs  CPU  Memory  Up
w-1     stopped (parked)
w-2     stopped (on purpose)
w-3     stopped (out of memory)

Because of paused. [paused]
"""
    assert screen(shown) == expected


@pytest.mark.parametrize(
    ("pid", "title"), [(None, "daemon not running"), (77, "daemon (pid 77) does not answer")]
)
def test_no_daemon(pid, title):
    expected = f"""
shop  {title}

Queue    0 waiting, 3 running
CPU      37% of 4 cores (limit 85%)
Memory   6.0 GiB available, room for 5 more workers
Workers  1 (min 1, max 5)

Worker  State  Jobs  CPU   Memory      Up
w-1     ready  3/10  12%  1.0 GiB  10 min

Nothing is scaling. The daemon would say:
Because of steady. [steady]
"""
    assert screen(status(daemon=DaemonStatus(False, unresponsive_pid=pid))) == expected


@pytest.mark.parametrize(
    ("host", "cpu", "memory"),
    [
        (
            replace(HOST, cpu_percent=None),
            "? of 4 cores (limit 85%)",
            "6.0 GiB available, room for 5 more workers",
        ),
        (None, "unknown", "unknown"),
    ],
    ids=["local", "remote engine"],
)
def test_unknown_is_never_shown_as_zero(host, cpu, memory):
    unread = worker(active_jobs=None, memory_bytes=None, cpu_percent=None)
    expected = f"""
shop  daemon running for 2 h

Queue    unknown
CPU      {cpu}
Memory   {memory}
Workers  1 (min 1, max 5)

Worker  State  Jobs  CPU  Memory      Up
w-1     ready  ?/10               10 min

Because of steady. [steady]
"""
    assert screen(status(queue=None, host=host, workers=(unread,))) == expected


def test_a_workflow_behind_a_backlog_is_named_with_the_cure():
    batch = WorkflowLoad("b", MARKUP, waiting=300, jobs=3, oldest_wait_seconds=60)
    quiet = WorkflowLoad("q", "Orders", waiting=1, jobs=0, oldest_wait_seconds=20)

    text = " ".join(screen(status(workflows=(batch, quiet))).split())

    assert f'A job of "Orders" waited 20 s behind a backlog of "{MARKUP}". To let quiet' in text


def test_the_json_has_the_public_keys():
    shown = status(
        workers=(
            worker(
                state=WorkerState.CORDONED, executions=(Execution(7, "a1", "Orders", None, 2.0),)
            ),
        ),
        mains=(worker("main-1", health=Health.UP),),
        workflows=(WorkflowLoad("a1", "Orders", 4, 2, 1, 9.0),),
        processors=(Worker("hook-1", WorkerState.STOPPED, None),),
        containers=[container("w-1", "r-1")],
    )
    document = json.loads(json.dumps(shown.as_json()))
    (processor,) = document.pop("webhook_processors")
    assert (processor["concurrency"], processor["stop_cause"]) == (0, "on_purpose")
    assert document == {
        "project": "shop",
        "daemon": {
            "running": True,
            "pid": 77,
            "uptime_seconds": 7200,
            "reading_age_seconds": 0.5,
            "rollout": None,
        },
        "queue": {"waiting": 0, "active": 3, "oldest_wait_seconds": 0, "lost": 0},
        "host": {
            "cores": 4,
            "cpu_percent": 37,
            "cpu_limit_percent": 85,
            "memory_total_bytes": 8 * GIB,
            "memory_available_bytes": 6 * GIB,
            "memory_spare_bytes": 6 * GIB - Settings().limits.memory_reserve,
            "worker_budget_bytes": GIB,
        },
        "database": {"free_connections": None},
        "bounds": {"min": 1, "max": 5, "set_by": None},
        "paused": False,
        "advice": None,
        "workers": [
            {
                "name": "w-1",
                "state": "draining",
                "extra": False,
                "concurrency": 10,
                "active_jobs": 3,
                "memory_bytes": GIB,
                "cpu_percent": 12,
                "age_seconds": 600,
                "stop_cause": None,
                "sidecars": ["r-1"],
                "note": None,
                "memory_limit_percent": None,
                "runner_connected": None,
                "health": None,
                "executions": [
                    {
                        "id": 7,
                        "workflow_id": "a1",
                        "workflow_name": "Orders",
                        "running_seconds": 2.0,
                    }
                ],
            }
        ],
        "remote_workers": 0,
        "main": {
            "name": "main-1",
            "state": "up",
            "memory_bytes": GIB,
            "memory_limit_percent": None,
            "age_seconds": 600,
        },
        "workflows": [
            {"id": "a1", "name": "Orders", "waiting": 4, "running": 3, "oldest_wait_seconds": 9.0}
        ],
        "incidents": [],
        "forecast": None,
        "decision": {"action": "hold", "reason": "steady", "message": "Because of steady."},
    }
    assert status(daemon=DaemonStatus(False)).as_json()["daemon"] == {"running": False}
    frozen = status(daemon=DaemonStatus(False, unresponsive_pid=77))
    assert frozen.as_json()["daemon"] == {"running": False, "unresponsive_pid": 77}


def test_a_long_name_folds_and_leaves_the_numbers_whole():
    text = screen(status(workers=(worker("q" * 120, active_jobs=10),)))
    assert max(map(len, text.splitlines())) <= 80
    assert "q" * 120 in "".join(re.findall(r"^q+", text, re.M))
    assert re.search(r"ready +10/10 +12% +1\.0 GiB", text)


def test_text_that_looks_like_markup_stays_text(watching):
    named = replace(worker(MARKUP), note=MARKUP)
    shown = status(MARKUP, workers=(named,), overrides=Overrides(source=MARKUP), message=MARKUP)
    # The project, who steers, the worker, its name and note, and the decision.
    assert screen(shown).count(MARKUP) == 6
    assert MARKUP in watching(shown).out
    assert MARKUP in watching(shown, ScalerError(MARKUP)).err


def test_watch_fits_80_columns_and_honours_no_color(watching):
    readings = [status(queue=QueueReading(waiting, 20)) for waiting in (0, 600, 1200)]
    assert COLOUR.search(watching(*readings, FORCE_COLOR="1").out)
    plain = watching(*readings, FORCE_COLOR="1", NO_COLOR="1").out
    assert not COLOUR.search(plain)
    text = ESCAPE.sub("\n", re.sub(r"\x1b\[[\d;]*m", "", plain))
    assert max(map(len, text.splitlines())) <= 80
    assert re.search("Queue +▁▅█ +1,200 waiting, 20 running", text)


def test_in_a_pipe_watch_prints_a_line_a_reading_and_outlasts_a_failure(watching):
    printed = watching(status(), ScalerError("Docker does not answer."), status(queue=None))
    first, second = printed.out.splitlines()
    assert "waiting=0 active=3 workers=1 cpu=37.0 [steady]" in first
    assert "waiting=? active=?" in second
    assert printed.err == "Docker does not answer.\n"


def test_watch_prints_json_lines_even_on_a_terminal(watching):
    printed = watching(status(), as_json=True, FORCE_COLOR="1")
    assert printed.out == json.dumps(status().as_json()) + "\n"


def test_a_failure_of_the_first_reading_ends_watch(watching):
    with pytest.raises(ScalerError):
        watching(ScalerError("No stack."))


def test_the_next_expected_load_is_shown():
    load = ExpectedLoad(time.time() + 7200, 7195, 1200, "every 24 h")
    assert "Forecast  about 1,200 jobs in 2 h; they come every 24 h" in screen(
        status(expected=(load,))
    )
