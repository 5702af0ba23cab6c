"""Reading and copying the files of containers, whether or not they run."""

import io
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import PurePosixPath

from docker import APIClient
from docker.errors import APIError, NotFound

from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.client import request
from n8n_scaler.runtime.docker.copies import anonymous_volumes


def has_path(api: APIClient, container: Container, path: str) -> bool:
    try:
        request(api, "HEAD", f"/containers/{container.id}/archive", params={"path": path})
    except APIError:
        return False
    return True


def read(api: APIClient, container: Container, path: str) -> str | None:
    try:
        chunks, stat = api.get_archive(container.id, path)
        content = b"".join(chunks)
    except NotFound:
        return None
    if stat and stat["linkTarget"]:
        return read(api, container, stat["linkTarget"])
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        file = archive.extractfile(archive.getmembers()[0])
        return file.read().decode(errors="replace") if file else None


def copy(
    api: APIClient, source: Container, target: Container, paths: Sequence[str], overwrite: bool
) -> None:
    private = dict(anonymous_volumes(source).items() - anonymous_volumes(target).items())
    mounted = {mount.target for mount in target.mounts} - private.keys()
    for path in map(PurePosixPath, dict.fromkeys(paths)):
        shared = any(map(path.is_relative_to, mounted))
        if not shared and (overwrite or not has_path(api, target, str(path))):
            volume = next((volume for volume in private if path.is_relative_to(volume)), "/")
            _copy_one(api, source, target, path, PurePosixPath(volume))


def _copy_one(
    api: APIClient, source: Container, target: Container, path: PurePosixPath, root: PurePosixPath
) -> None:
    try:
        chunks, _ = api.get_archive(source.id, str(path))
    except NotFound:
        return
    # A path may be a volume's own root.
    root = min(root, path.parent)
    with tempfile.TemporaryFile() as taken, tempfile.TemporaryFile() as given:
        taken.writelines(chunks)
        taken.seek(0)
        with tarfile.open(fileobj=taken) as old, tarfile.open(fileobj=given, mode="w") as new:
            parent, first = path.parent.relative_to(root), old.getmembers()[0]
            if first.uid and not has_path(api, target, str(path.parent)):
                # Left to Docker it would belong to root, and their owner could not write there.
                folder = tarfile.TarInfo(str(parent))
                folder.type, folder.mode = tarfile.DIRTYPE, 0o755
                folder.uid, folder.gid = first.uid, first.gid
                new.addfile(folder)
            for member in old:
                content = old.extractfile(member) if member.isreg() else None
                member.name = str(parent / member.name)
                member.pax_headers = {}
                if member.islnk():
                    member.linkname = str(parent / member.linkname)
                new.addfile(member, content)
        given.seek(0)
        api.put_archive(target.id, str(root), given)
