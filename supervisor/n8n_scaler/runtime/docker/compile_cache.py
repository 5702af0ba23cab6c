"""A volume in which node keeps n8n's compiled code from one extra to the next.

The first extra fills it as it exits, and later ones boot about a fifth faster.
"""

import io
import tarfile
from contextlib import suppress
from typing import Any

from docker.errors import APIError

from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import Engine, has_path

VARIABLE = "NODE_COMPILE_CACHE"
MOUNT_POINT = "/n8n-scaler-cache"
FOLDER = f"{MOUNT_POINT}/node"


def mount(worker: Container) -> dict[str, Any]:
    """One for each image, so that an upgrade does not pile its code on the old."""
    project, image = worker.labels[marks.PROJECT], worker.image_id.removeprefix("sha256:")
    volume = f"n8n-scaler-cache-{image[:12]}"
    labels = {marks.PROJECT: project, marks.VOLUME: volume, marks.KIND: marks.Kind.CACHE}
    return {
        "Type": "volume",
        "Source": f"{project}_{volume}",
        "Target": MOUNT_POINT,
        "VolumeOptions": {"NoCopy": True, "Labels": labels},
    }


def open_up(engine: Engine, extra: Container) -> None:
    """A new volume belongs to root, so n8n's user gets a folder in it. Failing costs only time."""
    if extra.env.get(VARIABLE) != FOLDER:
        return
    with suppress(APIError):
        if has_path(engine, extra.id, FOLDER):
            return
        folder, packed = tarfile.TarInfo(FOLDER.rpartition("/")[2]), io.BytesIO()
        folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.addfile(folder)
        engine.put_archive(extra.id, MOUNT_POINT, packed.getvalue())
        remove_unused(engine, extra.labels[marks.PROJECT])


def remove_unused(engine: Engine, project: str) -> None:
    ours = [f"{marks.PROJECT}={project}", f"{marks.KIND}={marks.Kind.CACHE}"]
    for volume in engine.volumes({"label": ours, "dangling": True})["Volumes"] or ():
        with suppress(APIError):
            engine.remove_volume(volume["Name"])
