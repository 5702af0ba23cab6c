"""`install` and `uninstall`: one systemd service for each stack."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from n8n_scaler.cli.options import Options
from n8n_scaler.config import paths, values
from n8n_scaler.config.load import default_path, load
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.n8n import discovery
from n8n_scaler.runtime import docker
from n8n_scaler.runtime.errors import RuntimeFailure
from n8n_scaler.systemd import systemctl, unit_files

CONFIG = "N8N_SCALER_CONFIG"
# systemd allows a unit's name 255 characters.
LONGEST_PROJECT = 200


def install(options: Options) -> int:
    systemctl.require_control()
    project = _checked(options.project or _find_project(options))
    unit, earlier = unit_files.unit_name(project), unit_files.read_environment(project)
    environment = service_environment(options, earlier)
    config = Path(environment[CONFIG]) if CONFIG in environment else None
    # Before anything changes, so that a bad file never takes a running service down.
    load(config, project)
    with _writing():
        unit_files.write(project, environment)
    try:
        systemctl.run("daemon-reload")
        systemctl.run("enable", unit)
        status = systemctl.start(unit)
    except ScalerError:
        if not earlier:
            systemctl.run("disable", "--now", unit, check=False)
            _remove(project)
        raise
    config = config or default_path(project)
    _say(
        f"{'Upgraded and restarted' if earlier else 'Installed and started'} {unit}. "
        f"It starts at boot. {status}\n"
        f"  Config: {config}{'' if config.exists() else ' (none yet; the defaults apply)'}\n"
        f"  Status: n8n-scaler --project {project} status\n"
        f"  Log:    journalctl -fu {unit}"
    )
    return 0


def uninstall(options: Options) -> int:
    systemctl.require_control()
    project = _installed_project(options)
    if not project:
        _say("No n8n-scaler service is installed.")
        return 0
    unit, environment = unit_files.unit_name(project), unit_files.read_environment(project)
    systemctl.run("disable", "--now", unit)
    _say(f"Stopped {unit}. Draining the workers that it added; their jobs finish first.")
    retired = _retire(project, environment)
    _remove(project)
    state = Path(environment.get(unit_files.STATE_DIR, paths.SYSTEM_STATE)) / project
    _say(f"Removed {unit}. Its config and its history in {state} are kept.")
    if not retired:
        raise ScalerError(
            "Workers that it added may still be running. Once the error above is fixed, "
            f"drain them with `n8n-scaler --project {project} retire`."
        )
    return 0


def service_environment(options: Options, earlier: dict[str, str]) -> dict[str, str]:
    """What this command was given, over what the last install was: an upgrade needs no flags."""
    # Not resolved: a venv's interpreter is a link to one that lacks our package.
    environment = earlier | {"N8N_SCALER_PYTHON": sys.executable}
    if not earlier or os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT"):
        environment["DOCKER_HOST"] = docker.address()
    if verify := os.environ.get("DOCKER_TLS_VERIFY"):
        environment["DOCKER_TLS_VERIFY"] = verify
    places = {name: os.environ.get(name) for name in (unit_files.STATE_DIR, "DOCKER_CERT_PATH")}
    for name, place in (*places.items(), (CONFIG, options.config)):
        if place:
            environment[name] = os.path.abspath(place)  # noqa: PTH100 (a link should stay a link)
    return environment


def _find_project(options: Options) -> str:
    settings = options.settings()
    try:
        return settings.project or discovery.find_project(docker.connect(), settings).project
    except (discovery.NoStack, RuntimeFailure) as error:
        if len(installed := unit_files.installed_projects()) == 1:
            return installed[0]
        raise ScalerError(
            f"{str(error).rstrip('.')}. To install before the stack is up, "
            "name it: n8n-scaler --project NAME install"
        ) from None


def _installed_project(options: Options) -> str | None:
    installed = unit_files.installed_projects()
    named = options.project or (options.settings().project if options.config else None)
    if not installed:
        return None
    if named and _checked(named) in installed:
        return _checked(named)
    if not named and len(installed) == 1:
        return installed[0]
    raise UsageError(
        f"The service is installed for {', '.join(installed)}. "
        f"Name the one to remove: n8n-scaler --project {installed[0]} uninstall"
    )


def _checked(project: str) -> str:
    if len(project) > LONGEST_PROJECT:
        raise UsageError(f"A service's project name may have {LONGEST_PROJECT} characters at most.")
    try:
        return values.project(project)
    except ValueError as error:
        raise UsageError(f"{error}.") from None


def _retire(project: str, environment: dict[str, str]) -> bool:
    """With the service's own engine and config, which this shell may not have."""
    environment = {**os.environ, **environment}
    if not Path(environment.get(CONFIG, "")).is_file():
        environment.pop(CONFIG, None)
    command = [sys.executable, "-Pm", "n8n_scaler", "--project", project, "retire"]
    return subprocess.run(command, env=environment, check=False).returncode == 0


def _remove(project: str) -> None:
    systemctl.run("reset-failed", unit_files.unit_name(project), check=False)
    with _writing():
        unit_files.remove(project)
    systemctl.run("daemon-reload")


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ScalerError(
            f"Cannot change {error.filename or unit_files.UNITS}: {error.strerror}. "
            "Check that its disk is writable and has room."
        ) from None


def _say(message: str) -> None:
    print(message, file=sys.stderr)
