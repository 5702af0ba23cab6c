"""Finds and reads the config file, reporting its errors all at once."""

import dataclasses
import difflib
import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from n8n_scaler.config.schema import Settings, Window
from n8n_scaler.domain.errors import UsageError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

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


def load(path: Path | None, project: str | None = None) -> Settings:
    """The settings in `path`, or else in the default file if there is one. `project` wins."""
    file = path or default_path(project)
    try:
        with file.open("rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        if path or not isinstance(error, FileNotFoundError):
            fix = "Use sudo" if isinstance(error, PermissionError) else "Check the path"
            raise UsageError(f"Cannot read the config {file}: {error.strerror}. {fix}.") from None
        settings = Settings()
    else:
        settings = parse(content, str(file))
    return dataclasses.replace(settings, project=project or settings.project)


def parse(content: bytes, source: str) -> Settings:
    from pydantic import TypeAdapter, ValidationError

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
        table = _fold_keys(tomllib.loads(text), source)
        return TypeAdapter(Settings).validate_python(table)
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = _syntax_hint(text, str(error))
        raise UsageError(f"{source} is not valid TOML: {_shortened(str(error))}. {hint}") from None
    except RecursionError:
        raise UsageError(f"{source} is nested too deeply for a config.") from None
    except ValidationError as error:
        problems = [_describe(detail) for detail in error.errors()[:MOST_ERRORS_SHOWN]]
        if more := error.error_count() - len(problems):
            problems.append(f"and {more:,} more")
        raise UsageError("\n  ".join([f"{source} has errors:", *problems])) from None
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


def _describe(detail: "ErrorDetails") -> str:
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
    return f"{_shortened(path)}: {_shortened(problem)}"


def _suggestion(parts: list[str]) -> str:
    paths = key_paths()
    sections = sorted({path.split(".")[0] for path in paths})
    misplaced = [path for path in paths if path.split(".")[-1] == parts[-1]]
    close = difflib.get_close_matches(".".join(parts)[:100], paths + sections, n=1, cutoff=0.7)
    guesses = misplaced or close
    return f"; did you mean {guesses[0]}?" if guesses else "; config.example.toml lists the keys"
