"""`deploy`: show the plan, stage the new definitions, and have the daemon roll them out."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from n8n_scaler.cli.options import Options
from n8n_scaler.cli.rollout import NotStarted, reaching_daemon, require_no_rollout, roll_out, say
from n8n_scaler.cli.way_back import moved_tags_warning, way_back
from n8n_scaler.config.schema import Settings
from n8n_scaler.control.client import Client
from n8n_scaler.control.messages import Done, ReportFailedDeploy
from n8n_scaler.controller import deploy_plan
from n8n_scaler.controller.deploy_plan import Plan
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.formatting import MIB, size
from n8n_scaler.domain.health import Health
from n8n_scaler.n8n.backup import Backup
from n8n_scaler.n8n.discovery import find_project
from n8n_scaler.n8n.main_health import health_of
from n8n_scaler.runtime.container import DEFAULT_STOP_TIMEOUT
from n8n_scaler.runtime.docker import connect

NOTHING_TO_DO = "Nothing to deploy: the n8n services match the Compose file."


def run(
    options: Options, yes: bool, force: bool, dry_run: bool = False, backup: Path | None = None
) -> int:
    deploy = _Deploy(options.settings(), backup)
    return deploy.preview() if dry_run else deploy.carry_out(yes, force)


class _Deploy:
    def __init__(self, settings: Settings, backup: Path | None) -> None:
        reader = find_project(connect(), settings)
        self._settings, self._runtime, self._stack = settings, reader.runtime, reader.read()
        self._files = self._runtime.project_files(self._stack.template.container)
        self._services = deploy_plan.services(self._stack, self._files)
        self._backup = Backup(self._runtime, self._stack.database, backup) if backup else None
        self._moved_tags: dict[str, str | None] = {}

    def preview(self) -> int:
        if failure := self._files.preview_pull(self._services):
            say(f"Could not ask for newer images, so the plan goes by those here. {failure}")
        self._show(self._plan())
        print("This was a dry run: nothing was pulled or changed.")
        return 0

    def carry_out(self, yes: bool, force: bool) -> int:
        if failure := self._files.pull(self._services):
            say(f"Could not pull, so the images already here are used. {failure}")
        self._moved_tags = deploy_plan.moved_tags(self._stack, self._files)
        with ExitStack() as held:
            with self._warning_of_moved_tags():
                plan = self._agreed_plan(yes)
                if not plan.units:
                    return 0
                client = held.enter_context(reaching_daemon(self._settings))
                self._prepare(client, plan)
            starting = self._step(client, "starting the rollout", NotStarted)
            with self._warning_of_moved_tags(NotStarted), starting:
                status = roll_out(client, deploy=True, force=force)
            if status:
                replaced = any(self._runtime.inspect(main.id) is None for main in plan.mains)
                say(f"\n{way_back(plan, self._files, self._services, self._backup, replaced)}")
        return status

    def _plan(self) -> Plan:
        return deploy_plan.plan(
            self._stack, self._files, lambda main: health_of(self._runtime, main) is Health.UP
        )

    def _agreed_plan(self, yes: bool) -> Plan:
        try:
            plan = self._plan()
        except ScalerError:
            if self._moved_tags:
                with suppress(ScalerError), reaching_daemon(self._settings) as client:
                    self._report(client, "checking the Compose file")
            raise
        self._show(plan)
        if plan.mains and not yes and not _confirmed():
            raise ScalerError("Nothing was changed. To restart the main, answer yes or pass --yes.")
        return plan

    def _prepare(self, client: Client, plan: Plan) -> None:
        require_no_rollout(client)
        if backup := self._backup:
            say(f"Backing up the database {backup.database}.")
            with self._step(client, "backing up the database"):
                written = backup.write()
            say(f"Wrote {backup.file} ({size(written) if written >= MIB else 'under 1 MiB'}).")
        with self._step(client, "preparing the new containers"):
            self._stop_crash_loops(plan)
            self._files.stage(plan.olds)

    def _stop_crash_loops(self, plan: Plan) -> None:
        """The daemon replaces a main that is ready or stopped, and this one is never either."""
        for main in self._stack.mains:
            container = main.container
            if container in plan.mains and health_of(self._runtime, main) is Health.CRASH_LOOPING:
                say(f"Stopping {container.name}, which keeps crashing, in order to replace it.")
                self._runtime.stop(container, container.stop_grace_period or DEFAULT_STOP_TIMEOUT)

    @contextmanager
    def _step(
        self, client: Client, doing: str, failure: type[ScalerError] = ScalerError
    ) -> Iterator[None]:
        """One that comes before the daemon has the goal, and that it would not hear of."""
        try:
            yield
        except failure as error:
            self._report(client, doing)
            raise failure(f"{error}\nThe deploy has stopped while {doing}.") from None

    @contextmanager
    def _warning_of_moved_tags(self, failure: type[ScalerError] = ScalerError) -> Iterator[None]:
        """They are what a deploy that goes no further leaves behind."""
        try:
            yield
        except (failure, KeyboardInterrupt) as error:
            if not self._moved_tags:
                raise
            cause = str(error).replace("Nothing was changed", "No container was changed")
            raise ScalerError(f"{cause}\n{moved_tags_warning(self._moved_tags)}") from None

    def _report(self, client: Client, doing: str) -> None:
        """Without the error's own text, in which Compose may quote a new secret."""
        message = (
            f"A deploy failed while {doing}, before any container was replaced. Run "
            f"`n8n-scaler deploy` again to see why."
        )
        if self._moved_tags:
            message += " A pull has moved an image's tag, so `docker compose up -d` would upgrade."
        with suppress(ScalerError):
            client.ask(ReportFailedDeploy(message), Done)

    def _show(self, plan: Plan) -> None:
        stack = self._stack
        if not plan.units:
            print(NOTHING_TO_DO + (" No backup is made." if self._backup else ""))
            return
        print("Plan, in this order:")
        if self._backup:
            print(f"  back up the database {self._backup.database} to {self._backup.file}")
        for line in plan.describe():
            print(f"  {line}")
        if any(
            len(s.owner_ids) > 1 and s.container.service in plan.changes for s in stack.sidecars
        ):
            print(
                "Runners that several workers share stay as they are; each worker gets a new one."
            )
        if len(plan.mains) == len(stack.mains) == 1:
            print("Restarting the only main means a short outage, and can miss a schedule trigger.")
        if plan.upgrades_main and not self._backup:
            print(
                "A new version migrates the database, which cannot be undone: back it up first, "
                "with --backup FILE."
            )
        sys.stdout.flush()


def _confirmed() -> bool:
    print("Restart the main? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
