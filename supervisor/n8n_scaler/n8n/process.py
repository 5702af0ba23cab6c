"""Finds the n8n process inside a container, whatever wraps it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.images import is_for_runners, is_from_n8n, is_official
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.errors import RuntimeRefused
from n8n_scaler.runtime.interface import Runtime
from n8n_scaler.runtime.marks import Intent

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
# The same processes as FIND_N8N finds.
_N8N_PROCESS = re.compile(r"(\S*/)?node\s(.*\s)?\S*bin/n8n(\s|$)")
SHELLS = frozenset({"sh", "ash", "bash", "dash", "zsh"})
_BEFORE_A_PROGRAM = SHELLS | {
    *("tini", "dumb-init", "docker-init", "gosu", "su-exec", "env", "node", "npx"),
    *("exec", "then", "else", "do"),
}
_N8N_PROGRAM = "/usr/local/bin/n8n"


@dataclass(frozen=True, repr=False)
class Process:
    role: Role
    arguments: Sequence[str]
    env: Mapping[str, str]
    # Read from a wrapper's text or a sibling, and to be checked once n8n runs.
    guessed: bool = False


def may_be_n8n(container: Container) -> bool:
    """Whether it is worth a look, as n8n or a runner. It proves nothing."""
    described = " ".join([container.image, *container.command]).lower()
    named = "n8n" in described or "task-runner" in described
    return named or is_from_n8n(container) or any(map(_N8N_VARIABLE.match, container.env))


def programs_in(script: str) -> Iterator[list[str]]:
    """The words of each command in a shell script or command line, from its program on.

    So `exec n8n worker` runs n8n, and `echo n8n worker` does not.
    """
    for command in re.split(r"[;&|\n]", script):
        words = command.split()
        for position, word in enumerate(words):
            prefix = word.startswith("-") or "=" in word
            if not prefix and PurePosixPath(word).name not in _BEFORE_A_PROGRAM:
                yield words[position:]
                break


def is_n8n(command_line: str) -> bool:
    return bool(_N8N_PROCESS.match(command_line))


def from_command(container: Container) -> Process | None:
    """The n8n server that its command starts, where no script of the user's comes between."""
    arguments = _plain_arguments(container.command)
    if arguments is None or _own_entrypoint(container):
        return None
    return _process(arguments, container.env)


def from_inside(runtime: Runtime, container: Container, processes: list[str]) -> Process | None:
    """The n8n server among its processes, with the variables that its wrapper gave it."""
    command, _, environ = _run_script(runtime, container, _SHOW).partition("\x01")
    # Without a shell in the container, the list of processes has to do.
    words = command.rstrip("\0").split("\0") if environ else next(filter(is_n8n, processes)).split()
    script = next((i for i, word in enumerate(words) if word.endswith("bin/n8n")), len(words))
    env = dict(pair.split("=", 1) for pair in environ.split("\0") if "=" in pair)
    return _process(words[script + 1 :], env or container.env)


def from_wrapper(runtime: Runtime, container: Container) -> Process | None:
    """What its command says that it will start. Another program's may read the same."""
    words = _plain_arguments(container.command)
    if words is None:
        programs = programs_in(" ".join(container.command))
        calls = [
            call[1:] or [Role.MAIN] for call in programs if PurePosixPath(call[0]).name == "n8n"
        ]
        servers = {call[0]: call for call in calls if call[0] in list(Role)}
        # A script that chooses between roles says nothing until it has chosen.
        words = next(iter(servers.values())) if len(servers) == 1 else None
    if words is None or not _has_n8n(runtime, container):
        return None
    return _process(words, container.env, guessed=True)


def from_marks(runtime: Runtime, container: Container) -> Process | None:
    """What we knew it to be when we made or parked it."""
    if container.role in list(Role):
        return _process([str(container.role)], container.env, guessed=True)
    if container.mark and container.mark.intent is Intent.PARKED and _has_n8n(runtime, container):
        return _process([Role.WORKER], container.env, guessed=True)
    return None


def run_beside_n8n(runtime: Runtime, container: Container, script: str) -> str:
    """A shell script's output. Nothing is run where n8n is not among the processes."""
    runs_n8n = container.running and any(map(is_n8n, runtime.processes(container)))
    return _run_script(runtime, container, script) if runs_n8n else ""


def _run_script(runtime: Runtime, container: Container, script: str) -> str:
    try:
        return runtime.execute(container, ["sh", "-c", script]).text
    except RuntimeRefused:
        return ""


def _has_n8n(runtime: Runtime, container: Container) -> bool:
    by_image = is_from_n8n(container) and not is_for_runners(container)
    return by_image or runtime.has_path(container, _N8N_PROGRAM)


def _own_entrypoint(container: Container) -> bool:
    """Whether the official entrypoint's path may hold a script of the user's."""
    script = _OFFICIAL_ENTRYPOINT[-1]
    mounted = any(mount.target == script for mount in container.mounts)
    return script in container.command and (mounted or not is_official(container.image))


def is_wrapped(container: Container) -> bool:
    """Whether something runs n8n that might outlive it."""
    return _plain_arguments(container.command) is None


def _plain_arguments(words: Sequence[str]) -> list[str] | None:
    """n8n's arguments, where nothing but an init or the official entrypoint comes before it."""
    command = list(words)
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


def _process(arguments: list[str], env: Mapping[str, str], guessed: bool = False) -> Process | None:
    command = arguments[0] if arguments and not arguments[0].startswith("-") else Role.MAIN
    return Process(Role(command), arguments, env, guessed) if command in list(Role) else None
