"""Asks Compose what the user's files now define. Only `deploy` reads them."""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from docker.errors import NotFound

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import Engine

_WORKING_DIR = "com.docker.compose.project.working_dir"
_FILES = "com.docker.compose.project.config_files"
_ENV_FILES = "com.docker.compose.project.environment_file"
_FROM_THE_PROJECT = (
    marks.PROJECT,
    _WORKING_DIR,
    _FILES,
    _ENV_FILES,
    "com.docker.compose.depends_on",
)
_UNSET = re.compile(r'The \\?"(\w+)\\?" variable is not set')
# They tie a service to others or to a count, and say nothing about its container.
_RELATIONS = ("depends_on", "links", "container_name", "profiles", "scale", "build", "pull_policy")


class ComposeFiles:
    def __init__(self, engine: Engine, stack: Stack) -> None:
        self._engine, self._stack = engine, stack
        labels = stack.template.container.labels
        files, env_files = (labels.get(key, "").split(",") for key in (_FILES, _ENV_FILES))
        for path in (*files, *filter(None, env_files)):
            if not os.access(path, os.R_OK):
                raise ScalerError(
                    f"The stack was started from {path or 'a file that Docker has no record of'}, "
                    "which cannot be read here. If Portainer or Coolify keeps it, deploy from "
                    "there. `n8n-scaler restart` and scaling need no file."
                )
        self._base = ["-p", stack.project, "--project-directory", labels[_WORKING_DIR]]
        self._base += [word for path in files for word in ("-f", path)]
        self._base += [word for path in env_files if path for word in ("--env-file", path)]
        resolved = self._run([*self._base, "--profile", "*", "config", "--format", "json"])
        self._text = resolved.stdout
        self._model = json.loads(self._text)
        self.unset_variables = sorted(set(_UNSET.findall(resolved.stderr)))

    def defines(self, name: str) -> bool:
        return name in self._model["services"]

    def environment(self, name: str) -> dict[str, str | None]:
        """None for a variable that is to come from the shell, where it is not set."""
        written = self._model["services"][name].get("environment") or {}
        return {key: value and value.replace("$$", "$") for key, value in written.items()}

    def image(self, name: str) -> str:
        return str(self._model["services"][name].get("image") or f"{self._stack.project}-{name}")

    def hashes(self) -> dict[str, str]:
        # From the resolved model, since some versions leave env_file out of the hash.
        command = ["-p", self._stack.project, "-f", "-", "--profile", "*", "config", "--hash", "*"]
        return dict(line.split() for line in self._run(command, self._text).stdout.splitlines())

    def pull(self, names: Iterable[str]) -> str | None:
        """Returns why it failed, if it did."""
        pulled = [name for name in names if not self._model["services"][name].get("build")]
        try:
            if pulled:
                self._run([*self._base, "pull", "--quiet", *pulled])
        except ScalerError as error:
            return str(error)
        return None

    def recreate(self, name: str) -> None:
        self._run([*self._base, "up", "--detach", "--no-deps", "--no-build", name])

    def definitions(self, olds: Sequence[Container]) -> dict[str, Container]:
        """By service, the containers that Compose would make in the place of these.

        They are created in a project of their own, never started, and removed at once.
        """
        scratch, hashes = f"{self._stack.project}-n8n-scaler-plan", self.hashes()
        model = {
            **{key: self._model[key] for key in ("secrets", "configs") if key in self._model},
            **{key: self._borrowed(key) for key in ("networks", "volumes")},
            "services": {old.service: self._alone(old.service) for old in olds},
        }
        self._remove(scratch)
        try:
            self._create_volumes(model["services"].values())
            self._run(["-p", scratch, "-f", "-", "create"], json.dumps(model))
            made = {c.service: c for c in self._containers(scratch)}
        finally:
            self._remove(scratch)
        for old in olds:
            labels = made[old.service].raw["Config"]["Labels"]
            labels |= {key: old.labels[key] for key in _FROM_THE_PROJECT if key in old.labels}
            labels[marks.CONFIG_HASH] = hashes[old.service]
        return made

    def _alone(self, name: str) -> dict[str, Any]:
        service = {k: v for k, v in self._model["services"][name].items() if k not in _RELATIONS}
        if "deploy" in service:
            service["deploy"] = {**service["deploy"], "replicas": 1}
        return service | {"image": self.image(name), "pull_policy": "never"}

    def _borrowed(self, kind: str) -> dict[str, Any]:
        declared = self._model.get(kind, {}).items()
        return {key: {"name": item["name"], "external": True} for key, item in declared}

    def _create_volumes(self, services: Iterable[dict[str, Any]]) -> None:
        """Those that are new in the file, as Compose would label them."""
        for mount in (mount for service in services for mount in service.get("volumes", [])):
            key = mount.get("source")
            volume = self._model.get("volumes", {}).get(key)
            if mount["type"] == "volume" and volume and not volume.get("external"):
                labels = {marks.PROJECT: self._stack.project, marks.VOLUME: key}
                self._engine.create_volume(
                    volume["name"], volume.get("driver"), volume.get("driver_opts"), labels
                )

    def _containers(self, project: str) -> list[Container]:
        found = self._engine.containers(all=True, filters={"label": f"{marks.PROJECT}={project}"})
        return [Container(self._engine.inspect_container(summary["Id"])) for summary in found]

    def _remove(self, project: str) -> None:
        for container in self._containers(project):
            with suppress(NotFound):
                self._engine.remove_container(container.id, v=True)

    def _run(self, arguments: list[str], model: str = "") -> "subprocess.CompletedProcess[str]":
        try:
            # In a session of its own, so that Ctrl-C does not stop it halfway.
            done = subprocess.run(
                ["docker", "compose", *arguments],
                input=model,
                capture_output=True,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        except FileNotFoundError:
            raise ScalerError("`deploy` needs the docker command, with Compose.") from None
        if done.returncode:
            said = "\n".join(done.stderr.strip().splitlines()[-3:])
            raise ScalerError(f"Compose failed: {self._stack.template.redact(said)}")
        return done
