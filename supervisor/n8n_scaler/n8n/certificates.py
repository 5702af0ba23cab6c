"""The certificate authorities that a worker trusts beyond the usual ones."""

import contextlib
import re
from pathlib import Path

from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import run_beside_n8n
from n8n_scaler.runtime.container import Container, RunId
from n8n_scaler.runtime.interface import Runtime

# The official entrypoint makes n8n trust every certificate in it.
CUSTOM_FOLDER = "/opt/custom-certificates"
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", re.A)


class Authorities:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._read_from: RunId | None = None
        self._custom = ""

    def of(self, worker: Instance) -> str | None:
        """As PEM."""
        container = worker.container
        if container.run_id != self._read_from:
            # A parked worker cannot be asked, so what it last said stands.
            self._custom = self._read_folder(container) or self._custom
            self._read_from = container.run_id
        path = worker.env.get("NODE_EXTRA_CA_CERTS")
        extra = (path and worker.read_file(path)) or ""
        return "\n".join(sorted(set(_CERTIFICATE.findall(extra + self._custom)))) or None

    def _read_folder(self, container: Container) -> str:
        if not self._runtime.has_path(container, CUSTOM_FOLDER):
            return ""
        text = run_beside_n8n(self._runtime, container, f"cat {CUSTOM_FOLDER}/*")
        return text or (_read_on_host(container) if self._runtime.is_local else "")


def _read_on_host(container: Container) -> str:
    texts = []
    for mount in container.mounts:
        if mount.source and Path(mount.target).is_relative_to(CUSTOM_FOLDER):
            source = Path(mount.source)
            with contextlib.suppress(OSError):
                files = source.iterdir() if source.is_dir() else [source]
                texts += [file.read_text(errors="replace") for file in files if file.is_file()]
    return "\n".join(texts)
