"""Settings from variables: N8N_SCALER_WORKERS_MAX is the key `max` of `[workers]`."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any

from n8n_scaler.config.schema import Names, Settings

PREFIX = "N8N_SCALER_"
# A section and its key, or a key outside any section.
KeyPath = tuple[str, ...]


def variable(path: KeyPath) -> str:
    return PREFIX + "_".join(path).upper()


def _fields() -> dict[KeyPath, dataclasses.Field[Any]]:
    found: dict[KeyPath, dataclasses.Field[Any]] = {}
    for field in dataclasses.fields(Settings):
        if dataclasses.is_dataclass(field.default):
            found |= {(field.name, key.name): key for key in dataclasses.fields(field.default)}
        elif field.name != "schedule":
            found[field.name,] = field
    return found


def read(environment: Mapping[str, str]) -> tuple[dict[KeyPath, object], list[str]]:
    """The values by key, and what is wrong with the names.

    An empty variable is unset, since that is what Compose makes of `${NAME:-}`. A name that
    resembles no setting is someone else's, such as a version in a shared .env.
    """
    fields, values, problems = _fields(), dict[KeyPath, object](), []
    paths = {variable(path): path for path in fields}
    sections = tuple(f"{variable(path[:1])}_" for path in fields)
    for name, text in sorted(environment.items()):
        if not name.startswith(PREFIX) or not text.strip():
            continue
        if path := paths.get(name):
            # Not at commas, which an alert's URL may hold.
            values[path] = text.split() if fields[path].type == Names else text
        elif name.startswith(variable(("schedule",))):
            problems.append(f"{name}: a schedule needs a config file")
        elif (guess := _closest(name, list(paths))) or name.startswith(sections):
            hint = f"did you mean {guess}?" if guess else f"write it as {PREFIX}SECTION_KEY"
            problems.append(f"{name[:100]}: unknown setting; {hint}")
    return values, problems


def _closest(name: str, known: list[str]) -> str | None:
    rest, others = name.removeprefix(PREFIX)[:100], [each.removeprefix(PREFIX) for each in known]
    reordered = [each for each in others if sorted(each.split("_")) == sorted(rest.split("_"))]
    guesses = reordered or difflib.get_close_matches(rest, others, n=1, cutoff=0.8)
    return PREFIX + guesses[0] if guesses else None
