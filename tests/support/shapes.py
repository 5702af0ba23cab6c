"""Compose definitions as dicts: the stack that most people have, and common variations."""

import copy

from tests.support import sink
from tests.support.environment import IS_1X, N8N_IMAGE, POSTGRES_IMAGE, REDIS_IMAGE, RUNNERS_IMAGE

REDIS_PASSWORD = "redis-secret-5f1c0a"
DATABASE_PASSWORD = "database-secret-9b27e4"
ENCRYPTION_KEY = "encryption-secret-c83d61"
RUNNER_TOKEN = "runner-secret-70ae92"
SECRETS = (REDIS_PASSWORD, DATABASE_PASSWORD, ENCRYPTION_KEY, RUNNER_TOKEN)

N8N_FOLDER = "/home/node/.n8n"


def definition(
    *,
    workers=1,
    concurrency=None,
    runner=False,
    timers=None,
    webhook=False,
    env=None,
    main_env=None,
    worker_env=None,
    worker=None,
    services=None,
    edit=None,
):
    """The default stack with the given changes. In any dict, None removes the key.

    workers      replicas of the service `worker`; 0 leaves the service out
    concurrency  the worker's --concurrency
    runner       an external runner, the service `runner`, at http://worker:5679
    timers       n8n's shutdown timeout in seconds; stop_grace_period is 10 s longer
    webhook      a webhook processor, the service `webhook`
    env          variables for all n8n services; main_env and worker_env for one
    worker       keys of the worker's service
    services     further services, or keys of existing ones, by name
    edit         a function that changes the finished dict in place
    """
    found = {
        "postgres": _postgres(),
        "redis": _redis(),
        "sink": sink.service(),
        "main": n8n_service(env=(env or {}) | (main_env or {})),
    }
    if workers:
        found["worker"] = worker_service(concurrency, timers, env)
        if workers > 1:
            found["worker"]["deploy"] = {"replicas": workers}
        if runner:
            found["runner"] = attach_runner(found["worker"], "worker")
        _change(found["worker"], worker)
        _change(found["worker"]["environment"], worker_env)
    if webhook:
        found["webhook"] = n8n_service(["webhook"], env)
    for name, keys in (services or {}).items():
        _change(found.setdefault(name, {}), keys)
    result = {"services": found, "volumes": {"n8n": {}, "postgres": {}}}
    if edit:
        edit(result)
    return result


def n8n_service(command=None, env=None):
    service = {
        "image": N8N_IMAGE,
        "restart": "unless-stopped",
        "depends_on": ["postgres", "redis"],
        "volumes": [f"n8n:{N8N_FOLDER}"],
        "environment": {
            "EXECUTIONS_MODE": "queue",
            "DB_TYPE": "postgresdb",
            "DB_POSTGRESDB_HOST": "postgres",
            "DB_POSTGRESDB_DATABASE": "n8n",
            "DB_POSTGRESDB_USER": "n8n",
            "DB_POSTGRESDB_PASSWORD": DATABASE_PASSWORD,
            "QUEUE_BULL_REDIS_HOST": "redis",
            "QUEUE_BULL_REDIS_PASSWORD": REDIS_PASSWORD,
            "N8N_ENCRYPTION_KEY": ENCRYPTION_KEY,
            "N8N_DIAGNOSTICS_ENABLED": "false",
            "OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS": "true",
        },
    }
    if IS_1X:
        service["environment"]["N8N_RUNNERS_ENABLED"] = "true"
    if command:
        service["command"] = command
    _change(service["environment"], env)
    return service


def worker_service(concurrency=None, timers=None, env=None):
    flags = [f"--concurrency={concurrency}"] if concurrency else []
    service = n8n_service(["worker", *flags], env)
    if timers:
        service["environment"]["N8N_GRACEFUL_SHUTDOWN_TIMEOUT"] = str(timers)
        service["stop_grace_period"] = f"{timers + 10}s"
    return service


def attach_runner(worker, worker_name):
    """Switch a worker's service to external runners, and return its runner's service."""
    worker["environment"] |= {
        "N8N_RUNNERS_MODE": "external",
        "N8N_RUNNERS_BROKER_LISTEN_ADDRESS": "0.0.0.0",
        "N8N_RUNNERS_AUTH_TOKEN": RUNNER_TOKEN,
    }
    return {
        "image": RUNNERS_IMAGE,
        "restart": "unless-stopped",
        "depends_on": [worker_name],
        "environment": {
            "N8N_RUNNERS_TASK_BROKER_URI": f"http://{worker_name}:5679",
            "N8N_RUNNERS_AUTH_TOKEN": RUNNER_TOKEN,
        },
    }


def _postgres():
    return {
        "image": POSTGRES_IMAGE,
        "restart": "unless-stopped",
        "volumes": ["postgres:/var/lib/postgresql/data"],
        "environment": {
            "POSTGRES_USER": "n8n",
            "POSTGRES_DB": "n8n",
            "POSTGRES_PASSWORD": DATABASE_PASSWORD,
        },
    }


def _redis():
    return {
        "image": REDIS_IMAGE,
        "restart": "unless-stopped",
        "command": ["redis-server", "--requirepass", REDIS_PASSWORD],
    }


def _change(target, changes):
    for key, value in (changes or {}).items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = copy.deepcopy(value)
