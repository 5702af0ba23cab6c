import yaml

from n8n_scaler.export.helm import render
from n8n_scaler.policy.timers import timeout_needed
from tests.support import shapes
from tests.support.described_stack import sound_facts


def values_of(**changes):
    facts = sound_facts(**changes)
    text = render(facts.stack, facts.settings, facts.capacity, facts.database.longest_execution)
    assert not [secret for secret in shapes.SECRETS if secret in text]
    return yaml.safe_load(text)


def test_values_follow_the_stack_and_the_config():
    env = {"QUEUE_BULL_PREFIX": "a: #b", "QUEUE_BULL_REDIS_DB": "2", "QUEUE_BULL_REDIS_TLS": "1"}
    values = values_of(env=env, concurrency=7, webhook=True, config="[workers]\nmin = 0\nmax = 9")

    keda = values["keda"]["worker"]
    assert (keda["minReplicaCount"], keda["maxReplicaCount"]) == (0, 9)
    assert keda["triggers"][0]["metadata"] == {
        "address": "",
        "listName": "a: #b:jobs:wait",
        "listLength": "7",
        "databaseIndex": "2",
        "enableTLS": "true",
        "passwordFromEnv": "QUEUE_BULL_REDIS_PASSWORD",
    }
    assert keda["triggers"][1]["metadata"]["listName"] == "a: #b:jobs:active"
    assert values["queueMode"] == {"enabled": True, "workerReplicaCount": 1, "workerConcurrency": 7}
    assert values["redis"] == {
        "database": 2,
        "prefix": "a: #b",
        "tls": True,
        "worker": {"timeout": 300},
    }
    assert values["webhookProcessor"] == {"enabled": True, "replicaCount": 1}
    assert values["taskRunners"] == {"enabled": True}


def test_timers_outlast_the_longest_execution_and_the_pre_stop_hook():
    values = values_of(timers=None, longest=1000)

    timeout = values["redis"]["worker"]["timeout"]
    assert timeout == timeout_needed(1000)
    assert values["lifecycle"]["worker"]["terminationGracePeriodSeconds"] > timeout + 2 + 10


def test_an_open_redis_gets_no_login():
    values = values_of(env={"QUEUE_BULL_REDIS_PASSWORD": None})
    assert "passwordFromEnv" not in values["keda"]["worker"]["triggers"][0]["metadata"]
