"""A volume that the copies of one image share, and that outlives them."""

import io
import posixpath
import tarfile
from contextlib import suppress

from docker import APIClient
from docker.errors import APIError, NotFound

from n8n_scaler.runtime import marks
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker import labels
from n8n_scaler.runtime.docker.client import Json
from n8n_scaler.runtime.docker.inspection import native
from n8n_scaler.runtime.interface import CacheFill

# On the container that fills one. Its value is the project.
FILLED_FOR = "n8n-scaler.fills-cache-for"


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


def exists(api: APIClient, source: Container, folder: str) -> bool:
    with suppress(NotFound):
        return bool(api.inspect_volume(mount(source, folder)["Source"]))
    return False


def start_filling(api: APIClient, source: Container, image: str, fill: CacheFill) -> None:
    body = {
        "Image": image,
        "Entrypoint": list(fill.command),
        "Env": [f"{name}={value}" for name, value in fill.env.items()],
        # Node keeps a cache for each user.
        "User": native(source)["Config"]["User"],
        # An image that Compose built names its project, and this is no part of that.
        "Labels": {labels.PROJECT: "", labels.SERVICE: "", FILLED_FOR: source.project},
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "Mounts": [mount(source, fill.folder)],
            "NetworkMode": "none",
            "AutoRemove": True,
            "CapDrop": ["ALL"],
            "CpuShares": 2,
            "Memory": fill.memory_limit,
            "OomScoreAdj": 1000,
            "LogConfig": {"Type": "none"},
        },
    }
    new = api.create_container_from_config(body, f"{source.project}-n8n-scaler-cache")["Id"]
    make_folder(api, new, fill.folder)
    api.start(new)


def stop_filling(api: APIClient, project: str) -> None:
    for summary in api.containers(all=True, filters={"label": f"{FILLED_FOR}={project}"}):
        with suppress(APIError):
            api.remove_container(summary["Id"], v=True, force=True)


def make_folder(api: APIClient, container_id: str, folder: str) -> None:
    """A new volume belongs to root, so the container's user needs a folder in it."""
    entry, packed = tarfile.TarInfo(posixpath.basename(folder)), io.BytesIO()
    entry.type, entry.mode = tarfile.DIRTYPE, 0o1777
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(entry)
    api.put_archive(container_id, posixpath.dirname(folder), packed.getvalue())


def remove_unused(api: APIClient, project: str) -> None:
    stop_filling(api, project)
    ours = [f"{labels.PROJECT}={project}", f"{marks.KIND}={marks.Kind.CACHE}"]
    for volume in api.volumes({"label": ours, "dangling": True})["Volumes"] or ():
        with suppress(APIError):
            api.remove_volume(volume["Name"])
