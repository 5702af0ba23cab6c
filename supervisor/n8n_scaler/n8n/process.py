"""Finds the n8n process inside a container, whatever wraps it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePosixPath

from docker.errors import APIError

from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container, parse_env
from n8n_scaler.runtime.docker.engine import Engine, execute

# POSIX sh that leaves n8n's process id in $pid, or nothing. The oldest match wins: a workflow
# may itself run the n8n command. Task runners and npx are node too, but not given bin/n8n.
FIND_N8N = r"""
pid=
for p in /proc/[0-9]*; do
  case "$(tr '\0' ' ' <"$p/cmdline" 2>/dev/null)" in
    sh\ *|*/sh\ *|bash\ *|*/bash\ *|*tini\ *|*init\ *) ;;
    node\ *bin/n8n\ *|*/node\ *bin/n8n\ *)
      if [ -z "$pid" ] || [ "${p#/proc/}" -lt "$pid" ]; then pid=${p#/proc/}; fi ;;
  esac
done
"""
_SHOW = (
    FIND_N8N
    + r"""
[ -n "$pid" ] && cat "/proc/$pid/cmdline" && printf '\1' && { cat "/proc/$pid/environ" || :; }
"""
)
_PASS_THROUGH = {"tini", "dumb-init", "docker-init", "--", "-g", "-s", "node", "n8n"}
_OFFICIAL_ENTRYPOINT = ["tini", "--", "/docker-entrypoint.sh"]
_N8N_VARIABLE = re.compile("N8N_|QUEUE_BULL_|EXECUTIONS_MODE|DB_POSTGRESDB_")


class Role(StrEnum):
    MAIN = "start"
    WORKER = "worker"
    WEBHOOK = "webhook"


@dataclass(frozen=True, repr=False)
class Process:
    role: Role
    arguments: Sequence[str]
    env: Mapping[str, str]
    # Read from a wrapper's text or a sibling, and to be checked once n8n runs.
    guessed: bool = False


def may_be_n8n(container: Container) -> bool:
    described = " ".join([container.image, *container.command]).lower()
    titled = container.labels.get("org.opencontainers.image.title", "").lower() == "n8n"
    return titled or "n8n" in described or any(map(_N8N_VARIABLE.match, container.env))


def identify(engine: Engine, container: Container) -> Process | None:
    """The n8n server that the container runs, if it runs one."""
    if not may_be_n8n(container):
        return None
    arguments = _plain_arguments(container.command)
    if arguments is not None and not _own_entrypoint(container):
        return _process(arguments, container.env)
    if container.status == "running" and (process := _look_inside(engine, container)):
        return process
    role = container.labels.get(marks.ROLE)
    if container.mark and not role and container.mark.intent is marks.Intent.PARKED:
        role = Role.WORKER
    text = re.search(r"\bn8n\s+((?:worker|webhook|start)\b[^;&|\n]*)", " ".join(container.command))
    words = arguments or (text[1].split() if text else [role] if role else arguments)
    return None if words is None else _process(words, container.env, guessed=True)


def _own_entrypoint(container: Container) -> bool:
    """Whether the official entrypoint's path may hold a script of the user's."""
    script = _OFFICIAL_ENTRYPOINT[-1]
    mounted = any(mount["Destination"] == script for mount in container.raw.get("Mounts") or [])
    return script in container.command and (mounted or "n8nio/n8n" not in container.image)


def is_wrapped(container: Container) -> bool:
    """Whether something runs n8n that might outlive it."""
    return _plain_arguments(container.command) is None


def _plain_arguments(command: list[str]) -> list[str] | None:
    """n8n's arguments, where nothing but an init or the official entrypoint comes before it."""
    if command[:1] and command[0].endswith("docker-init"):
        command = command[2:]
    if command[:3] == _OFFICIAL_ENTRYPOINT:
        return command[3:]
    for position, word in enumerate(command):
        if PurePosixPath(word).name == "n8n":
            return command[position + 1 :]
        if PurePosixPath(word).name not in _PASS_THROUGH:
            break
    return None


def _look_inside(engine: Engine, container: Container) -> Process | None:
    try:
        output = execute(engine, container.id, ["sh", "-c", _SHOW])
    except APIError:
        return None
    if output.status != 0:
        return None
    command, _, environ = output.text.partition("\x01")
    words = command.rstrip("\0").split("\0")
    script = next((i for i, word in enumerate(words) if word.endswith("bin/n8n")), len(words))
    return _process(words[script + 1 :], parse_env(environ.split("\0")) or container.env)


def _process(arguments: list[str], env: Mapping[str, str], guessed: bool = False) -> Process | None:
    command = arguments[0] if arguments and not arguments[0].startswith("-") else Role.MAIN
    return Process(Role(command), arguments, env, guessed) if command in list(Role) else None
