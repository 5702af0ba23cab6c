"""`doctor`: examines the stack and prints the findings."""

import json
import textwrap
from collections import Counter
from dataclasses import asdict

import click

from n8n_scaler.cli.options import Options
from n8n_scaler.doctor import Finding, Severity, examine
from n8n_scaler.doctor.queue_mode import steps_to_queue_mode
from n8n_scaler.domain.formatting import count
from n8n_scaler.n8n.discovery import ADD_A_WORKER, NoStack, find_project
from n8n_scaler.n8n.endpoints import Unsupported
from n8n_scaler.runtime.docker import connect

COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.INFO: "blue"}


def run(options: Options, as_json: bool) -> int:
    settings = options.settings()
    runtime, reader = connect(), None
    try:
        reader = find_project(runtime, settings)
        stack = reader.read()
    except (NoStack, Unsupported) as error:
        cause, _, fix = str(error).partition(". ")
        code = error.code if isinstance(error, NoStack) else "unsupported"
        if reader and code in ("not_queue_mode", "no_worker"):
            fix = steps_to_queue_mode(reader) or ADD_A_WORKER
        project = reader.project if reader else settings.project
        findings = [Finding(code, Severity.ERROR, f"{cause}.", fix)]
    else:
        project, findings = stack.project, examine(runtime, stack, settings)
    if as_json:
        print(json.dumps({"project": project, "findings": list(map(asdict, findings))}, indent=2))
    else:
        _show(project, findings)
    return int(any(finding.severity is Severity.ERROR for finding in findings))


def _show(project: str | None, findings: list[Finding]) -> None:
    for finding in findings:
        severity = click.style(finding.severity, fg=COLOURS[finding.severity], bold=True)
        click.echo(f"{severity} [{finding.code}]\n  {finding.message}")
        if finding.fix:
            click.echo("  Fix: " + textwrap.indent(finding.fix, " " * 7).lstrip())
        click.echo()
    tally = Counter(finding.severity for finding in findings)
    problems = [count(tally[s], s) for s in (Severity.ERROR, Severity.WARNING) if tally[s]]
    click.echo(f"{project or 'n8n'}: {' and '.join(problems) or 'no problems found'}.")
