"""`init`: writes a short config from what discovery finds."""

import sys
from pathlib import Path

import tomli_w

from n8n_scaler.cli.options import Options
from n8n_scaler.config.load import default_path
from n8n_scaler.config.schema import Settings
from n8n_scaler.doctor.capacity import capacity
from n8n_scaler.doctor.facts import Facts, gather
from n8n_scaler.doctor.finding import listed, quoted
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.formatting import MIB, count, size
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.runtime.docker import engine


def run(options: Options, force: bool, stdout: bool) -> int:
    # The file that is there is not read: it may be the broken one that this replaces.
    settings = Settings(project=options.project)
    docker = engine.connect()
    text = render(gather(docker, discover(docker, settings), settings))
    if stdout:
        print(text, end="")
    else:
        path = options.config or default_path(settings.project)
        write(path, text, force)
        print(f"Wrote {path}.", file=sys.stderr)
    return 0


def render(facts: Facts) -> str:
    """What follows from the stack and the host stays a comment, so that it keeps following them."""
    stack, settings, fits = facts.stack, facts.settings, capacity(facts)
    services = listed(worker.container.service for worker in stack.workers)
    limits = {
        "cpu_percent": int(settings.limits.cpu_percent),
        "memory_reserve": f"{settings.limits.memory_reserve // MIB}m",
    }
    scale_in = {"after": f"{settings.scale_in.after:g}s"}
    return f"""\
# n8n-scaler. Every key is optional; config.example.toml lists them all.
# Workers: {services}, at a concurrency of {stack.template.as_written.concurrency}.
# Redis: {quoted(stack.redis.label)}; its address and password are read from the worker.
# Host: {count(facts.host.cores, "core")} and {size(facts.host.memory_total_bytes)}.

{tomli_w.dumps({"project": stack.project})}
[workers]
# Left unset, min follows the Compose file, and max the host's memory and cores. Today:
# min = {fits.least}
# max = {fits.most}

{tomli_w.dumps({"scale_in": scale_in, "limits": limits})}"""


def write(path: Path, text: str, force: bool) -> None:
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ScalerError(
            f"{path} already exists. Add --force to overwrite it, or --stdout to print the new "
            "config; `n8n-scaler --config PATH init` writes another file."
        ) from None
    except OSError as error:
        raise ScalerError(
            f"Cannot write {path}: {error.strerror}. Use sudo, or choose another place: "
            "n8n-scaler --config PATH init"
        ) from None
