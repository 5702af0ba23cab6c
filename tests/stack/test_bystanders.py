"""What is not known to be n8n's is never copied, restarted or taken over."""

import json
import os
import shutil
import subprocess

from tests.support import shapes
from tests.support.environment import REPOSITORY
from tests.support.invariants import EAGER, runners_by_worker
from tests.support.stand_in import StandIn, bystander
from tests.support.waiting import wait_until


def runs(stack, *services):
    found = stack.containers(*services, stopped=True)
    return [(each.name, each.attrs["State"]["StartedAt"]) for each in found]


def test_one_env_file_for_every_service_makes_no_runner_of_the_stores(stack, scaler):
    def share_variables(definition):
        shared = definition["services"]["runner"]["environment"]
        for service in definition["services"].values():
            service["environment"] = service.get("environment", {}) | shared

    vpn = bystander(network_mode="service:worker")
    stack.start(runner=True, services={"vpn": vpn}, edit=share_variables)
    others = ("postgres", "redis", "sink", "main", "vpn")
    before = runs(stack, *others)
    scaler.start(EAGER)

    scaler.run("scale", "2", check=True)
    stack.wait_workers(2)
    wait_until(lambda: list(runners_by_worker(stack).values()) == [1, 1], what="a runner each")

    assert runs(stack, *others) == before
    sidecars = [worker["sidecars"] for worker in scaler.status()["workers"]]
    assert sidecars == [[f"{stack.name}-runner-1"], [f"{stack.name}-runner-2"]]
    findings = json.loads(scaler.run("doctor", "--json").stdout)["findings"]
    about_runners = [each for each in findings if each["code"].startswith("runner_")]
    assert [each["message"].split()[0] for each in about_runners] == ["runner"]
    stack.burst(4, 0, "code")
    stack.assert_nothing_lost()


def test_a_second_copy_of_the_reference_stack_is_a_project_of_its_own(own_stack, tmp_path):
    first = own_stack(StandIn)
    service = bystander(environment={"KEY": "${N8N_ENCRYPTION_KEY}"}, ports=["127.0.0.1::80"])
    service |= {"volumes": ["data:/data"], "stop_signal": "SIGKILL"}
    definition = {"name": first.name, "services": {"nginx": service}, "volumes": {"data": {}}}
    (first.folder / "compose.yaml").write_text(json.dumps(definition))
    shutil.copy(REPOSITORY / "compose/up", first.folder)
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("COMPOSE_") and value not in shapes.SECRETS
    }

    def up(folder):
        subprocess.run([folder / "up"], env=env, check=True, capture_output=True)
        lines = (folder / ".env").read_text().split()
        return dict(line.split("=") for line in lines).get("COMPOSE_PROJECT_NAME", first.name)

    def name_of_copy(folder, *left_out):
        shutil.copytree(first.folder, folder, ignore=shutil.ignore_patterns(*left_out))
        project = own_stack(StandIn)
        project.name = up(folder)
        assert up(folder) == project.name
        return project.name

    assert up(first.folder) == first.name
    before = runs(first)
    names = {name_of_copy(tmp_path / "clean", ".env"), name_of_copy(tmp_path / "whole")}
    assert len(names - {first.name}) == 2
    assert (up(first.folder), runs(first)) == (first.name, before)

    first.compose("down")
    assert name_of_copy(tmp_path / "beside-data", ".env") != first.name
    assert up(first.folder) == first.name
