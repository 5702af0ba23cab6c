"""What a deploy would change, and whether it may."""

from collections.abc import Mapping
from dataclasses import dataclass

from docker.errors import NotFound

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.instance import version_in, version_of
from n8n_scaler.n8n.sidecars import find_sidecars
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container, parse_env
from n8n_scaler.runtime.docker.compose import ComposeFiles
from n8n_scaler.runtime.docker.engine import Engine

KEY = "N8N_ENCRYPTION_KEY"


@dataclass(frozen=True)
class Change:
    """Of one container. Names variables, never their values."""

    container: Container
    versions: tuple[str | None, str | None]
    new_image: bool
    variables: tuple[str, ...]

    def describe(self) -> str:
        old, new = self.versions
        parts = [f"version {old or 'unknown'} -> {new or 'unknown'}"] if old != new else []
        parts = parts or (["a new image"] if self.new_image else [])
        parts += [f"variables {', '.join(self.variables)}"] if self.variables else []
        unchanged = f" (stays on {old})" if old and old == new else ""
        return f"{self.container.service}: {'; '.join(parts) or 'command or options'}{unchanged}"


def deployable(stack: Stack, files: ComposeFiles) -> list[Container]:
    """n8n's own containers and their sidecars, as far as the file still has them."""
    ids = {i.container.id for i in (*stack.mains, *stack.webhooks, *stack.workers)}
    ids |= {sidecar.container.id for sidecar in stack.sidecars}
    ids |= {container.id for container in runners_of_mains(stack)}
    return [
        c for c in stack.containers if c.id in ids and not c.temporary and files.defines(c.service)
    ]


def runners_of_mains(stack: Stack) -> list[Container]:
    others = [c for c in stack.containers if not stack.instance(c.id)]
    found = find_sidecars(others, [m.container for m in stack.mains], stack.runner_services)
    return [sidecar.container for sidecar in found if sidecar.worker_ids]


def changes(engine: Engine, stack: Stack, files: ComposeFiles) -> dict[str, Change]:
    """By container id."""
    hashes, found = files.hashes(), {}
    for container in deployable(stack, files):
        name = files.image(container.service)
        try:
            image = engine.inspect_image(name)
        except NotFound:
            raise ScalerError(
                f"The image {name} of {container.service} is not here and could not be pulled. "
                "Correct its name, or build it with `docker compose build`. Nothing was changed."
            ) from None
        old = container.env_as_written(container.env)
        written = files.environment(container.service)
        new = parse_env(image["Config"].get("Env") or [])
        new |= {key: value for key, value in written.items() if value is not None}
        _refuse_losses(container.service, old, new, written, files.unset_variables)
        variables = tuple(sorted(k for k in old.keys() | new.keys() if old.get(k) != new.get(k)))
        new_image = image["Id"] != container.image_id
        # Compose hashes a shared network by the id of the container that owns it.
        comparable = not container.network_mode.startswith("container:")
        rehashed = comparable and hashes[container.service] != container.labels.get(
            marks.CONFIG_HASH
        )
        if new_image or variables or rehashed:
            versions = version_of(container), version_in(name, image["Config"].get("Labels") or {})
            found[container.id] = Change(container, versions, new_image, variables)
    return found


def _refuse_losses(
    service: str,
    old: Mapping[str, str],
    new: Mapping[str, str],
    written: Mapping[str, str | None],
    unset: list[str],
) -> None:
    lost = [
        name
        for name, value in written.items()
        if old.get(name) and (not new.get(name) or (unset and _has_a_gap(value or "", old[name])))
    ]
    if lost:
        hint = f" ({', '.join(unset)} is not set in this shell)" if unset else ""
        raise ScalerError(
            f"{service} would lose {', '.join(lost)}{hint}. Export it or put it in .env; if it "
            "should go, delete its line from the Compose file. Nothing was changed."
        )
    if old.get(KEY) and new.get(KEY, "" if f"{KEY}_FILE" not in new else old[KEY]) != old[KEY]:
        raise ScalerError(
            f"{service} would lose its {KEY}, and could no longer read any stored credential. "
            "Restore the key in the Compose file or this shell. Nothing was changed."
        )


def _has_a_gap(new: str, old: str) -> bool:
    """Whether `new` is `old` with a piece missing, as when a variable in it is unset."""
    start = next(
        (i for i, pair in enumerate(zip(new, old, strict=False)) if len(set(pair)) > 1), len(new)
    )
    return len(new) < len(old) and old.endswith(new[start:])
