"""The commands and their options. The imports are lazy, so that no command pays for another."""

import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
from click import option, pass_obj

from n8n_scaler.cli.options import Options
from n8n_scaler.config import values
from n8n_scaler.config.schema import MOST_WORKERS
from n8n_scaler.control.client import Client
from n8n_scaler.control.messages import Done, Pause, Request, Resume, Scale
from n8n_scaler.domain.errors import UsageError
lazy from n8n_scaler.cli import (
    alert,
    cleanup,
    completion,
    daemon,
    deploy,
    doctor,
    export,
    history,
    init,
    install,
    reload,
    report,
    rollout,
    simulate,
    status,
    status_all,
)

# Each command says for itself what is wrong with a file.
FILE = click.Path(path_type=Path, readable=False)
flag = partial(option, is_flag=True)
file_option = partial(option, type=FILE, metavar="FILE")
json_flag = flag("--json", "as_json", help="Print JSON.")
force_flag = flag("--force", help="Kill a worker after its stop_grace_period, losing its jobs.")
since_option = partial(option, "--since", metavar="WHEN", help="How far back to look, such as 24h.")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """As they are defined, which puts the most used first."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Click would end Ctrl-C with status 1, which here means a failure."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Click would suggest hidden commands too."""
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand:
            public = [name for name, each in self.commands.items() if not each.hidden]
            raise click.NoSuchCommand(args[0], possibilities=public, ctx=ctx) from None


def _parsed[T](name: str, parse: Callable[[object], T], text: str | None) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise UsageError(f"{name}: {error}.") from None


def _install_completion(context: click.Context, _option: object, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        completion.install(context.command)
        context.exit()


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@file_option("--config", envvar="N8N_SCALER_CONFIG", help="A TOML file; none is needed.")
@option("--project", metavar="NAME", help="The Compose project, if there are several.")
@click.version_option(package_name="n8n-scaler", message="%(package)s %(version)s")
@flag(
    "--install-completion",
    callback=_install_completion,
    expose_value=False,
    help="Let your shell complete commands with Tab.",
)
@click.pass_context
def app(context: click.Context, config: Path | None, project: str | None) -> None:
    """Scales n8n queue-mode workers under Docker Compose without losing an execution."""
    context.obj = Options(config, _parsed("--project", values.project, project))


@app.command()
@flag("--dry-run", help="Only say what it would do.")
@flag("--wait", help="Wait for Docker and the stack.")
@pass_obj
def run_command(options: Options, dry_run: bool, wait: bool) -> None:
    """Scale the workers from this terminal, until Ctrl-C."""
    daemon.start_again(options, dry_run, wait)


@app.command()
@json_flag
@flag("--watch", help="Keep it up to date.")
@flag("--all", "every", help="Show every stack on this host.")
@pass_obj
def status_command(options: Options, as_json: bool, watch: bool, every: bool) -> None:
    """Show what waits and runs, and what the scaler is doing."""
    sys.exit((status_all.run if every else status.run)(options, as_json, watch))


@app.command()
@force_flag
@pass_obj
def restart_command(options: Options, force: bool) -> None:
    """Restart the workers one by one, losing no execution."""
    sys.exit(rollout.restart(options, force))


@app.command()
@flag("--yes", "-y", help="Restart the main unasked.")
@force_flag
@flag("--dry-run", help="Print the plan; pull and change nothing.")
@file_option("--backup", help="First dump Postgres to this new file.")
@pass_obj
def deploy_command(
    options: Options, yes: bool, force: bool, dry_run: bool, backup: Path | None
) -> None:
    """Apply the Compose file's changes, such as a new n8n version."""
    sys.exit(deploy.run(options, yes, force, dry_run, backup))


@app.command()
@json_flag
@pass_obj
def doctor_command(options: Options, as_json: bool) -> None:
    """Find settings that will cause trouble, and show the fixes."""
    sys.exit(doctor.run(options, as_json))


@app.command()
@flag("--force", help="Overwrite the file.")
@flag("--stdout", help="Print it instead.")
@pass_obj
def init_command(options: Options, force: bool, stdout: bool) -> None:
    """Write a short config file for your stack."""
    sys.exit(init.run(options, force, stdout))


@app.command()
@pass_obj
def install_command(options: Options) -> None:
    """Keep the scaler running, as a systemd service."""
    sys.exit(install.install(options))


@app.command()
@pass_obj
def uninstall_command(options: Options) -> None:
    """Remove the service, and the workers that it added."""
    sys.exit(install.uninstall(options))


def _order(options: Options, request: Request) -> None:
    client = Client(options.settings_beside_daemon().project)
    print(client.ask(request, Done).message, file=sys.stderr)


@app.command()
@pass_obj
def pause_command(options: Options) -> None:
    """Stop adding and removing workers, until resume."""
    _order(options, Pause())


@app.command()
@pass_obj
def resume_command(options: Options) -> None:
    """Follow the load again, after pause or scale."""
    _order(options, Resume())


@app.command()
@pass_obj
def reload_command(options: Options) -> None:
    """Apply changes to the config file."""
    reload.run(options)


@app.command()
@click.argument("count", metavar="N", type=click.IntRange(0, MOST_WORKERS))
@option("--for", "duration", metavar="DURATION", help="Such as 2h.")
@pass_obj
def scale_command(options: Options, count: int, duration: str | None) -> None:
    """Keep exactly N workers, for a time or until resume."""
    _order(options, Scale(count, _parsed("--for", values.positive_duration, duration)))


@app.command()
@json_flag
@since_option()
@option("--limit", type=click.IntRange(1, 100_000), metavar="N", default=50, help="Most entries.")
@flag("--problems", help="Only incidents, with the executions they cost.")
@pass_obj
def history_command(
    options: Options, as_json: bool, since: str | None, limit: int, problems: bool
) -> None:
    """List what the scaler did, and why."""
    sys.exit(history.run(options, as_json, since, limit, problems))


@app.command()
@json_flag
@file_option("--html", help="Write a page.")
@since_option(default="7d")
@pass_obj
def report_command(options: Options, as_json: bool, html: Path | None, since: str) -> None:
    """Sum up what went wrong, what ran, and what to change."""
    sys.exit(report.run(options, as_json, html, since))


@app.command()
@option("--load", metavar="NAME", help="A named load instead of the history.")
@since_option(default="7d")
@file_option("--compare", multiple=True, help="Another config; may be repeated.")
@option("--cores", type=click.IntRange(1, 256), metavar="N", help="The server's cores.")
@json_flag
@pass_obj
def simulate_command(
    options: Options,
    load: str | None,
    since: str,
    compare: tuple[Path, ...],
    cores: int | None,
    as_json: bool,
) -> None:
    """Try other settings on your past load, changing nothing."""
    sys.exit(simulate.run(options, load, since, list(compare), cores, as_json))


@app.command()
@pass_obj
def test_alert_command(options: Options) -> None:
    """Send a message to each alert URL."""
    sys.exit(alert.test(options))


@app.group()
def export_group() -> None:
    """Print settings for another platform."""


@export_group.command()
@pass_obj
def helm_command(options: Options) -> None:
    """Values for n8n's Helm chart with KEDA."""
    sys.exit(export.helm(options))


@app.command(hidden=True)
@pass_obj
def release_command(options: Options) -> None:
    """Lift a fence that a dead daemon left on the queue."""
    cleanup.release(options)


@app.command(hidden=True)
@pass_obj
def retire_command(options: Options) -> None:
    """Drain every extra."""
    sys.exit(cleanup.retire(options))
