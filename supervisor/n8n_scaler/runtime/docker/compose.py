"""What the user's files now define, and staging it for a deploy."""

import json
from collections.abc import Sequence

from docker import APIClient
from docker.utils import parse_repository_tag

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import images, labels
from n8n_scaler.runtime.docker.client import Json, translated
from n8n_scaler.runtime.docker.compose_model import ComposeModel
from n8n_scaler.runtime.docker.copies import NAMESPACES
from n8n_scaler.runtime.docker.inspection import native, parse_env
from n8n_scaler.runtime.errors import RuntimeFailure
from n8n_scaler.runtime.interface import Definition, Runtime

_FROM_THE_PROJECT = (labels.PROJECT, labels.WORKING_DIR, labels.FILES, labels.ENV_FILES)
# They tie a service to others or to a count, and say nothing about its container.
_RELATIONS = ("depends_on", "links", "container_name", "profiles", "scale", "build")


class ComposeFiles:
    def __init__(self, api: APIClient, runtime: Runtime, member: Container) -> None:
        self._api, self._runtime, self._model = api, runtime, ComposeModel(member)
        self._project, self._services = member.project, self._model.services
        self._members = [c for c in runtime.containers(member.project) if not c.temporary]
        self.unset_variables = self._model.unset_variables
        self.command = ["docker", "compose", *self._model.arguments]
        self._awaiting_pull: set[str] = set()

    def defines(self, service: str) -> bool:
        return service in self._services

    def pull(self, services: Sequence[str]) -> str | None:
        try:
            if pulled := [name for name in services if self._is_pulled(name)]:
                self._model.run([*self._model.arguments, "pull", "--quiet", *pulled], timeout=None)
        except ScalerError as error:
            return str(error).splitlines()[-1].strip()
        return None

    def preview_pull(self, services: Sequence[str]) -> str | None:
        failure = None
        for name in sorted({self._image(each) for each in services if self._would_pull(each)}):
            try:
                with translated():
                    if images.differs_from_registry(self._api, name):
                        self._awaiting_pull.add(name)
            except RuntimeFailure as error:
                failure = f"{name}: {error}"
        return failure

    @translated()
    def image_of(self, container: Container) -> str | None:
        return images.for_copy(self._api, container, by_name=True)

    @translated()
    def definition(self, service: str) -> Definition:
        name, written = self._image(service), self._services[service]
        awaits_pull = name in self._awaiting_pull
        image = None if awaits_pull else images.inspect(self._api, name)
        config = (image or {}).get("Config") or {}
        if awaits_pull:
            # Without them, every variable that the image sets would seem to be removed.
            config = {"Env": self._present_image_env(service)}
        env = written.get("environment") or {}
        return Definition(
            image=name,
            image_id=images.content_id(image) if image else None,
            image_labels=config.get("Labels") or {},
            image_env=parse_env(config.get("Env") or ()),
            env={key: value and value.replace("$$", "$") for key, value in env.items()},
            why_not_copyable=self._model.why_not_copyable(service),
            volumes_from=frozenset(v.split(":")[0] for v in written.get("volumes_from", ())),
            pulled=self._is_pulled(service),
            awaits_pull=awaits_pull,
        )

    def is_redefined(self, container: Container) -> bool:
        return not self._model.defines_as(container, self._references(container.service))

    def stage(self, olds: Sequence[Container]) -> None:
        """In a project of their own, where `docker compose up` and `down` do not see them."""
        content, services = self._model.content, {old.service: self._alone(old) for old in olds}
        model: Json = {key: content[key] for key in ("secrets", "configs") if key in content}
        for kind in ("networks", "volumes"):
            declared = content.get(kind, {}).items()
            model[kind] = {key: {"name": item["name"], "external": True} for key, item in declared}
        self._runtime.remove_staged(self._project)
        try:
            for service in services.values():
                self._create_volumes(service)
            command = ["-p", f"{self._project}-n8n-scaler-staged", "-f", "-", "create"]
            self._model.run(command, model | {"services": services}, timeout=None)
        except ScalerError:
            self._runtime.remove_staged(self._project)
            raise

    def _image(self, service: str) -> str:
        return str(self._services[service].get("image") or f"{self._project}-{service}")

    def _is_pulled(self, service: str) -> bool:
        written = self._services[service]
        return not written.get("build") and written.get("pull_policy") != "never"

    @translated()
    def _would_pull(self, service: str) -> bool:
        """Compose pulls `latest` even where it is told to pull only what is missing."""
        name, policy = self._image(service), self._services[service].get("pull_policy")
        fixed = parse_repository_tag(name)[1] not in (None, "latest")
        kept = policy in ("missing", "if_not_present") and fixed and images.inspect(self._api, name)
        return self._is_pulled(service) and not kept

    def _present_image_env(self, service: str) -> list[str]:
        ids = (native(member)["Image"] for member in self._members if member.service == service)
        image = next(filter(None, (images.inspect(self._api, each) for each in ids)), {})
        return (image.get("Config") or {}).get("Env") or []

    def _first(self, service: str) -> Container:
        if member := next((c for c in self._members if c.service == service), None):
            return member
        raise ScalerError(
            f"n8n needs the service {service}, which has no container. Start it with "
            f"`docker compose up -d --no-deps {service}`. Nothing was changed."
        )

    def _references(self, service: str) -> Json:
        """The containers that Compose would now put for the services that this one names."""
        written, found = self._services[service], Json()
        for key, name in NAMESPACES.items():
            kind, _, other = written.get(name, "").partition(":")
            if kind == "service":
                found[key] = f"container:{self._first(other).id}"
        sources = (entry.split(":") for entry in written.get("volumes_from", ()))
        volumes = [s[1] if s[0] == "container" else self._first(s[0]).id for s in sources]
        return found | {"VolumesFrom": volumes}

    def _alone(self, old: Container) -> Json:
        """The service, tied to the project's containers instead of to its other services."""
        written, references = self._services[old.service], self._references(old.service)
        if written.get("container_name", old.name) != old.name:
            raise ScalerError(
                f"{old.service} has a new container_name, which `deploy` cannot give it. Undo "
                "that, or apply it with `docker compose up -d`. Nothing was changed."
            )
        service = {key: value for key, value in written.items() if key not in _RELATIONS}
        service |= {name: references[key] for key, name in NAMESPACES.items() if key in references}
        links = ((link.split(":")[0], link.split(":")[-1]) for link in written.get("links", ()))
        tags = {key: old.labels[key] for key in _FROM_THE_PROJECT if key in old.labels}
        tags[labels.CONFIG_HASH] = self._model.config_hash(old.service, references)
        tags[labels.DEPENDS_ON] = ",".join(
            f"{name}:{how['condition']}:{json.dumps(how.get('restart', False))}"
            for name, how in written.get("depends_on", {}).items()
        )
        member = json.dumps({"name": old.name, "labels": tags}).replace("$", "$$")
        return service | {
            "image": self._image(old.service),
            "pull_policy": "never",
            "deploy": written.get("deploy", {}) | {"replicas": 1},
            "volumes_from": [f"container:{each}" for each in references["VolumesFrom"]],
            "external_links": [
                *written.get("external_links", ()),
                *(f"{self._first(other).name}:{alias}" for other, alias in links),
            ],
            "labels": written.get("labels", {})
            | {marks.STAGED_FOR: self._project, marks.STAGED_AS: member},
        }

    @translated()
    def _create_volumes(self, service: Json) -> None:
        """Those that are new in the file, as Compose would label them."""
        for mount in service.get("volumes", ()):
            volume = self._model.content.get("volumes", {}).get(key := mount.get("source"))
            if mount["type"] == "volume" and volume and not volume.get("external"):
                tags = {labels.PROJECT: self._project, labels.VOLUME: key}
                self._api.create_volume(
                    volume["name"], volume.get("driver"), volume.get("driver_opts"), tags
                )
