"""Values for n8n's official Helm chart (n8n-io/n8n-hosting, charts/n8n), scaled by KEDA."""

import math
from typing import Any

import yaml

from n8n_scaler.doctor.capacity import capacity
from n8n_scaler.doctor.facts import Facts
from n8n_scaler.doctor.shutdown import GRACE_MARGIN, advisable_timeout

# The chart's preStop hook sleeps this long, out of the pod's grace period.
PRE_STOP_SLEEP = 10
HEADER = """\
# Values for n8n's official Helm chart, with KEDA, from the Compose project {project}.
# They hold no secret and no address. In a values file of your own, add:
#   secretRefs.existingSecret, with the N8N_ENCRYPTION_KEY that you have now
#   database.host, database.database, database.user and database.passwordSecret
#   redis.host, as a full name that KEDA can resolve from its own namespace, and redis.port
{redis_login}\
# Kubernetes stops a worker without holding the queue, so a job picked up just then can be lost.
"""


def render(facts: Facts) -> str:
    login = "".join(f"#   {key}\n" for key, _ in _logins(facts).values())
    header = HEADER.format(project=facts.stack.project, redis_login=login)
    return header + yaml.safe_dump(values(facts), sort_keys=False)


def values(facts: Facts) -> dict[str, Any]:
    stack, fits = facts.stack, capacity(facts)
    worker = stack.template.as_written
    concurrency = facts.settings.workers.concurrency or worker.concurrency
    timeout = advisable_timeout(worker, facts.longest_execution)
    grace = max(timeout + GRACE_MARGIN, worker.container.stop_grace_period or 0) + PRE_STOP_SLEEP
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
                "cooldownPeriod": math.ceil(facts.settings.scale_in.after),
                # On `wait` alone, KEDA would remove busy workers as soon as nothing waits.
                "triggers": [_trigger(facts, name, concurrency) for name in ("wait", "active")],
            },
        },
        "lifecycle": {"worker": {"terminationGracePeriodSeconds": grace}},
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


def _logins(facts: Facts) -> dict[str, tuple[str, str]]:
    """By KEDA's parameter: the chart's key, and the variable that it sets on the worker."""
    possible = {
        "usernameFromEnv": ("redis.username", "QUEUE_BULL_REDIS_USERNAME"),
        "passwordFromEnv": ("redis.passwordSecret", "QUEUE_BULL_REDIS_PASSWORD"),
    }
    return {name: pair for name, pair in possible.items() if facts.stack.template.text(pair[1])}


def _trigger(facts: Facts, list_name: str, concurrency: int) -> dict[str, Any]:
    redis = facts.stack.redis
    metadata = {
        # Left empty, the chart fills it in from redis.host and redis.port.
        "address": "",
        "listName": f"{redis.prefix}:{redis.queue}:{list_name}",
        "listLength": str(concurrency),
        "databaseIndex": str(redis.db),
        "enableTLS": str(facts.stack.template.flag("QUEUE_BULL_REDIS_TLS")).lower(),
    }
    metadata |= {name: variable for name, (_, variable) in _logins(facts).items()}
    return {"type": "redis", "metadata": metadata}
