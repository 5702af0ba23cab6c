import json
import time

import pytest

from n8n_scaler.doctor.checks import CHECKS, judge
from n8n_scaler.doctor.facts import DatabaseFacts, RedisFacts, has_deaf_shell
from n8n_scaler.domain.formatting import GIB, MIB
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.n8n.sizing import measure
from n8n_scaler.runtime.marks import Intent, Kind, Mark
from tests.support import shapes
from tests.support.described_stack import SOUND_REDIS, settings_of, sound_facts, sound_runtime

TIMEOUT, LIMIT = "N8N_GRACEFUL_SHUTDOWN_TIMEOUT", "N8N_CONCURRENCY_PRODUCTION_LIMIT"
KEY, NO_WEBHOOKS = "N8N_ENCRYPTION_KEY", "N8N_DISABLE_PRODUCTION_MAIN_PROCESS"
FILESYSTEM = {"N8N_DEFAULT_BINARY_DATA_MODE": "filesystem"}
SHARED = {"volumes": [f"n8n:{shapes.N8N_FOLDER}"]}
TASK_TIMEOUT, BUILTIN = "N8N_RUNNERS_TASK_TIMEOUT", "NODE_FUNCTION_ALLOW_BUILTIN"
SCHEDULER, PUBLICATION = "N8N_SCHEDULER_ENABLED", "N8N_USE_WORKFLOW_PUBLICATION_SERVICE"
VPN = {"image": "qmcgaw/gluetun", "environment": {"N8N_RUNNERS_AUTH_TOKEN": "shared"}}
OPEN_REDIS = {"redis": RedisFacts(info=SOUND_REDIS, needs_password=False)}
SMALL_HOST = {"host": HostReading(2, 4 * GIB, 3 * GIB - 100 * MIB, None)}
URI, EXTERNAL = "N8N_RUNNERS_TASK_BROKER_URI", {"N8N_RUNNERS_MODE": "external"}
JUST_STARTED = {"started_at": time.time() + 86400}
CRASHED = {"status": "exited", "fields": {"exit_code": 1}}
OUT_OF_MEMORY = {"exit_code": 137, "oom_killed": True}
PARKED = {"mark": Mark("shop-worker-1", Intent.PARKED, "no", 0)}
SCALING = {"N8N_WORKER_SERVICE_NAME": "worker", "SCALE_UP_QUEUE_THRESHOLD": "5"}


def main_is(**keys):
    return {"services": {"main": keys}}


def stop_all(stack):
    for service in stack["services"].values():
        service["status"] = "exited"


def beside_worker(uri):
    return runner_env(**{URI: uri}) | {
        "services": {"runner": {"network_mode": "service:worker"}},
        "worker_env": {"N8N_RUNNERS_BROKER_LISTEN_ADDRESS": None},
    }


def with_packages(*on_worker):
    files = {f"{shapes.N8N_FOLDER}/nodes/node_modules/{name}": "" for name in on_worker}
    return main_is(output="n8n-nodes-a\n@acme/n8n-nodes-b\nn8n-nodes-\x1b[2J\n") | {
        "worker": {"files": files}
    }


def tool(image, env=None, **keys):
    socket = ["docker.sock:/var/run/docker.sock"]
    return {"services": {"tool": {"image": image, "environment": env, "volumes": socket} | keys}}


def on_version(version, *services):
    return {"services": {name: {"image": f"n8nio/n8n:{version}"} for name in services}}


def stored_key(key):
    return {"files": {f"{shapes.N8N_FOLDER}/config": json.dumps({"encryptionKey": key})}}


def runner_env(**env):
    return {"edit": lambda stack: stack["services"]["runner"]["environment"].update(env)}


def with_service(name, service, **more):
    return {"services": {name: service | {"volumes": []} | more}}


def second_worker(env=None):
    return with_service("spare", shapes.worker_service(timers=300, env=env))


def launcher_file(**overrides):
    text = json.dumps({"task-runners": [{"runner-type": "javascript", "env-overrides": overrides}]})
    return {"services": {"runner": {"files": {"/etc/n8n-task-runners.json": text}}}}


def published(address):
    return {"services": {"redis": {"ports": [f"{address}:6380:6379"]}}}


def postgres_like(name):
    service = {"image": "postgres:17", "environment": {"PGDATA": "/var/lib/postgresql/data"}}
    return {name: service, "postgres": service}


# The finding, words that it must hold, a stack that has it, and a close one that does not.
# fmt: off
CASES = [
    ("warning grace_period_short", "stop_grace_period: 310s",
     {"timers": None, "longest": 1}, {"timers": 120}),
    ("error grace_period_short", "is unset",
     {"worker": {"stop_grace_period": None}, "longest": 1},
     {"worker": {"stop_grace_period": "303s"}}),
    ("warning grace_period_short", "stop_grace_period: 310s",
     {"worker": {"stop_grace_period": "302s"}}, {"worker": {"stop_grace_period": "-1s"}}),
    ("error execution_outlasts_shutdown", "took 10 min",
     {"longest": 600}, {"longest": None}),
    ("warning execution_outlasts_shutdown", "little to spare",
     {"longest": 290}, {"longest": 100}),
    ("error worker_timeout_overrides", "Remove QUEUE_WORKER_TIMEOUT",
     {"worker_env": {"QUEUE_WORKER_TIMEOUT": "90"}}, {"worker_env": {"QUEUE_WORKER_TIMEOUT": ""}}),
    ("warning worker_timeout_overrides", f'{TIMEOUT}: "200"',
     {"worker_env": {"QUEUE_WORKER_TIMEOUT": "200", TIMEOUT: None}}, {}),
    ("warning signal_not_passed", "exec n8n", {"readings": {"deaf_services": {"worker"}}}, {}),
    ("warning concurrency_overridden", "8 jobs at once, not 10",
     {"concurrency": 10, "worker_env": {LIMIT: "8"}},
     {"concurrency": 10, "worker_env": {LIMIT: "-1"}}),
    ("warning concurrency_limit_on_main", "does nothing on main",
     {"main_env": {LIMIT: "8"}}, {"worker_env": {LIMIT: "8"}}),
    ("info concurrency_limit_on_main", "does nothing", {"env": {LIMIT: "8"}}, {}),
    ("warning concurrency_low", "--concurrency=10", {"concurrency": 4}, {"concurrency": 5}),
    ("warning concurrency_low", f'{LIMIT}: "10"', {"worker_env": {LIMIT: "2"}}, {}),
    ("error lock_renewal_slow", "lapses",
     {"env": {"QUEUE_WORKER_LOCK_DURATION": "10000"}},
     {"env": {"QUEUE_WORKER_LOCK_DURATION": "10000", "QUEUE_WORKER_LOCK_RENEW_TIME": "0"}}),
    ("warning lock_renewal_slow", 'RENEW_TIME: "10000"',
     {"env": {"QUEUE_WORKER_LOCK_RENEW_TIME": "45000"}},
     {"env": {"QUEUE_WORKER_LOCK_RENEW_TIME": "30000"}}),
    *(("warning variable_invented", "--concurrency=8",
       {"worker_env": {name: "8"}}, {"worker_env": {LIMIT: "8"}})
      for name in ("N8N_WORKER_CONCURRENCY", "QUEUE_WORKER_CONCURRENCY",
                   "N8N_CONCURRENCY_PRODUCTION")),
    ("info variable_invented", "a concurrency of 8",
     {"worker_env": {"WORKER_CONCURRENCY": "8"}, "concurrency": 8},
     {"worker_env": {"N8N_RUNNERS_MAX_CONCURRENCY": "20"}}),
    ("warning variable_invented", "Set QUEUE_BULL_PREFIX",
     {"env": {"QUEUE_BULL_REDIS_PREFIX": "a"}},
     {"env": {"QUEUE_BULL_REDIS_PREFIX": "a", "QUEUE_BULL_PREFIX": "a"}}),
    ("warning variable_removed", "main and worker",
     {"env": {"QUEUE_WORKER_MAX_STALLED_COUNT": "3"}},
     {"env": {"QUEUE_WORKER_MAX_STALLED_COUNT": "3"}, "runner": False,
      **on_version("1.123.0", "main", "worker")}),
    ("info variable_deprecated", "N8N_RUNNERS_ENABLED",
     {"env": {"N8N_RUNNERS_ENABLED": "true"}},
     {"env": {"N8N_RUNNERS_ENABLED": "true"}, "runner": False,
      **on_version("1.123.0", "main", "worker")}),
    ("error encryption_key_mismatch", "worker has another",
     {"worker_env": {KEY: "another-secret"}}, {"worker_env": {KEY: f'"{shapes.ENCRYPTION_KEY}"'}}),
    ("error encryption_key_mismatch", "worker has another",
     {"main_env": {KEY: None}, "services": {"main": stored_key("another-secret")}},
     {"main_env": {KEY: None}, "services": {"main": stored_key(shapes.ENCRYPTION_KEY)}}),
    ("error encryption_key_mismatch", "refuses to start",
     {"worker": stored_key("another-secret")}, {"worker": stored_key(shapes.ENCRYPTION_KEY)}),
    ("error encryption_key_missing", "worker has no",
     {"worker_env": {KEY: None}},
     {"worker_env": {KEY: None, f"{KEY}_FILE": "/run/secrets/key"},
      "worker": {"files": {"/run/secrets/key": f"{shapes.ENCRYPTION_KEY}\n"}}}),
    ("error version_mismatch", "webhook runs n8n 2.1.0",
     {"webhook": True, **on_version("2.1.0", "webhook")}, {"webhook": True}),
    ("error version_old", "1.83.2",
     {"runner": False, **on_version("1.83.2", "main", "worker")},
     {"runner": False, **on_version("1.100.0", "main", "worker")}),
    ("error not_queue_mode", 'EXECUTIONS_MODE: "queue"',
     {"main_env": {"EXECUTIONS_MODE": None}}, {"main_env": {"EXECUTIONS_MODE": "'queue'"}}),
    ("warning not_queue_mode", "worker is not", {"worker_env": {"EXECUTIONS_MODE": None}}, {}),
    ("error queue_mismatch", 'QUEUE_BULL_PREFIX: "bull"',
     {"worker_env": {"QUEUE_BULL_PREFIX": "n8n"}}, {"env": {"QUEUE_BULL_PREFIX": "n8n"}}),
    ("error queue_mismatch", 'QUEUE_BULL_REDIS_DB: "2"',
     {"main_env": {"QUEUE_BULL_REDIS_DB": "2"}}, {"main_env": {"QUEUE_BULL_REDIS_DB": "0"}}),
    ("error queue_mismatch", "QUEUE_BULL_REDIS_HOST",
     {"worker_env": {"QUEUE_BULL_REDIS_HOST": "redis://:another-secret@cache"}},
     {"worker_env": {"QUEUE_BULL_REDIS_HOST": "shop-redis-1"}}),
    ("warning worker_on_other_queue", "spare has",
     second_worker({"QUEUE_BULL_PREFIX": "old"}), second_worker()),
    ("info worker_not_scaled", "spare is",
     second_worker() | {"config": "workers.services = 'worker'"}, second_worker()),
    ("error database_mismatch", 'DB_POSTGRESDB_DATABASE: "n8n"',
     {"worker_env": {"DB_POSTGRESDB_DATABASE": "other"}},
     {"worker_env": {"DB_POSTGRESDB_DATABASE": None}}),
    ("error database_mismatch", 'DB_POSTGRESDB_HOST: "postgres"',
     {"worker_env": {"DB_POSTGRESDB_HOST": "other"}, "services": postgres_like("other")},
     {"worker_env": {"DB_POSTGRESDB_HOST": "shop-postgres-1"}}),
    ("info database_host_differs", "pooler",
     {"worker_env": {"DB_POSTGRESDB_HOST": "pgbouncer"},
      "services": {"pgbouncer": {"image": "edoburu/pgbouncer"}}}, {}),
    ("error redis_unreadable", "Start it",
     {"readings": {"redis": RedisFacts(problem="Redis is not running. Start it.")}}, {}),
    ("info redis_unchecked", "+info", {"readings": {"redis": RedisFacts()}}, {}),
    ("error redis_eviction", "--maxmemory-policy noeviction",
     {"info": {"maxmemory_policy": "allkeys-lru"}}, {}),
    ("warning redis_eviction", "volatile-lru",
     {"info": {"maxmemory_policy": "volatile-lru", "maxmemory": 0}}, {"info": {"maxmemory": 0}}),
    ("warning redis_no_append_only", "--appendonly yes", {"info": {"aof_enabled": 0}}, {}),
    ("warning redis_memory", "--maxmemory 512mb",
     {"info": {"used_memory": 210 * MIB}}, {"info": {"used_memory": 200 * MIB}}),
    ("error redis_memory", "mem_limit: 128m",
     {"info": {"used_memory": 63 * MIB}, "services": {"redis": {"mem_limit": 64 * MIB}}},
     {"services": {"redis": {"mem_limit": 64 * MIB}}}),
    ("error redis_exposed", "127.0.0.1:6380:6379",
     published("0.0.0.0") | {"readings": OPEN_REDIS},
     published("127.0.0.1") | {"readings": OPEN_REDIS}),
    ("error redis_exposed", "6380", published("::") | {"readings": OPEN_REDIS}, published("::")),
    ("error sqlite", "main and worker", {"env": {"DB_TYPE": None}}, {}),
    ("warning database_connections", "5 workers, 52 connections",
     {"worker_env": {"DB_POSTGRESDB_POOL_SIZE": "10"},
      "readings": {"database": DatabaseFacts(connections=(4, 51))}},
     {"worker_env": {"DB_POSTGRESDB_POOL_SIZE": "10"},
      "readings": {"database": DatabaseFacts(connections=(4, 52))}}),
    ("warning database_connections", "max_connections=200",
     {"readings": {"database": DatabaseFacts(connections=(95, 100))}},
     {"readings": {"database": DatabaseFacts(connections=(95, 100))}, "config": "workers.max = 2"}),
    ("error database_full", "max_connections=200",
     {"readings": {"database": DatabaseFacts(full=True)}}, {}),
    ("info database_unchecked", "12 connections", {"readings": {"database": DatabaseFacts()}}, {}),
    ("error database_down", "up -d postgres", {"services": {"postgres": {"status": "exited"}}}, {}),
    ("error binary_data_filesystem", 'MODE: "database"',
     {"env": FILESYSTEM}, {"env": {"N8N_DEFAULT_BINARY_DATA_MODE": "database"}}),
    ("warning binary_data_filesystem", "one folder", {"env": FILESYSTEM, "worker": SHARED}, {}),
    ("warning shared_n8n_folder", "main and worker",
     {"worker": SHARED}, {"worker": {"volumes": [f"own:{shapes.N8N_FOLDER}", "n8n:/files"]}}),
    ("warning shared_n8n_folder", "containers of worker",
     {"workers": 2, "runner": False, "worker": {"volumes": ["home:/home/node"]}},
     {"workers": 2, "runner": False}),
    ("error second_main", "service a-worker:\n  command: worker",
     with_service("a-worker", shapes.n8n_service()),
     with_service("a-worker", shapes.n8n_service(), status="exited")),
    ("error second_main", "replicas: 1",
     {"services": {"main": {"deploy": {"replicas": 2}}}},
     {"services": {"main": {"deploy": {"replicas": 2}}},
      "main_env": {"N8N_MULTI_MAIN_SETUP_ENABLED": "true"}}),
    ("warning scheduler_half_on", 'PUBLICATION_SERVICE: "true"',
     {"env": {"N8N_SCHEDULER_ENABLED": "true"}},
     {"env": {"N8N_SCHEDULER_ENABLED": "true", "N8N_USE_WORKFLOW_PUBLICATION_SERVICE": "1"}}),
    ("warning scheduler_half_on", 'N8N_SCHEDULER_ENABLED: "true"',
     {"env": {"N8N_USE_WORKFLOW_PUBLICATION_SERVICE": "true"}}, {}),
    ("error webhooks_unserved", "command: webhook",
     {"main_env": {NO_WEBHOOKS: "true"}}, {"main_env": {NO_WEBHOOKS: "true"}, "webhook": True}),
    ("error webhooks_unserved", "up -d webhook",
     {"main_env": {NO_WEBHOOKS: "true"}, "webhook": True,
      "services": {"webhook": {"status": "exited"}}}, {}),
    ("warning manual_runs_on_main", 'TO_WORKERS: "true"',
     {"main_env": {"OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS": "1"}},
     {"worker_env": {"OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS": None}}),
    ("error runner_missing", "http://worker:5679",
     {"runner": False, "worker_env": EXTERNAL}, {"runner": False}),
    ("error runner_missing", "Add a service",
     runner_env(**{URI: "http://main:5679"}) | {"main_env": EXTERNAL}, {}),
    *(("error runner_cannot_connect", f'{URI}: "http://worker:5679"',
       runner_env(**{URI: uri}), runner_env(**{URI: "shop-worker-1:5679/"}))
      for uri in ("http://n8n-worker:5679", "http://localhost:5679", "http://main:5679", "",
                  "http://worker:5678", "http://worker", "http://a:another-secret@b:5679")),
    ("error runner_cannot_connect", "Put runner on a network of worker",
     {"services": {"runner": {"fields": {"networks": {}}}}}, {}),
    ("error runner_cannot_connect", f'{URI}: "http://127.0.0.1:5679"',
     beside_worker("http://worker:5679"), beside_worker("http://localhost:5679")),
    ("error main_down", "is stopped", main_is(status="exited"), {}),
    ("error main_down", "ran out of memory", main_is(status="exited", fields=OUT_OF_MEMORY), {}),
    ("error main_down", "keeps crashing", main_is(status="restarting"), {}),
    ("error main_down", "keeps crashing",
     main_is(serving=False, fields=JUST_STARTED | {"restart_count": 3}),
     main_is(fields=JUST_STARTED | {"restart_count": 3})),
    ("error main_down", "does not answer",
     main_is(serving=False), main_is(serving=False, fields=JUST_STARTED)),
    ("error main_down", "docker unpause shop-main-1", main_is(status="paused"), {}),
    ("info main_starting", "just started", main_is(serving=False, fields=JUST_STARTED), {}),
    ("error workers_down", "up -d worker",
     {"worker": {"status": "exited"}}, {"worker": {"status": "exited"}, **second_worker()}),
    ("error workers_down", "logs --tail 50 worker",
     {"worker": CRASHED}, {"worker": {"status": "exited", "fields": PARKED}}),
    ("error workers_down", "docker unpause", {"worker": {"status": "paused"}}, {}),
    ("info workers_parked", "status", {"worker": {"status": "exited", "fields": PARKED}}, {}),
    ("error stack_stopped", "docker compose up -d", {"edit": stop_all}, {}),
    ("error community_node_missing", "lacks: @acme/n8n-nodes-b. ",
     with_packages("n8n-nodes-a"), with_packages("n8n-nodes-a", "@acme/n8n-nodes-b")),
    ("error community_node_missing", "n8n-scaler restart",
     with_packages() | {"env": {"N8N_REINSTALL_MISSING_PACKAGES": "true"}},
     with_packages() | {"env": {"N8N_COMMUNITY_PACKAGES_ENABLED": "false"}}),
    ("warning depends_on_missing", "depends_on: [redis, postgres]",
     {"worker": {"depends_on": None}}, {"worker": {"depends_on": ["main"]}}),
    ("warning depends_on_missing", "depends_on: [postgres]",
     {"worker": {"depends_on": ["redis"]}},
     {"worker": {"depends_on": ["redis"]}, "env": {"DB_POSTGRESDB_HOST": "managed.test"}}),
    ("error other_autoscaler", "docker rm --force shop-tool-1",
     tool("shop-n8n-autoscaler"), tool("shop-n8n-autoscaler", volumes=[])),
    ("error other_autoscaler", "another autoscaler",
     tool("python", SCALING), tool("python", SCALING | {"N8N_WORKER_SERVICE_NAME": "other"})),
    ("error other_autoscaler", "another autoscaler",
     tool("shop-autoscaler", SCALING) | {"env": SCALING},
     tool("amir20/dozzle", SCALING) | {"env": SCALING}),
    *(("error other_autoscaler", "another autoscaler", tool("python", SCALING), harmless)
      for harmless in (tool("containrrr/watchtower", SCALING), tool("traefik:3", SCALING),
                       tool("portainer/portainer-ce", SCALING),
                       tool("shop-autoscaler", SCALING, entrypoint=["n8n-scaler", "run"]),
                       tool("autoscaler", SCALING | {"COMPOSE_PROJECT_NAME": "other"}),
                       tool("autoscaler", status="exited"))),
    ("error runner_missing", "up -d runner", {"services": {"runner": {"status": "exited"}}}, {}),
    ("error runner_address_shared", "min = 3",
     {"workers": 3, "services": {"runner": {"deploy": {"replicas": 3}}}}, second_worker()),
    ("error runner_cannot_connect", 'ADDRESS: "0.0.0.0"',
     {"worker_env": {"N8N_RUNNERS_BROKER_LISTEN_ADDRESS": None}}, {}),
    ("error runner_token_mismatch", "worker and runner",
     runner_env(N8N_RUNNERS_AUTH_TOKEN="another-secret"), {}),
    ("warning runner_version_mismatch", "is version 2.0.1",
     {"services": {"runner": {"image": "n8nio/runners:2.0.1"}}}, {}),
    ("warning runner_concurrency_low", "service runner:",
     {"concurrency": 20}, {"concurrency": 20, **runner_env(N8N_RUNNERS_MAX_CONCURRENCY="20")}),
    ("warning runner_concurrency_low", "service worker:",
     {"concurrency": 20, "runner": False},
     {"concurrency": 20, "runner": False, "env": {"N8N_RUNNERS_MAX_CONCURRENCY": "20"}}),
    ("info runner_task_timeout", f'{TASK_TIMEOUT}: "300"', {}, runner_env(**{TASK_TIMEOUT: "90"})),
    ("warning runner_task_timeout", "worker allows 900 s",
     {"env": {TASK_TIMEOUT: "900"}},
     {"env": {TASK_TIMEOUT: "900"}, **launcher_file(**{TASK_TIMEOUT: 900})}),
    ("warning runner_modules_blocked", f'"{BUILTIN}": "fs, crypto"',
     {"env": {BUILTIN: "fs, crypto"}, **runner_env(**{BUILTIN: "*"}),
      **launcher_file(**{BUILTIN: "crypto"})},
     {"env": {BUILTIN: "fs, crypto"}, **launcher_file(**{BUILTIN: "crypto,fs"})}),
    ("warning runner_disabled", 'N8N_RUNNERS_ENABLED: "true"',
     {"runner": False, "env": {"N8N_RUNNERS_MODE": "external"},
      **on_version("1.123.0", "main", "worker")},
     {"runner": False, **on_version("1.123.0", "main", "worker")}),
    ("warning variable_too_new", "Set WEBHOOK_URL",
     {"runner": False, "env": {"N8N_WEBHOOK_URL": "x"}, **on_version("2.20.0", "main", "worker")},
     {"env": {"N8N_WEBHOOK_URL": "x"}}),
    ("info worker_pool_ignored", "default queue",
     {"env": {"N8N_WORKER_POOL_NAME": "gpu"}},
     {"runner": False, "env": {"N8N_WORKER_POOL_NAME": "gpu", "N8N_WORKER_POOLS_ENABLED": "true"},
      **on_version("2.39.0", "main", "worker")}),
    ("warning scheduler_half_on", f'{PUBLICATION}: "true"',
     {"runner": False, "env": {SCHEDULER: "true", PUBLICATION: "false"},
      **on_version("2.40.0", "main", "worker")},
     {"runner": False, "env": {SCHEDULER: "true"}, **on_version("2.40.0", "main", "worker")}),
    ("warning network_shared", "vpn shares the network of worker",
     {"services": {"vpn": VPN | {"network_mode": "service:worker"}}},
     {"services": {"vpn": VPN, "runner": {"network_mode": "service:worker"}}}),
    ("warning not_copyable", "cannot copy runner. It has a hook.\nRemove it.",
     {"services": {"runner": {"not_copyable": "It has a hook. Remove it."}}},
     {"services": {"postgres": {"not_copyable": "It has a hook. Remove it."}}}),
    ("warning host_remote", "another host", {"host": None}, {}),
    ("info database_unchecked", "refuses the login",
     {"readings": {"database": DatabaseFacts(problem="it refuses the login")}}, {}),
    ("info runner_internal", "external", {"runner": False}, {}),
    ("warning host_memory_short", "4 workers, but memory holds 2",
     {**SMALL_HOST, "config": "workers.max = 4"},
     {**SMALL_HOST, "config": "workers.max = 4\nworkers.memory = '500m'"}),
]
# fmt: on


def problems(findings):
    return [finding for finding in findings if finding.severity != "info"]


def message_of(code, **changes):
    (message,) = (each.message for each in judge(sound_facts(**changes)) if each.code == code)
    return message


@pytest.mark.parametrize(
    ("expected", "words", "failing", "passing"), CASES, ids=[c[0] for c in CASES]
)
def test_a_check_fails_and_passes(expected, words, failing, passing):
    findings = judge(sound_facts(**failing))
    (found,) = (each for each in findings if f"{each.severity} {each.code}" == expected)
    assert words in f"{found.message}\n{found.fix}"
    assert found.fix or found.severity == "info"
    assert not [secret for secret in (*shapes.SECRETS, "another-secret") if secret in str(findings)]

    findings = judge(sound_facts(**passing))
    assert found.code not in [each.code for each in findings]
    assert problems(findings) == []


def test_every_check_has_a_case():
    stacks = [sound_facts(**failing) for _, _, failing, _ in CASES]
    assert [check for check in CHECKS if not any(any(check(facts)) for facts in stacks)] == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "10 jobs at once; its concurrency comes from n8n's default"),
        ({"concurrency": 7}, "7 jobs at once; its concurrency comes from --concurrency"),
        (
            {"concurrency": 7, "env": {LIMIT: "9"}},
            f"9 jobs at once; its concurrency comes from {LIMIT}",
        ),
    ],
)
def test_concurrency_is_given_with_its_source(changes, words):
    assert words in message_of("concurrency", **changes)


def test_capacity_counts_the_memory_that_workers_already_use():
    assert "memory for 2 workers" in message_of("host_capacity", **SMALL_HOST)
    assert "for 1 worker " in message_of("host_capacity", **SMALL_HOST, worker_memory=0)


def test_the_memory_budget_is_the_daemons_and_includes_the_runner():
    assert sound_facts().capacity.budget == GIB + 256 * MIB
    assert sound_facts(worker={"mem_limit": 500 * MIB}).capacity.budget == 756 * MIB


def test_a_remote_engine_is_not_judged_by_this_host():
    runtime, settings = sound_runtime(), settings_of("workers.max = 50")
    runtime.is_local = False
    fits = measure(runtime, discover(runtime, settings), settings)

    codes = {
        each.code for each in judge(sound_facts("workers.max = 50", readings={"capacity": fits}))
    }
    assert {code for code in codes if code.startswith("host_")} == {"host_remote"}


def test_a_replacement_is_judged_as_its_owner_wrote_it():
    fields = {"kind": Kind.REPLACEMENT, "env_originals": {TIMEOUT: None}, "stop_grace_period": None}
    assert "may take 30 s" in message_of("grace_period_short", longest=1, worker={"fields": fields})


def test_temporary_copies_are_not_judged():
    extra = with_service("spare", shapes.worker_service(1), fields={"kind": Kind.EXTRA})
    assert problems(judge(sound_facts(**extra))) == []


def test_errors_come_first():
    severities = [each.severity for each in judge(sound_facts(timers=None, concurrency=4))]
    assert severities == ["error", "warning", "info", "info", "info"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"timers": None}, "execution_outlasts_shutdown"),
        ({"worker_env": {"QUEUE_WORKER_TIMEOUT": "20"}}, "worker_timeout_overrides"),
        (
            {"edit": stop_all, "readings": {"redis": RedisFacts(problem="It is stopped.")}},
            "stack_stopped",
        ),
        (
            {"services": {"postgres": CRASHED, "main": CRASHED, "worker": CRASHED}},
            "database_down",
        ),
        ({"worker": CRASHED, "worker_env": {KEY: None}}, "encryption_key_missing"),
        ({"worker_env": {"DB_TYPE": None}}, "sqlite"),
        (runner_env(**{URI: "http://typo:5679"}), "runner_cannot_connect"),
    ],
)
def test_one_cause_is_reported_once(changes, cause):
    assert [finding.code for finding in problems(judge(sound_facts(**changes)))] == [cause]


def test_the_one_fix_for_the_timers_keeps_the_timeout_that_was_meant():
    facts = sound_facts(timers=900, worker_env={"QUEUE_WORKER_TIMEOUT": "20"})
    (finding,) = problems(judge(facts))
    assert f'{TIMEOUT}: "900"' in finding.fix and "remove QUEUE_WORKER_TIMEOUT" in finding.fix


@pytest.mark.parametrize(
    "state", [CRASHED, {"status": "restarting"}, {"serving": False, "fields": JUST_STARTED}]
)
def test_workers_are_never_told_to_follow_a_main_that_is_down(state):
    findings = judge(sound_facts(**main_is(image="n8nio/n8n:9.9.9", **state)))
    assert not [finding for finding in findings if "n8nio/n8n:9.9.9" in finding.fix]
    assert [finding.code for finding in problems(findings)] in ([], ["main_down"])


def test_a_failing_main_is_told_to_follow_the_workers_that_run():
    changes = main_is(**CRASHED) | {"main_env": {"DB_POSTGRESDB_DATABASE": "typo"}}
    fixes = {finding.code: finding.fix for finding in judge(sound_facts(**changes))}
    assert fixes["database_mismatch"].startswith("In the service main:")


def test_a_runner_that_cannot_connect_is_told_both_settings():
    message = message_of("runner_cannot_connect", **runner_env(**{URI: "http://typo:5679"}))
    assert URI in message and "N8N_RUNNERS_BROKER_LISTEN_ADDRESS" in message


@pytest.mark.parametrize(
    ("ancestors", "deaf"),
    [
        ("0000000000010002 /bin/sh /worker \n0000000000000000 tini -- sh /worker \n", True),
        ("0000000000014002 bash /worker \n", False),
        ("0000000000000000 tini -- /docker-entrypoint.sh worker \n", False),
        ("OCI runtime exec failed: no sh\n", False),
        ("", False),
    ],
)
def test_a_shell_passes_signals_only_with_a_trap(ancestors, deaf):
    assert has_deaf_shell(ancestors) is deaf
