"""The short config that `init` writes."""

import json

import tomli_w

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.formatting import MIB, count, size
from n8n_scaler.n8n.sizing import Capacity
from n8n_scaler.n8n.stack import Stack


def render(stack: Stack, settings: Settings, fits: Capacity) -> str:
    """What follows from the stack and the host stays a comment, so that it keeps following them."""
    services = ", ".join(dict.fromkeys(worker.container.service for worker in stack.workers))
    host = "unknown, since Docker is on another server"
    if fits.host:
        host = f"{count(fits.host.cores, 'core')} and {size(fits.host.memory_total_bytes)}"
    limits = {
        "cpu_percent": int(settings.limits.cpu_percent),
        "memory_reserve": f"{settings.limits.memory_reserve // MIB}m",
    }
    scale_in = {"after": f"{settings.scale_in.after:g}s"}
    return f"""\
# n8n-scaler. Every key is optional.
# Workers: {services}, at a concurrency of {stack.template.as_written.concurrency}.
# Redis: {json.dumps(stack.redis.label)}; its address and password are read from the worker.
# Host: {host}.

{tomli_w.dumps({"project": stack.project})}
[workers]
# Left unset, min follows the Compose file, and max the host's memory and cores. Today:
# min = {fits.least}
# max = {fits.most}

{tomli_w.dumps({"scale_in": scale_in, "limits": limits})}"""
