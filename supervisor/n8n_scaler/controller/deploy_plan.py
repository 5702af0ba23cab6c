"""What a deploy would change, and whether it may."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.pool import ROLLOUT_ORDER, Role
from n8n_scaler.n8n.images import version_in
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.interface import Definition, ProjectFiles

KEY = "N8N_ENCRYPTION_KEY"


class Refused(ScalerError):
    def __init__(self, why: str) -> None:
        super().__init__(f"{why} Nothing was changed.")


@dataclass(frozen=True)
class Change:
    """Of one service. Names variables, never their values."""

    service: str
    versions: tuple[str | None, str | None]
    new_image: bool
    variables: tuple[str, ...]

    def describe(self) -> str:
        old, new = self.versions
        parts = [f"version {old or 'unknown'} -> {new}"] if new and old != new else []
        parts = parts or (["a new image"] if self.new_image else [])
        parts += [f"variables {', '.join(self.variables)}"] if self.variables else []
        unchanged = f" (stays on {old})" if old and old == new else ""
        return f"{self.service}: {'; '.join(parts) or 'command or options'}{unchanged}"


@dataclass(frozen=True, repr=False)
class Unit:
    """An n8n container and its runners, which are replaced together."""

    role: Role
    container: Container
    runners: tuple[Container, ...]

    @property
    def members(self) -> tuple[Container, ...]:
        return self.container, *self.runners


@dataclass(frozen=True, repr=False)
class Plan:
    # Those to be replaced, in order.
    units: tuple[Unit, ...]
    # By service.
    changes: Mapping[str, Change]

    @property
    def mains(self) -> list[Container]:
        return [unit.container for unit in self.units if unit.role is Role.MAIN]

    @property
    def upgrades_main(self) -> bool:
        """Whether a main gets another image, which may migrate the database."""
        changes = (self.changes.get(main.service) for main in self.mains)
        return any(change and change.new_image for change in changes)

    @property
    def olds(self) -> list[Container]:
        """One container of each service to stage."""
        return list(_by_service(self.units).values())

    def describe(self) -> list[str]:
        along = "unchanged, but replaced along with a service that it is tied to"
        return [
            self.changes[name].describe() if name in self.changes else f"{name}: {along}"
            for name in _by_service(self.units)
        ]


def services(stack: Stack, files: ProjectFiles) -> list[str]:
    """n8n's own and its runners', as far as the files still have them."""
    return list(_by_service(_units(stack, files)))


def moved_tags(stack: Stack, files: ProjectFiles) -> dict[str, str | None]:
    """The pulled tags that no longer name what runs, each with the id of that.

    The id is None where moving the tag back would downgrade a main that has been upgraded.
    """
    upgraded = {main.container.image_id for main in stack.mains}
    moved: dict[str, str | None] = {}
    for container in _by_service(_units(stack, files)).values():
        definition = files.definition(container.service)
        differs = definition.image_id not in (None, container.image_id)
        if definition.pulled and definition.image == container.image and differs:
            too_late = definition.image_id in upgraded
            moved[container.image] = None if too_late else files.image_of(container)
    return moved


def plan(stack: Stack, files: ProjectFiles, is_up: Callable[[Instance], bool]) -> Plan:
    """Raises Refused for whatever can be known to go wrong before the main is touched."""
    units = _units(stack, files)
    definitions = {name: files.definition(name) for name in _by_service(units)}
    changes: dict[str, Change] = {}
    own = {c.id: c for unit in units for c in unit.members if not c.temporary}
    # A service of which only our copies are left is judged by one of them.
    own |= {c.id: c for c in _by_service(units).values()}
    for container in own.values():
        if change := _change(container, definitions[container.service], files):
            changes.setdefault(container.service, change)
    chosen: list[Unit] = []
    for unit in units:
        names, replaced = {c.service for c in unit.members}, _by_service(chosen).keys()
        borrowed = {other for name in names for other in definitions[name].volumes_from}
        if names & changes.keys() or borrowed & replaced:
            _refuse_unreplaceable(stack, unit, definitions)
            chosen.append(unit)
    if chosen:
        _refuse_mixed_versions(units, definitions)
    result = Plan(tuple(chosen), changes)
    if not result.mains:
        _refuse_following_broken_main(stack, changes, is_up)
    return result


def _units(stack: Stack, files: ProjectFiles) -> list[Unit]:
    instances = (
        stack.model_for(instance) for role in ROLLOUT_ORDER for instance in stack.pool(role)
    )
    return [
        Unit(role, c, tuple(r for r in stack.sidecar_models(c) if files.defines(r.service)))
        for c, role in {instance.container: instance.role for instance in instances}.items()
        if files.defines(c.service)
    ]


def _by_service(units: Sequence[Unit]) -> dict[str, Container]:
    """The first container of each, and one that Compose made where there is one."""
    found: dict[str, Container] = {}
    for container in (container for unit in units for container in unit.members):
        if found.setdefault(container.service, container).temporary and not container.temporary:
            found[container.service] = container
    return found


def _change(container: Container, definition: Definition, files: ProjectFiles) -> Change | None:
    if definition.image_id is None and not definition.awaits_pull:
        raise Refused(
            f"The image {definition.image} of {container.service} is not here and could not be "
            "pulled. Correct its name, or build it with `docker compose build`."
        )
    old = container.env_as_written(container.env)
    new = {**definition.image_env, **{k: v for k, v in definition.env.items() if v is not None}}
    _refuse_losses(container.service, old, new, definition.env, files.unset_variables)
    variables = tuple(sorted(k for k in old.keys() | new.keys() if old.get(k) != new.get(k)))
    new_image = definition.image_id != container.image_id
    if not (new_image or variables or files.is_redefined(container)):
        return None
    versions = version_in(container.image, container.labels), _version(definition)
    return Change(container.service, versions, new_image, variables)


def _version(definition: Definition) -> str | None:
    return version_in(definition.image, definition.image_labels)


def _refuse_unreplaceable(stack: Stack, unit: Unit, definitions: Mapping[str, Definition]) -> None:
    for container in unit.members:
        if why := definitions[container.service].why_not_copyable:
            raise Refused(why)
        if bystanders := stack.bystanders_of(container):
            raise Refused(
                f"{', '.join(c.name for c in bystanders)} shares the network of {container.name} "
                "and would lose it. Give it a network of its own, or apply the change with "
                "`docker compose up -d` while nothing runs."
            )


def _refuse_mixed_versions(units: Sequence[Unit], definitions: Mapping[str, Definition]) -> None:
    versions = {u.container.service: _version(definitions[u.container.service]) for u in units}
    known = {name: version for name, version in versions.items() if version}
    if len(set(known.values())) > 1:
        each = ", ".join(f"{name} {version}" for name, version in known.items())
        raise Refused(
            f"n8n would run in different versions ({each}), which it does not support. "
            "Give these services the same version in the Compose file."
        )


def _refuse_following_broken_main(
    stack: Stack, changes: Mapping[str, Change], is_up: Callable[[Instance], bool]
) -> None:
    """After a failed upgrade, the workers are all that is left to deploy."""
    versions = {c.versions[1] for c in changes.values() if c.versions[0] != c.versions[1]}
    ahead = [main for main in stack.mains if main.version and main.version in versions]
    if ahead and not any(map(is_up, ahead)):
        main = ahead[0]
        raise Refused(
            f"{main.container.name} is on n8n {main.version} and does not answer, so the workers "
            "are not moved to that version. Get the main running first: `n8n-scaler doctor` says "
            "how."
        )


def _refuse_losses(
    service: str,
    old: Mapping[str, str],
    new: Mapping[str, str],
    written: Mapping[str, str | None],
    unset: Sequence[str],
) -> None:
    lost = [
        name
        for name, value in written.items()
        if old.get(name) and (not new.get(name) or (unset and _has_a_gap(value or "", old[name])))
    ]
    if lost:
        hint = f" ({', '.join(unset)} is not set in this shell)" if unset else ""
        raise Refused(
            f"{service} would lose {', '.join(lost)}{hint}. Export it or put it in .env; if it "
            "should go, delete its line from the Compose file."
        )
    if old.get(KEY) and new.get(KEY, "" if f"{KEY}_FILE" not in new else old[KEY]) != old[KEY]:
        raise Refused(
            f"{service} would lose its {KEY}, and could no longer read any stored credential. "
            "Restore the key in the Compose file or this shell."
        )


def _has_a_gap(new: str, old: str) -> bool:
    """Whether `new` is `old` with a piece missing, as when a variable in it is unset."""
    start = next(
        (i for i, pair in enumerate(zip(new, old, strict=False)) if len(set(pair)) > 1), len(new)
    )
    return len(new) < len(old) and old.endswith(new[start:])
