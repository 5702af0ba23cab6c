"""How a copy of an n8n process or of its runner must differ from its source."""

import re
from contextlib import suppress
from pathlib import PurePosixPath

from n8n_scaler.domain.formatting import GIB, span
from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.instance import (
    CONCURRENCY_LIMIT,
    OLD_SHUTDOWN_TIMEOUT,
    SHUTDOWN_TIMEOUT,
    Instance,
)
from n8n_scaler.n8n.process import is_wrapped
from n8n_scaler.n8n.sidecars import BROKER_URI, LAUNCHER, broker_host
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.errors import RuntimeRefused
from n8n_scaler.runtime.interface import CacheFill, Copy, Runtime
from n8n_scaler.runtime.marks import Kind

SHUTDOWN_SECONDS = 86400
STOP_SECONDS = 3600
# Node's timers overflow past 2^31 ms, and would then fire at once.
LONGEST_TIMER = 2_000_000
EVENT_LOG = "N8N_EVENTBUS_LOGWRITER_LOGFULLPATH"
EVENT_LOG_NAME = "N8N_EVENTBUS_LOGWRITER_LOGBASENAME"
RUNNER_CONCURRENCY = "N8N_RUNNERS_MAX_CONCURRENCY"
# With it a worker boots about a fifth faster. Node adds to it as each process exits.
COMPILE_CACHE = "NODE_COMPILE_CACHE"
COMPILE_CACHE_FOLDER = "/n8n-scaler-cache/node"

# n8n sleeps 10 s at boot if it finds this marker, which a running sibling keeps in a shared
# folder, and which each booting sibling writes again. Any clean exit removes it just the same.
_SWEEP_CRASH_MARKER = """
i=0
while [ $i -lt 300 ]; do [ ! -e "$0" ] || rm -f "$0"; sleep 0.05 || exit; i=$((i + 1)); done
"""

# Loads four fifths of what a worker does, and starts nothing. What a version lacks is skipped.
_LOAD_N8N = """
const fs = require("fs"), path = require("path");
const dist = path.resolve(fs.realpathSync("/usr/local/bin/n8n"), "../../dist");
const load = file => { try { require(require.resolve(file, { paths: [dist] })) } catch {} };
["reflect-metadata", "./config", "./commands/worker"].forEach(load);
const rest = ["{scaling,task-runners}/*.js", "modules/*/*.{module,service,controller}.js"];
fs.globSync(rest, { cwd: dist }).forEach(file => load("./" + file));
process.exit();
"""

# The launcher looks for its worker only every 5 s, so it is started once the worker answers.
# The wait is inside the container, so that the runner starts even if the daemon dies meanwhile.
_AWAIT_BROKER = f"""
trap exit TERM INT
i=0
while [ $i -lt 100 ] && command -v wget >/dev/null; do
  wget -q -Y off -T 1 -O /dev/null "${BROKER_URI}/healthz" 2>/dev/null && break
  sleep 0.2; i=$((i + 1))
done
exec "$@"
"""


def differences(instance: Instance) -> list[str]:
    """How an extra differs from this worker, in words."""
    stop = instance.container.stop_grace_period
    return [
        f"n8n may take {span(_shutdown_seconds(instance))} to finish its jobs on shutdown",
        f"`docker compose stop` waits {span(STOP_SECONDS if stop is None else stop)} for it",
        "it has its own event log, and its own copy of each runner",
        "a copied runner starts as soon as its worker answers, where its image has a shell",
        "it shares a volume of compiled code with the other extras, to boot faster",
        "it has the next container number, and not the worker's name, service alias, hostname, "
        "fixed address, host ports or anonymous volumes",
        "it runs the same image ID, never restarts by itself, and opts out of Watchtower",
        "the kernel kills it before Postgres when memory runs out",
    ]


def extra(instance: Instance, concurrency: int | None, name: str, number: int) -> Copy:
    env = _safeguards(instance, name)
    if concurrency and concurrency != instance.as_written.concurrency:
        env |= {CONCURRENCY_LIMIT: str(concurrency), RUNNER_CONCURRENCY: str(concurrency)}
    if not instance.as_written.env.get(COMPILE_CACHE):
        env[COMPILE_CACHE] = COMPILE_CACHE_FOLDER
    return Copy(
        kind=Kind.EXTRA,
        name=name,
        number=number,
        role=instance.role,
        env=env,
        stop_timeout=STOP_SECONDS,
        # The proxy finds processors under the service's name.
        service_alias=instance.role is Role.WEBHOOK,
        cache_folder=env.get(COMPILE_CACHE),
    )


def cache_fill(worker: Instance) -> CacheFill | None:
    env = worker.as_written.env
    if env.get(COMPILE_CACHE):
        return None
    # Node keeps a cache for each set of V8's flags.
    variables = {COMPILE_CACHE: COMPILE_CACHE_FOLDER, "NODE_OPTIONS": env.get("NODE_OPTIONS", "")}
    return CacheFill(COMPILE_CACHE_FOLDER, ["node", "-e", _LOAD_N8N], variables, GIB)


def replacement(instance: Instance, old: Container) -> Copy:
    """Start it only once `old` has stopped: before n8n 2.20 the two may have one event log."""
    main = instance.role is Role.MAIN
    return Copy(
        kind=Kind.REPLACEMENT,
        name=old.name,
        number=old.number,
        role=instance.role,
        env={} if main else _safeguards(instance, old.name),
        replaces=old,
        stop_timeout=None if main else STOP_SECONDS,
    )


def extra_sidecar(
    runtime: Runtime, model: Container, worker: Container, name: str, number: int
) -> Copy:
    env = {}
    if (host := broker_host(model)) and not model.network_owner:
        uri = model.env[BROKER_URI]
        # Past the scheme, in which a service named `h` or `http` would be found too.
        pattern = rf"(^|//|@){re.escape(host)}(?=[:/]|$)(?!://)"
        env[BROKER_URI] = re.sub(pattern, rf"\g<1>{worker.name}", uri, count=1, flags=re.I)
    if RUNNER_CONCURRENCY in worker.env_originals:
        env[RUNNER_CONCURRENCY] = worker.env[RUNNER_CONCURRENCY]
    wrapper = ["/bin/sh", "-c", _AWAIT_BROKER, "sh"] if _should_await_broker(runtime, model) else []
    return Copy(
        kind=Kind.SIDECAR, name=name, number=number, env=env, beside=worker, wrapper=wrapper
    )


def _should_await_broker(runtime: Runtime, runner: Container) -> bool:
    """The distroless image has no shell, and busybox may have no TLS."""
    launcher = any(PurePosixPath(word).name == LAUNCHER for word in runner.command)
    plain = runner.env.get(BROKER_URI, "").startswith("http://")
    waits = _AWAIT_BROKER in runner.command
    return launcher and plain and not waits and runtime.has_path(runner, "/bin/sh")


def replacement_sidecar(old: Container, worker: Container) -> Copy:
    return Copy(
        kind=Kind.REPLACEMENT, name=old.name, number=old.number, replaces=old, beside=worker
    )


def carry_files(runtime: Runtime, instance: Instance, source: Container, target: Container) -> None:
    """Community and custom nodes, and the encryption key where no variable gives it."""
    names = ["custom", *([] if instance.text("N8N_ENCRYPTION_KEY") else ["config"])]
    # n8n makes this folder even with nothing installed, and a copy delays the boot by 0.3 s.
    if runtime.has_path(source, f"{instance.folder}/nodes/node_modules"):
        names.append("nodes")
    paths = [f"{instance.folder}/{name}" for name in names]
    # Another image may bring newer nodes of its own.
    runtime.copy_files(source, target, paths, overwrite=source.image_id == target.image_id)
    carry_secrets(runtime, source, target)


def carry_secrets(runtime: Runtime, source: Container, target: Container) -> None:
    """Compose writes secrets and configs that are not files on the host into the container."""
    named = [value for name, value in target.env.items() if name.endswith("_FILE")]
    scripts = target.command if is_wrapped(target) else ()
    paths = [path for path in (*named, *scripts) if re.fullmatch(r"(/[\w.-]+)+", path)]
    runtime.copy_files(source, target, paths, overwrite=False)


def sweep_crash_marker(runtime: Runtime, container: Container, folder: str) -> None:
    """A new container can find the marker only in a folder that is mounted."""
    if any(PurePosixPath(folder).is_relative_to(mount.target) for mount in container.mounts):
        command = ["sh", "-c", _SWEEP_CRASH_MARKER, f"{folder}/crash.journal"]
        # It may have exited already, which the wait for readiness reports better.
        with suppress(RuntimeRefused):
            runtime.execute(container, command, wait=False)


def _shutdown_seconds(instance: Instance) -> int:
    own = (instance.as_written.shutdown_timeout, instance.container.stop_grace_period or 0)
    return min(LONGEST_TIMER, int(max(SHUTDOWN_SECONDS, *own)))


def _safeguards(instance: Instance, name: str) -> dict[str, str]:
    env = {SHUTDOWN_TIMEOUT: str(_shutdown_seconds(instance))}
    if instance.as_written.env.get(OLD_SHUTDOWN_TIMEOUT):
        env[OLD_SHUTDOWN_TIMEOUT] = env[SHUTDOWN_TIMEOUT]
    # Finding a sibling's log, n8n would mark that sibling's running executions as crashed.
    folder = "/dev/shm" if instance.container.read_only else "/tmp"
    env[EVENT_LOG] = f"{folder}/n8nEventLog-copy.log"
    if instance.version is None or instance.is_before((2, 20)):
        # This log stays in .n8n. Container names come round again, so the files do not pile up.
        env[EVENT_LOG_NAME] = f"n8nEventLog-{name}"
    return env
