"""A project's Compose files, as Compose resolves them."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import labels
from n8n_scaler.runtime.docker.client import Json, redact
from n8n_scaler.runtime.docker.copies import NAMESPACES
from n8n_scaler.runtime.interface import Outline

READ_TIMEOUT = 30
_HOOKS = ("pre_start", "post_start", "pre_stop")
_UNSET = re.compile(r'The \\?"(\w+)\\?" variable is not set')


class ComposeModel:
    def __init__(self, member: Container, interpolate: bool = True) -> None:
        self.project, self._env = member.project, member.env
        files, env_files = _paths(member, labels.FILES), _paths(member, labels.ENV_FILES)
        for path in (*(files or [""]), *env_files):
            if not os.access(path, os.R_OK):
                raise ScalerError(
                    f"The stack was started from {path or 'a file that Docker has no record of'}, "
                    "which cannot be read here. If Portainer or Coolify keeps it, deploy from "
                    "there. `n8n-scaler restart` and scaling need no file."
                )
        self.arguments = ["-p", self.project, "--project-directory", _folder(member)]
        self.arguments += [word for path in files for word in ("-f", path)]
        self.arguments += [word for path in env_files for word in ("--env-file", path)]
        command = ["--profile", "*", "config", "--format", "json"]
        command += [] if interpolate else ["--no-interpolate"]
        resolved = self.run([*self.arguments, *command])
        try:
            self.content: Json = json.loads(resolved.stdout)
        except ValueError:
            raise ScalerError("Compose did not describe the project. Update Compose.") from None
        self.services: dict[str, Json] = self.content.get("services") or {}
        self.unset_variables = sorted(set(_UNSET.findall(resolved.stderr)))

    def why_not_copyable(self, service: str) -> str | None:
        if hooks := [hook for hook in _HOOKS if self.services.get(service, {}).get(hook)]:
            return (
                f"{service} has {' and '.join(hooks)} in the Compose file, which only Compose "
                "runs, so a copy would lack that step. Move it into the service's entrypoint or "
                "image."
            )
        return None

    def mac_addresses(self, service: str, primary: str) -> dict[str, str]:
        """By network. Docker forgets to tell them once a container has stopped."""
        written, declared = self.services.get(service, {}), self.content.get("networks", {})
        found = {primary: written.get("mac_address")}
        for key, options in written.get("networks", {}).items():
            if mac := (options or {}).get("mac_address"):
                found[(declared.get(key) or {}).get("name", key)] = mac
        return {network: mac for network, mac in found.items() if mac and "$" not in mac}

    def config_hash(self, service: str, host_config: Json, **changes: object) -> str:
        """Compose hashes a service after putting container ids for the services that it names."""
        written: Json = self.services[service] | changes
        for key, name in NAMESPACES.items():
            if written.get(name, "").startswith("service:"):
                written[name] = host_config.get(key) or ""
        # From the resolved model, since some versions leave env_file out of the hash.
        command = ["-p", self.project, "-f", "-", "--profile", "*", "config", "--hash", "*"]
        if written.get("volumes_from"):
            written["volumes_from"] = host_config.get("VolumesFrom") or []
            command += ["--no-consistency", "--no-normalize"]
        model = self.content | {"services": self.services | {service: written}}
        hashes = dict(line.split() for line in self.run(command, model).stdout.splitlines())
        return hashes[service]

    def defines_as(self, container: Container, host_config: Json) -> bool:
        """Whether the files define its service as they did when it was made."""
        service, made_with = container.service, container.labels.get(labels.CONFIG_HASH)
        # Before 2.29.3 Compose hashes depends_on, which `up --no-deps` strips.
        return service in self.services and (
            made_with == self.config_hash(service, host_config)
            or made_with == self.config_hash(service, host_config, depends_on={})
        )

    def run(
        self,
        arguments: Sequence[str],
        model: Mapping[str, object] | None = None,
        timeout: float | None = READ_TIMEOUT,
    ) -> subprocess.CompletedProcess[str]:
        try:
            # In a session of its own, so that Ctrl-C does not stop it halfway.
            done = subprocess.run(
                ["docker", "compose", *arguments],
                input=json.dumps(model) if model else "",
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout,
                start_new_session=True,
            )
        except OSError:
            raise ScalerError("`deploy` needs the docker command, with Compose.") from None
        except subprocess.TimeoutExpired:
            raise ScalerError(f"Compose did not answer within {timeout} s.") from None
        if done.returncode:
            said = "\n".join(done.stderr.strip().splitlines()[-3:])
            raise ScalerError(f"Compose failed: {redact(said, self._env)}")
        return done


class ModelCache:
    """Runs Compose only when a project's files have changed."""

    def __init__(self) -> None:
        self._models: dict[str, tuple[list[int], ComposeModel | None]] = {}

    def get(self, member: Container) -> ComposeModel | None:
        """None where they cannot be read."""
        key = member.labels.get(labels.FILES, "")
        try:
            stamps = [Path(path).stat().st_mtime_ns for path in key.split(",")]
        except OSError:
            return None
        if key not in self._models or self._models[key][0] != stamps:
            # A required variable may be set only in the user's shell.
            self._models[key] = stamps, _read(member, True) or _read(member, False)
        return self._models[key][1]


def outline(member: Container, model: ComposeModel | None) -> Outline:
    """The files come first, since `up --no-deps` leaves depends_on out of the labels."""
    written = model.services.get(member.service) if model else None
    if written is not None:
        depends_on: frozenset[str] | None = frozenset(written.get("depends_on") or ())
        networks = tuple(written.get("networks") or ())
    else:
        label = member.labels.get(labels.DEPENDS_ON)
        depends_on = None if label is None else frozenset(re.findall(r"([^,:]+)[^,]*", label))
        networks = tuple(name.removeprefix(f"{member.project}_") for name in member.networks)
    return Outline(
        files=tuple(_paths(member, labels.FILES)),
        env_files=tuple(_paths(member, labels.ENV_FILES)),
        folder=_folder(member),
        depends_on=depends_on,
        networks=networks,
        keys=None if written is None else frozenset(k for k, v in written.items() if v),
    )


def _folder(member: Container) -> str:
    first = next(iter(_paths(member, labels.FILES)), "")
    return member.labels.get(labels.WORKING_DIR) or str(Path(first).parent)


def _read(member: Container, interpolate: bool) -> ComposeModel | None:
    try:
        return ComposeModel(member, interpolate)
    except ScalerError:
        return None


def _paths(member: Container, label: str) -> list[str]:
    return [path for path in member.labels.get(label, "").split(",") if path]
