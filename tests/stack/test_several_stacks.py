"""Two stacks on one host, with stand-ins for n8n."""

import json

import psutil
import pytest

from tests.support.stand_in import StandIn, n8n, redis_server
from tests.support.waiting import assert_stays, wait_until


@pytest.fixture
def projects(own_stack):
    services = {"worker": n8n("worker"), "redis": redis_server()}
    return [own_stack(StandIn).up(services) for _ in range(2)]


def test_status_shows_every_stack(projects, own_stack, make_scaler):
    first, second = projects
    single = own_stack(StandIn).up({"main": n8n(env={"EXECUTIONS_MODE": None})})
    second.enqueue(2)
    make_scaler(first.name).start()
    cli = make_scaler(None)

    found = {
        each["project"]: each for each in json.loads(cli.run("status", "--all", "--json").stdout)
    }
    shown = cli.run("status", "--all").stdout

    assert found[first.name]["daemon"]["running"] and not found[second.name]["daemon"]["running"]
    assert found[second.name]["queue"]["waiting"] == 2
    assert "not in queue mode" in found[single.name]["error"]
    assert all(project.name in shown for project in (first, second, single))
    assert cli.run("status", "--all", "--watch").returncode == 2


@pytest.mark.long
def test_two_bursts_get_one_worker_where_there_is_room_for_one(projects, make_scaler):
    # Large, so that whatever else runs here does not change the count.
    budget = (available := psutil.virtual_memory().available) // 4
    config = (
        f'workers.memory = "{budget}b"\nlimits.cpu_percent = 100\n'
        f'limits.memory_reserve = "{available - int(3.5 * budget)}b"'
    )
    scalers = [make_scaler(project.name) for project in projects]
    for scaler in scalers:
        scaler.start(config)

    for project in projects:
        project.enqueue(40)

    def workers():
        return sum(len(project.containers("worker", stopped=True)) for project in projects)

    wait_until(lambda: workers() > 2)
    for scaler in scalers:
        scaler.wait_for_reason("memory_low")
    assert_stays(lambda: workers() == 3, 2)
