"""The unit, which all stacks share, and each stack's drop-in."""

import contextlib
import shlex
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from n8n_scaler.domain.errors import UsageError

UNITS = Path("/etc/systemd/system")
TEMPLATE = "n8n-scaler@.service"
DROP_IN = "install.conf"
STATE_DIR = "N8N_SCALER_STATE_DIR"


def unit_name(project: str) -> str:
    return TEMPLATE.replace("@", f"@{project}")


def installed_projects() -> list[str]:
    drop_ins = UNITS.glob(f"{unit_name('?*')}.d/{DROP_IN}")
    return sorted(path.parent.name.split("@")[1].removesuffix(".service.d") for path in drop_ins)


def read_environment(project: str) -> dict[str, str]:
    """What the last install recorded; nothing if there was none."""
    try:
        lines = _drop_in(project).read_text(encoding="utf-8").splitlines()
        values = [line.partition("=")[2] for line in lines if line.startswith("Environment=")]
        words = [word.replace("%%", "%") for value in values for word in shlex.split(value)]
        return dict(word.split("=", 1) for word in words)
    except FileNotFoundError:
        return {}
    except ValueError:
        raise UsageError(f"{_drop_in(project)} is damaged. Delete it and install again.") from None


def write(project: str, environment: Mapping[str, str]) -> None:
    lines = ["# Written by `n8n-scaler install`. Make your own changes with `systemctl edit`."]
    lines += ["[Service]"]
    lines += [f"Environment={_quote(f'{name}={value}')}" for name, value in environment.items()]
    if state := environment.get(STATE_DIR):
        lines += [f"ReadWritePaths={_quote(state)}"]
        Path(state).mkdir(parents=True, exist_ok=True)
    _replace(UNITS / TEMPLATE, resources.files(__package__).joinpath(TEMPLATE).read_bytes())
    _replace(_drop_in(project), "\n".join([*lines, ""]).encode())


def remove(project: str) -> None:
    """The user's own drop-ins stay, and so does the unit while another stack needs it."""
    _drop_in(project).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        _drop_in(project).parent.rmdir()
    if not installed_projects():
        (UNITS / TEMPLATE).unlink(missing_ok=True)


def _drop_in(project: str) -> Path:
    return UNITS / f"{unit_name(project)}.d" / DROP_IN


def _quote(text: str) -> str:
    if not text.isprintable():
        raise UsageError(f"{text!r} holds a character that a unit file cannot. Rename it.")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.replace(path)
