"""What a deploy stages, and what it refuses before anything changes."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from n8n_scaler.controller.deploy_plan import KEY, Refused, plan
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Process
from n8n_scaler.n8n.sidecars import Sidecar
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.interface import Definition
from tests.support.inspections import inspected

ENV = {KEY: "s3cret", "URL": "https://shop.example/x"}
NEXT = {"image": "n8nio/n8n:2.40.0", "image_id": "sha256:next"}
NEW_VARIABLE = {"env": ENV | {"NEW": "private"}}
ROLES = {"worker": Role.WORKER, "webhook": Role.WEBHOOK, "main": Role.MAIN}


def planned(bystander_of=None, unset=(), upgraded_main=None, **changes):
    """`upgraded_main` says whether a main that already runs the next version is up."""
    made = {name: inspected(name, env=ENV) for name in (*ROLES, "runner", "main_runner", "db")}
    if bystander_of:
        made["db"] = replace(made["db"], network_owner=made[bystander_of].id)
    if upgraded_main is not None:
        made["main"] = replace(made["main"], **NEXT)
    instances = [Instance(made[n], Process(role, [], ENV), {}.get) for n, role in ROLES.items()]
    owners = {"runner": "worker", "main_runner": "main"}
    sidecars = [Sidecar(made[name], frozenset([made[o].id])) for name, o in owners.items()]
    worker = instances[0]
    stack = Stack(
        "shop", (*made.values(),), (*instances,), (worker,), worker, (*sidecars,), None, None
    )
    same = Definition(worker.container.image, worker.container.image_id, {}, {}, ENV)
    files = SimpleNamespace(
        unset_variables=unset,
        defines=made.__contains__,
        definition=lambda name: replace(same, **changes.get(name, {})),
        is_redefined=lambda container: False,
    )
    return plan(stack, files, lambda main: upgraded_main)


@pytest.mark.parametrize(
    ("changes", "staged"),
    [
        ({"db": NEXT}, []),
        (dict.fromkeys(ROLES, NEXT) | {"upgraded_main": True}, ["webhook", "worker", "runner"]),
        ({"runner": {"image_id": None, "awaits_pull": True}}, ["worker", "runner"]),
        ({"runner": NEW_VARIABLE}, ["worker", "runner"]),
        ({"main": NEW_VARIABLE}, ["main", "main_runner"]),
        (dict.fromkeys(ROLES, NEXT), ["main", "main_runner", "webhook", "worker", "runner"]),
        (
            {"main": NEW_VARIABLE, "webhook": {"volumes_from": frozenset(["main"])}},
            ["main", "main_runner", "webhook"],
        ),
    ],
)
def test_a_service_is_staged_with_its_runners_and_the_main_first(changes, staged):
    assert [old.service for old in planned(**changes).olds] == staged


def test_the_plan_names_variables_but_not_their_values():
    assert planned(worker=NEW_VARIABLE).describe() == [
        "worker: variables NEW (stays on 2.38.5)",
        "runner: unchanged, but replaced along with a service that it is tied to",
    ]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"main": NEXT}, "different versions .main 2.40.0, webhook 2.38.5, worker 2.38.5"),
        ({"runner": {"image_id": None}}, "of runner is not here"),
        ({"worker": {"env": ENV | {"URL": None}}}, "worker would lose URL"),
        ({"worker": {"env": ENV | {"URL": "https:///x"}}, "unset": ["HOST"]}, "HOST is not set"),
        ({"main": {"env": ENV | {KEY: "other"}}}, f"main would lose its {KEY}"),
        ({"worker": NEW_VARIABLE, "runner": {"why_not_copyable": "A hook."}}, "A hook"),
        ({"worker": NEW_VARIABLE, "bystander_of": "worker"}, "shop-db-1 shares the network"),
        (
            dict.fromkeys(ROLES, NEXT) | {"upgraded_main": False},
            "on n8n 2.40.0 and does not answer",
        ),
    ],
)
def test_refusals(changes, words):
    with pytest.raises(Refused, match=f"{words}.*Nothing was changed"):
        planned(**changes)


def test_what_is_not_replaced_is_no_obstacle():
    hooked = {"why_not_copyable": "A hook."}
    assert planned(bystander_of="main", main=hooked, worker=NEW_VARIABLE).units
