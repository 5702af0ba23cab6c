"""A worker-only project with its own daemon, on the first one's queue."""

import json

import pytest

from tests.support import shapes
from tests.support.invariants import EAGER
from tests.support.project import Project
from tests.support.waiting import assert_stays, wait_until


@pytest.fixture
def second(stack, tmp_path):
    project = Project(tmp_path)
    yield project
    project.down()


@pytest.mark.long
def test_two_daemons_share_a_burst_and_return_to_their_minimums(second, stack, make_scaler):
    stack.start(concurrency=5)
    worker = shapes.worker_service(concurrency=5)
    del worker["depends_on"], worker["volumes"]
    first_network = {"default": {"name": f"{stack.name}_default", "external": True}}
    definition = {"services": {"worker": worker}, "networks": first_network}
    (second.folder / "compose.json").write_text(json.dumps(definition))
    second.compose("--file", "compose.json", "up", "--detach")
    scalers = [make_scaler(project.name) for project in (stack, second)]
    for scaler in scalers:
        scaler.start(EAGER + "[workers]\nmax = 3")
    for scaler in scalers:
        scaler.wait_for_status(lambda status: status["remote_workers"] == 1)

    def workers():
        return [len(project.containers("worker", stopped=True)) for project in (stack, second)]

    # 17 jobs need four workers of five slots. Each daemon alone would add two.
    stack.burst(17, 14)
    wait_until(lambda: sum(workers()) == 4, what="four workers", explain=workers)
    assert_stays(lambda: sum(workers()) == 4, 5)

    with stack.steady(3, [("sleep", 0.2)]):
        wait_until(lambda: workers() == [1, 1], 90, "the minimums", explain=workers)
    stack.assert_nothing_lost()
    for scaler in scalers:
        scaler.stop()
