"""A volume that the copies of one image share, and that outlives them."""

import io
import posixpath
import tarfile
from contextlib import suppress

from docker import APIClient
from docker.errors import APIError

from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import labels
from n8n_scaler.runtime.docker.client import Json


def mount(source: Container, folder: str) -> Json:
    """One for each image, so that an upgrade does not pile its files on the old."""
    volume = f"n8n-scaler-cache-{source.image_id.removeprefix('sha256:')[:12]}"
    tags = {labels.PROJECT: source.project, labels.VOLUME: volume, marks.KIND: marks.Kind.CACHE}
    return {
        "Type": "volume",
        "Source": f"{source.project}_{volume}",
        "Target": posixpath.dirname(folder),
        "VolumeOptions": {"NoCopy": True, "Labels": tags},
    }


def is_mount(entry: Json) -> bool:
    return marks.KIND in ((entry.get("VolumeOptions") or {}).get("Labels") or {})


def make_folder(api: APIClient, container: Container, folder: str) -> None:
    """A new volume belongs to root, so the container's user needs a folder in it."""
    entry, packed = tarfile.TarInfo(posixpath.basename(folder)), io.BytesIO()
    entry.type, entry.mode = tarfile.DIRTYPE, 0o1777
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(entry)
    api.put_archive(container.id, posixpath.dirname(folder), packed.getvalue())


def remove_unused(api: APIClient, project: str) -> None:
    ours = [f"{labels.PROJECT}={project}", f"{marks.KIND}={marks.Kind.CACHE}"]
    for volume in api.volumes({"label": ours, "dangling": True})["Volumes"] or ():
        with suppress(APIError):
            api.remove_volume(volume["Name"])
