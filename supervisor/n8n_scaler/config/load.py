"""Finds and reads the config file, reporting its errors all at once."""

import dataclasses
import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

lazy from pydantic import TypeAdapter, ValidationError
lazy from pydantic_core import ErrorDetails

from n8n_scaler.config import environment
from n8n_scaler.config.environment import KeyPath
from n8n_scaler.config.schema import Settings, Window
from n8n_scaler.domain.errors import UsageError

SYSTEM_FOLDER = Path("/etc/n8n-scaler")
LARGEST_FILE = 256 * 1024
MOST_ERRORS_SHOWN = 20
# tomllib's time grows with the square of a dotted key's parts. Ours have two; this finds twenty.
_ENDLESS_KEY = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){20}"""
)


def default_path(project: str | None) -> Path:
    """Where the config is looked for when none is named; a project's own file wins."""
    own = SYSTEM_FOLDER / f"{project}.toml"
    return own if project and os.path.exists(own) else SYSTEM_FOLDER / "config.toml"  # noqa: PTH110 (Path.exists raises in a closed folder)


def load(
    path: Path | None, project: str | None = None, variables: Mapping[str, str] | None = None
) -> Settings:
    """The settings in `path`, or else in the default file if there is one.

    `variables` win over the file, and `project` over both.
    """
    overrides, problems = environment.read(variables or {})
    file = path or default_path(project)
    try:
        with file.open("rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        if path or not isinstance(error, FileNotFoundError):
            fix = "Use sudo" if isinstance(error, PermissionError) else "Check the path"
            raise UsageError(f"Cannot read the config {file}: {error.strerror}. {fix}.") from None
        settings = _validate({}, None, overrides, problems) if overrides or problems else Settings()
    else:
        settings = _validate(_read_toml(content, str(file)), str(file), overrides, problems)
    return dataclasses.replace(settings, project=project or settings.project)


def parse(content: bytes, source: str) -> Settings:
    return _validate(_read_toml(content, source), source, {}, [])


def _validate(
    table: dict[str, Any], file: str | None, overrides: dict[KeyPath, object], problems: list[str]
) -> Settings:
    for (*section, key), value in overrides.items():
        if isinstance(place := table.setdefault(section[0], {}) if section else table, dict):
            place[key] = value
    total = len(problems)
    try:
        settings = TypeAdapter(Settings).validate_python(table)
        if not problems:
            return settings
    except ValidationError as error:
        problems = problems + [_describe(e, overrides) for e in error.errors()[:MOST_ERRORS_SHOWN]]
        total += error.error_count()
    shown = problems[:MOST_ERRORS_SHOWN]
    named = [environment.PREFIX in problem for problem in shown]
    sources = [file] if file and not all(named) else []
    source = " or ".join([*sources, "the environment"] if any(named) else sources)
    if more := total - len(shown):
        shown.append(f"and {more:,} more")
    raise UsageError(
        "\n  ".join([f"{source if sources else 'The environment'} has errors:", *shown])
    )


def _read_toml(content: bytes, source: str) -> dict[str, Any]:
    if len(content) > LARGEST_FILE:
        raise UsageError(f"{source} is over {LARGEST_FILE // 1024} KiB, too large for a config.")
    try:
        text = content.decode("utf-8-sig")
        if key := _ENDLESS_KEY.search(text):
            line = text.count("\n", 0, key.start()) + 1
            raise UsageError(
                f"{source} has a key of over 20 parts in line {line}. Keys have one or two, "
                "like workers.max."
            )
        return dict(_fold_keys(tomllib.loads(text), source))
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = _syntax_hint(text, str(error))
        raise UsageError(f"{source} is not valid TOML: {_shortened(str(error))}. {hint}") from None
    except RecursionError:
        raise UsageError(f"{source} is nested too deeply for a config.") from None
    except ValueError:
        raise UsageError(f"{source} holds a number that is too long.") from None


def _shortened(text: str) -> str:
    return text if len(text) <= 300 else f"{text[:100]}...{text[-100:]}"


def _syntax_hint(text: str, error: str) -> str:
    """Never repeats the line, which may hold a secret."""
    position = re.search(r"at line (\d+), column (\d+)", error)
    line = text.split("\n")[int(position[1]) - 1].removesuffix("\r") if position else ""
    character = line[int(position[2]) - 1 :][:1] if position else ""
    if "\r" in line:
        return "Its lines end in a lone carriage return. Save it with Unix line endings."
    if line.lstrip().startswith("```"):
        return "That line is a Markdown fence. Remove the lines that start with ```."
    if not character.isascii():
        name = unicodedata.name(character, "character").lower()
        return f"There is a {name} (U+{ord(character):04X}) there. Type it again as plain text."
    if "twice" in error or "overwrite" in error:
        return "A key or a section appears twice. Keep one."
    return (
        "Each line is a [section] or key = value, with straight quotes around text and "
        'durations: after = "5m".'
    )


def _fold_keys(value: Any, source: str) -> Any:
    """`[Scale-In]` means `[scale_in]`."""
    if isinstance(value, list):
        return [_fold_keys(item, source) for item in value]
    if not isinstance(value, dict):
        return value
    folded = {}
    for key, item in value.items():
        plain = key.strip().lower().replace("-", "_")
        if plain in folded:
            twice = _shortened(repr(plain))
            raise UsageError(f"{source} has {twice} twice, spelled differently. Remove one.")
        folded[plain] = _fold_keys(item, source)
    return folded


def key_paths() -> list[str]:
    paths = []
    for field in dataclasses.fields(Settings):
        section = Window if field.name == "schedule" else field.default
        if dataclasses.is_dataclass(section):
            paths += [f"{field.name}.{key.name}" for key in dataclasses.fields(section)]
        else:
            paths.append(field.name)
    return paths


def _describe(detail: ErrorDetails, overrides: Collection[KeyPath]) -> str:
    location = detail["loc"]
    path = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in location).lstrip(".")
    match detail["type"]:
        case "unexpected_keyword_argument":
            problem = "unknown key" + _suggestion([p for p in location if isinstance(p, str)])
        case "missing":
            problem = "is required"
        case "dataclass_type":
            problem = f"must be one section: start it with a line [{location[0]}]"
        case "tuple_type":
            problem = f"must be a list of sections: start each with a line [[{path}]]"
        case _:
            problem = detail["msg"].removeprefix("Value error, ")
    # An error between two keys, as with min above max, is located at their section.
    variables = [environment.variable(key) for key in overrides if key[: len(location)] == location]
    if variables and detail["type"] == "value_error":
        path = variables[0] if location in overrides else f"{path} ({', '.join(variables)})"
    return f"{_shortened(path)}: {_shortened(problem)}"


def _suggestion(parts: list[str]) -> str:
    paths = key_paths()
    sections = sorted({path.split(".")[0] for path in paths})
    misplaced = [path for path in paths if path.split(".")[-1] == parts[-1]]
    close = difflib.get_close_matches(".".join(parts)[:100], paths + sections, n=1, cutoff=0.7)
    guesses = misplaced or close
    if guesses:
        return f"; did you mean {guesses[0]}?"
    keys = [path.partition(".")[2] for path in paths if path.startswith(f"{parts[0]}.")]
    return f"; use one of {', '.join(keys or sections)}"
