"""Values for n8n's official Helm chart (n8n-io/n8n-hosting, charts/n8n), scaled by KEDA."""

import math
from typing import Any

import yaml

from n8n_scaler.config.schema import Settings
from n8n_scaler.n8n.sizing import Capacity, advisable_timers
from n8n_scaler.n8n.stack import Stack

# The chart's preStop hook sleeps this long, out of the pod's grace period.
PRE_STOP_SLEEP = 10
HEADER = """\
# Values for n8n's official Helm chart, with KEDA, from the Compose project {project}.
# They hold no secret and no address. In a values file of your own, add:
#   secretRefs.existingSecret, with the N8N_ENCRYPTION_KEY that you have now
#   database.host, database.database, database.user and database.passwordSecret
#   redis.host, as a full name that KEDA can resolve from its own namespace, and redis.port
{redis_login}\
# Kubernetes stops a worker without waiting until it is empty, so an execution can be lost.
"""


def render(stack: Stack, settings: Settings, fits: Capacity, longest: float | None) -> str:
    login = "".join(f"#   {key}\n" for key, _ in _logins(stack).values())
    header = HEADER.format(project=stack.project, redis_login=login)
    return header + yaml.safe_dump(values(stack, settings, fits, longest), sort_keys=False)


def values(
    stack: Stack, settings: Settings, fits: Capacity, longest: float | None
) -> dict[str, Any]:
    """`longest` is the longest recent execution, in seconds."""
    worker = stack.template.as_written
    concurrency = settings.workers.concurrency or worker.concurrency
    timeout, grace = advisable_timers(worker, longest)
    found: dict[str, Any] = {"image": {"tag": worker.version}} if worker.version else {}
    found |= {
        "queueMode": {
            "enabled": True,
            # At 0 the chart leaves out the workers and their scaling altogether.
            "workerReplicaCount": max(1, fits.least),
            "workerConcurrency": concurrency,
        },
        "keda": {
            "enabled": True,
            "worker": {
                "minReplicaCount": fits.least,
                "maxReplicaCount": fits.most,
                "cooldownPeriod": math.ceil(settings.scale_in.after),
                # On `wait` alone, KEDA would remove busy workers as soon as nothing waits.
                "triggers": [_trigger(stack, name, concurrency) for name in ("wait", "active")],
            },
        },
        "lifecycle": {"worker": {"terminationGracePeriodSeconds": grace + PRE_STOP_SLEEP}},
        "redis": {
            "database": stack.redis.db,
            "prefix": stack.redis.prefix,
            "tls": worker.flag("QUEUE_BULL_REDIS_TLS"),
            "worker": {"timeout": timeout},
        },
        "taskRunners": {"enabled": worker.external_runners},
    }
    if processors := sum(not webhook.container.temporary for webhook in stack.webhooks):
        found["webhookProcessor"] = {"enabled": True, "replicaCount": processors}
    return found


def _logins(stack: Stack) -> dict[str, tuple[str, str]]:
    """By KEDA's parameter: the chart's key, and the variable that it sets on the worker."""
    possible = {
        "usernameFromEnv": ("redis.username", "QUEUE_BULL_REDIS_USERNAME"),
        "passwordFromEnv": ("redis.passwordSecret", "QUEUE_BULL_REDIS_PASSWORD"),
    }
    return {name: pair for name, pair in possible.items() if stack.template.text(pair[1])}


def _trigger(stack: Stack, list_name: str, concurrency: int) -> dict[str, Any]:
    redis = stack.redis
    metadata = {
        # Left empty, the chart fills it in from redis.host and redis.port.
        "address": "",
        "listName": f"{redis.prefix}:{redis.queue}:{list_name}",
        "listLength": str(concurrency),
        "databaseIndex": str(redis.db),
        "enableTLS": str(stack.template.flag("QUEUE_BULL_REDIS_TLS")).lower(),
    }
    metadata |= {name: variable for name, (_, variable) in _logins(stack).items()}
    return {"type": "redis", "metadata": metadata}
