"""Files that a worker has and its image lacks, carried over to a copy before it starts."""

import re
import tarfile
import tempfile
from pathlib import PurePosixPath

from docker.errors import NotFound

from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import is_wrapped
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.copies import anonymous_volumes
from n8n_scaler.runtime.docker.engine import Engine, has_path

# n8n sleeps 10 s at boot if it finds this marker, which a running sibling keeps in a shared
# folder, and which each booting sibling writes again. Any clean exit removes it just the same.
_SWEEP_CRASH_MARKER = """
i=0
while [ $i -lt 300 ]; do [ ! -e "$0" ] || rm -f "$0"; sleep 0.05 || exit; i=$((i + 1)); done
"""


def sweep_crash_marker(engine: Engine, container: Container, folder: str) -> None:
    """A new container can find the marker only in a folder that is mounted."""
    mounted = (mount["Destination"] for mount in container.raw["Mounts"])
    if any(map(PurePosixPath(folder).is_relative_to, mounted)):
        command = ["sh", "-c", _SWEEP_CRASH_MARKER, f"{folder}/crash.journal"]
        engine.exec_start(engine.exec_create(container.id, command)["Id"], detach=True)


def carry_secrets(engine: Engine, source: Container, target: Container) -> None:
    _carry(engine, source, target, _added_by_compose(target), overwrite=False)


def carry_to_n8n(engine: Engine, instance: Instance, source: Container, target: Container) -> None:
    """Community and custom nodes, and the encryption key where no variable gives it."""
    names = ["custom", *([] if instance.text("N8N_ENCRYPTION_KEY") else ["config"])]
    # n8n makes this folder even with nothing installed, and a copy delays the boot by 0.3 s.
    if has_path(engine, source.id, f"{instance.folder}/nodes/node_modules"):
        names.append("nodes")
    paths = [f"{instance.folder}/{name}" for name in names]
    # Another image may bring newer nodes of its own.
    _carry(engine, source, target, paths, overwrite=source.image_id == target.image_id)
    carry_secrets(engine, source, target)


def _added_by_compose(container: Container) -> list[str]:
    """Where Compose may have written secrets and configs that are not files on the host."""
    named = [value for name, value in container.env.items() if name.endswith("_FILE")]
    scripts = container.command if is_wrapped(container) else ()
    return [path for path in (*named, *scripts) if re.fullmatch(r"(/[\w.-]+)+", path)]


def _carry(
    engine: Engine, source: Container, target: Container, paths: list[str], overwrite: bool
) -> None:
    private = dict(anonymous_volumes(source).items() - anonymous_volumes(target).items())
    mounted = {mount["Destination"] for mount in target.raw["Mounts"]} - private.keys()
    mounted |= (target.raw["HostConfig"].get("Tmpfs") or {}).keys()
    for path in map(PurePosixPath, dict.fromkeys(paths)):
        shared = any(map(path.is_relative_to, mounted))
        if not shared and (overwrite or not has_path(engine, target.id, str(path))):
            volume = next((volume for volume in private if path.is_relative_to(volume)), "/")
            _carry_one(engine, source, target, path, PurePosixPath(volume))


def _carry_one(
    engine: Engine, source: Container, target: Container, path: PurePosixPath, root: PurePosixPath
) -> None:
    try:
        chunks, _ = engine.get_archive(source.id, str(path))
    except NotFound:
        return
    with tempfile.TemporaryFile() as taken, tempfile.TemporaryFile() as given:
        taken.writelines(chunks)
        taken.seek(0)
        with tarfile.open(fileobj=taken) as old, tarfile.open(fileobj=given, mode="w") as new:
            parent = path.parent.relative_to(root)
            if parent.name == ".n8n":
                # Left to Docker, a missing parent would belong to root, and n8n writes there.
                folder, first = tarfile.TarInfo(str(parent)), old.getmembers()[0]
                folder.type, folder.mode = tarfile.DIRTYPE, 0o755
                folder.uid, folder.gid = first.uid, first.gid
                if first.uid:
                    new.addfile(folder)
            for member in old:
                content = old.extractfile(member) if member.isreg() else None
                member.name = str(parent / member.name)
                member.pax_headers = {}
                if member.islnk():
                    member.linkname = str(parent / member.linkname)
                new.addfile(member, content)
        given.seek(0)
        engine.put_archive(target.id, str(root), given)
