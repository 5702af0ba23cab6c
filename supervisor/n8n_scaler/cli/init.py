"""`init`: writes a short config from what discovery finds."""

import sys
from pathlib import Path

from n8n_scaler.cli.options import Options
from n8n_scaler.config.load import default_path
from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.export.config import render
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.n8n.sizing import measure
from n8n_scaler.runtime.docker import connect


def run(options: Options, force: bool, stdout: bool) -> int:
    # The file that is there is not read: it may be the broken one that this replaces.
    settings = Settings(project=options.project)
    runtime = connect()
    stack = discover(runtime, settings)
    text = render(stack, settings, measure(runtime, stack, settings))
    if stdout:
        print(text, end="")
    else:
        path = options.config or default_path(settings.project)
        write(path, text, force)
        print(f"Wrote {path}.", file=sys.stderr)
    return 0


def write(path: Path, text: str, force: bool) -> None:
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ScalerError(
            f"{path} already exists. Add --force to overwrite it, or --stdout to print the new "
            "config; `n8n-scaler --config PATH init` writes another file."
        ) from None
    except OSError as error:
        raise ScalerError(
            f"Cannot write {path}: {error.strerror}. Use sudo, or choose another place: "
            "n8n-scaler --config PATH init"
        ) from None
