"""`deploy`: show the plan, stage the new definitions, and have the daemon roll them out."""

import sys

from n8n_scaler.cli.options import Options
from n8n_scaler.cli.rollout import reaching_daemon, require_no_rollout, roll_out, say
from n8n_scaler.controller import deploy_plan
from n8n_scaler.controller.deploy_plan import Plan
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.n8n.discovery import find_project
from n8n_scaler.n8n.stack import Stack
from n8n_scaler.runtime.docker import connect


def run(options: Options, yes: bool, force: bool) -> int:
    settings = options.settings()
    reader = find_project(connect(), settings)
    stack = reader.read()
    files = reader.runtime.project_files(stack.template.container)
    if failure := files.pull(deploy_plan.services(stack, files)):
        say(f"Could not pull, so the images already here are used. {failure}")
    plan = deploy_plan.plan(stack, files)
    if not plan.units:
        print("Nothing to deploy: the n8n services match the Compose file.")
        return 0
    _show(stack, plan)
    if plan.mains and not yes and not _confirmed():
        raise ScalerError("Nothing was changed. To restart the main, answer yes or pass --yes.")
    with reaching_daemon(settings) as client:
        require_no_rollout(client)
        files.stage(plan.olds)
        return roll_out(client, deploy=True, force=force)


def _show(stack: Stack, plan: Plan) -> None:
    print("Plan, in this order:")
    for line in plan.describe():
        print(f"  {line}")
    if any(len(s.owner_ids) > 1 and s.container.service in plan.changes for s in stack.sidecars):
        print("Runners that several workers share stay as they are; each worker gets a new one.")
    if len(plan.mains) == len(stack.mains) == 1:
        print("Restarting the only main means a short outage, and can miss a schedule trigger.")
    if any(change.new_image for main in plan.mains if (change := plan.changes.get(main.service))):
        print("A new version migrates the database, which cannot be undone: back it up first.")
    sys.stdout.flush()


def _confirmed() -> bool:
    print("Restart the main? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
