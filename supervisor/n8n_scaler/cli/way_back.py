"""What to tell an operator whose deploy has stopped: how to return to what ran before."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from n8n_scaler.controller.deploy_plan import Plan
from n8n_scaler.n8n.backup import Backup
from n8n_scaler.runtime.interface import ProjectFiles


def moved_tags_warning(moved: Mapping[str, str | None]) -> str:
    """`moved` has each tag with the id of the image to move it back to, if there is one."""
    lines = [
        f"A pull has moved the tag {' and '.join(moved)} to a new image. The next "
        "`docker compose up -d` would switch to it without waiting for running executions."
    ]
    undo = [f"  {shlex.join(['docker', 'tag', old, tag])}" for tag, old in moved.items() if old]
    return "\n".join([*lines, "To move it back:", *undo] if undo else lines)


def way_back(
    plan: Plan,
    files: ProjectFiles,
    services: Sequence[str],
    backup: Backup | None,
    main_replaced: bool,
) -> str:
    """`services` are all of n8n's, since none may write to the database while it is restored."""
    steps = [["Undo your changes to the Compose file.", *_old_images(plan, files)]]
    start = shlex.join([*files.command, "up", "-d", "--no-deps", *services])
    if not (main_replaced and plan.upgrades_main):
        steps.append(["Run `n8n-scaler deploy` again. The database needs no restore."])
    elif backup:
        steps.append(
            [
                "The new version may have migrated the database. Stop n8n and restore the backup.",
                f"Whatever was saved in the database {backup.database} after the backup is lost.",
                f"  {shlex.join([*files.command, 'stop', *services])}",
                f"  {backup.restore_command()}",
            ]
        )
        steps.append(["Start n8n:", f"  {start}"])
    else:
        steps.append(["Run `n8n-scaler deploy` again."])
        steps.append(
            [
                "The new version may have migrated the database, and this deploy had no --backup.",
                "If the old version then fails, stop n8n and restore your own latest backup.",
            ]
        )
    numbered = (f"{number}. " + "\n   ".join(step) for number, step in enumerate(steps, 1))
    return "\n".join(["If you need to go back to what ran before:", *numbered])


def _old_images(plan: Plan, files: ProjectFiles) -> Iterator[str]:
    for old in plan.olds:
        if (change := plan.changes.get(old.service)) and change.new_image:
            version = f"  # version {change.versions[0]}" if change.versions[0] else ""
            if image := files.image_of(old):
                yield f"For {old.service}, set  image: {image}{version}"
            else:
                yield f"The image that {old.service} ran is gone. Pull or build it again.{version}"
