"""The commands and their options. Each imports its own work, so that none pays for another."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from n8n_scaler.cli.options import Options
from n8n_scaler.config import values
from n8n_scaler.config.schema import MOST_WORKERS
from n8n_scaler.control.client import Client
from n8n_scaler.control.messages import Done, Pause, Request, Resume, Scale
from n8n_scaler.domain.errors import UsageError

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[
    bool,
    typer.Option("--force", help="Kill a worker after its stop_grace_period, losing its jobs."),
]
Since = Annotated[str, typer.Option(metavar="WHEN", help="How far back to look, such as 24h.")]


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Typer would suggest hidden commands too."""
        if args[0] not in self.commands:
            self.commands = {name: each for name, each in self.commands.items() if not each.hidden}
        return super().resolve_command(ctx, args)


def _group(help: str, completion: bool = False) -> typer.Typer:
    return typer.Typer(
        cls=_Commands,
        help=help,
        no_args_is_help=True,
        add_completion=completion,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app = _group(
    "Scales n8n queue-mode workers under Docker Compose without losing an execution.",
    completion=True,
)
export = _group("Print settings for another platform.")
app.add_typer(export, name="export")


def _parsed[T](option: str, parse: Callable[[object], T], text: str | None) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}.") from None


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"n8n-scaler {version('n8n-scaler')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    config: Annotated[
        Path | None, typer.Option(envvar="N8N_SCALER_CONFIG", help="A TOML file; none is needed.")
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="NAME", help="The Compose project, if there are several.")
    ] = None,
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    context.obj = Options(config, _parsed("--project", values.project, project))


@app.command()
def run(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for Docker and the stack.")] = False,
) -> None:
    """Scale the workers from this terminal, until Ctrl-C."""
    from n8n_scaler.cli import daemon

    daemon.start_again(context.obj, dry_run, wait)


@app.command()
def status(
    context: typer.Context,
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    every: Annotated[bool, typer.Option("--all", help="Show every stack on this host.")] = False,
) -> None:
    """Show what waits and runs, and what the scaler is doing."""
    if every:
        from n8n_scaler.cli import status_all

        raise typer.Exit(status_all.run(context.obj, as_json, watch))
    from n8n_scaler.cli import status

    raise typer.Exit(status.run(context.obj, as_json, watch))


@app.command()
def restart(context: typer.Context, force: Force = False) -> None:
    """Restart the workers one by one, losing no execution."""
    from n8n_scaler.cli import rollout

    raise typer.Exit(rollout.restart(context.obj, force))


@app.command()
def deploy(
    context: typer.Context,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Restart the main unasked.")] = False,
    force: Force = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan; pull and change nothing.")
    ] = False,
    backup: Annotated[
        Path | None, typer.Option(metavar="FILE", help="First dump Postgres to this new file.")
    ] = None,
) -> None:
    """Apply the Compose file's changes, such as a new n8n version."""
    from n8n_scaler.cli import deploy

    raise typer.Exit(deploy.run(context.obj, yes, force, dry_run, backup))


@app.command()
def doctor(context: typer.Context, as_json: AsJson = False) -> None:
    """Find settings that will cause trouble, and show the fixes."""
    from n8n_scaler.cli import doctor

    raise typer.Exit(doctor.run(context.obj, as_json))


@app.command()
def init(
    context: typer.Context,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file.")] = False,
    stdout: Annotated[bool, typer.Option("--stdout", help="Print it instead.")] = False,
) -> None:
    """Write a short config file for your stack."""
    from n8n_scaler.cli import init

    raise typer.Exit(init.run(context.obj, force, stdout))


@app.command()
def install(context: typer.Context) -> None:
    """Keep the scaler running, as a systemd service."""
    from n8n_scaler.cli import install

    raise typer.Exit(install.install(context.obj))


@app.command()
def uninstall(context: typer.Context) -> None:
    """Remove the service, and the workers that it added."""
    from n8n_scaler.cli import install

    raise typer.Exit(install.uninstall(context.obj))


def _order(options: Options, request: Request) -> None:
    client = Client(options.settings_beside_daemon().project)
    print(client.ask(request, Done).message, file=sys.stderr)


@app.command()
def pause(context: typer.Context) -> None:
    """Stop adding and removing workers, until resume."""
    _order(context.obj, Pause())


@app.command()
def resume(context: typer.Context) -> None:
    """Follow the load again, after pause or scale."""
    _order(context.obj, Resume())


@app.command()
def reload(context: typer.Context) -> None:
    """Apply changes to the config file."""
    from n8n_scaler.cli import reload

    reload.run(context.obj)


@app.command()
def scale(
    context: typer.Context,
    count: Annotated[int, typer.Argument(metavar="N", min=0, max=MOST_WORKERS)],
    duration: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Such as 2h.")
    ] = None,
) -> None:
    """Keep exactly N workers, for a time or until resume."""
    seconds = _parsed("--for", values.positive_duration, duration)
    _order(context.obj, Scale(count, seconds))


@app.command()
def history(
    context: typer.Context,
    as_json: AsJson = False,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 24h.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="Entries at most.")] = 50,
    problems: Annotated[
        bool, typer.Option("--problems", help="Only incidents, with the executions they cost.")
    ] = False,
) -> None:
    """List what the scaler did, and why."""
    from n8n_scaler.cli import history

    raise typer.Exit(history.run(context.obj, as_json, since, limit, problems))


@app.command()
def report(
    context: typer.Context,
    as_json: AsJson = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page.")] = None,
    since: Since = "7d",
) -> None:
    """Sum up what went wrong, what ran, and what to change."""
    from n8n_scaler.cli import report

    raise typer.Exit(report.run(context.obj, as_json, html, since))


@app.command()
def simulate(
    context: typer.Context,
    load: Annotated[
        str | None, typer.Option(metavar="NAME", help="A named load instead of the history.")
    ] = None,
    since: Since = "7d",
    compare: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Another config; may be repeated.")
    ] = None,
    cores: Annotated[int | None, typer.Option(min=1, max=256, help="Of the server.")] = None,
    as_json: AsJson = False,
) -> None:
    """Try other settings on your past load, changing nothing."""
    from n8n_scaler.cli import simulate

    raise typer.Exit(simulate.run(context.obj, load, since, compare or [], cores, as_json))


@export.command()
def helm(context: typer.Context) -> None:
    """Values for n8n's Helm chart with KEDA."""
    from n8n_scaler.cli import export

    raise typer.Exit(export.helm(context.obj))


@app.command()
def test_alert(context: typer.Context) -> None:
    """Send a message to each alert URL."""
    from n8n_scaler.cli import alert

    raise typer.Exit(alert.test(context.obj))


@app.command(hidden=True)
def release(context: typer.Context) -> None:
    """Lift a fence that a dead daemon left on the queue."""
    from n8n_scaler.cli import cleanup

    cleanup.release(context.obj)


@app.command(hidden=True)
def retire(context: typer.Context) -> None:
    """Drain every extra."""
    from n8n_scaler.cli import cleanup

    raise typer.Exit(cleanup.retire(context.obj))
