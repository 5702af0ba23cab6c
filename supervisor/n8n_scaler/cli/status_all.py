"""`status --all`: every n8n stack on the host."""

import json
import sys
from dataclasses import replace

from rich.console import Console

from n8n_scaler.cli import status
from n8n_scaler.cli.options import Options
from n8n_scaler.cli.screen import render
from n8n_scaler.config.schema import Settings
from n8n_scaler.control import registry
from n8n_scaler.domain.errors import ScalerError, UsageError
from n8n_scaler.n8n.discovery import NoStack, find_projects
from n8n_scaler.runtime.docker import connect


def run(options: Options, as_json: bool, watch: bool) -> int:
    if watch or options.project:
        other = "--watch" if watch else "--project"
        raise UsageError(f"--all shows every stack once, so it does not go with {other}.")
    projects, problem = _projects()
    documents: list[object] = []
    console, failed = Console(), problem is not None
    for number, project in enumerate(projects):
        if number and not as_json:
            console.rule(style="dim")
        try:
            found = status.read(replace(options, project=project).settings_beside_daemon())
        except ScalerError as error:
            # A stack that is not in queue mode has nothing to scale, which is no failure.
            failed |= not isinstance(error, NoStack)
            documents.append({"project": project, "error": str(error)})
            if not as_json:
                print(f"{project}  {error}")
        else:
            documents.append(found.as_json())
            if not as_json:
                console.print(render(found))
    if as_json:
        print(json.dumps(documents, indent=2))
    if problem:
        print(f"Stacks with no daemon may be missing: {problem}", file=sys.stderr)
    return int(failed)


def _projects() -> tuple[list[str], ScalerError | None]:
    """One who may not use Docker still sees the stacks whose daemon runs on the host."""
    with_daemon = {entry.project for entry in registry.daemons(None, None)}
    try:
        found = {reader.project for reader in find_projects(connect(), Settings())}
    except ScalerError as error:
        if not with_daemon:
            raise
        return sorted(with_daemon), None if isinstance(error, NoStack) else error
    return sorted(with_daemon | found), None
