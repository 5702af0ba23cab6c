"""An image registry on loopback, whose one image crashes as soon as it starts."""

import contextlib
import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.environment import N8N_IMAGE

LABELS = {"org.opencontainers.image.title": "n8n", "org.opencontainers.image.version": "9.9.9"}
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
TLS_GREETING = b"\x16"


def _layer():
    """Its entrypoint is no program, as in an image for another kind of CPU."""
    content, entrypoint = io.BytesIO(), tarfile.TarInfo("bin/tini")
    entrypoint.mode = 0o755
    with tarfile.open(fileobj=content, mode="w") as archive:
        archive.addfile(entrypoint)
    return content.getvalue()


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _descriptor(kind, content):
    media_type = f"application/vnd.oci.image.{kind}"
    return {"mediaType": media_type, "digest": _digest(content), "size": len(content)}


@contextlib.contextmanager
def broken_registry(project):
    """Serves n8n 9.9.9 as its `image`. Afterwards that goes, and n8n's containers too."""
    images, own = project.docker.images, {"test": project.name}
    with _Registry(images.get(N8N_IMAGE).attrs["Architecture"], LABELS | own) as registry:
        try:
            yield registry
        finally:
            project.remove_containers(keep=("postgres", "redis", "sink"))
            if images.list(registry.image):
                images.remove(registry.image)
            for pulled in images.list(filters={"label": f"test={project.name}"}):
                pulled.remove()


class _Registry(ThreadingHTTPServer):
    def __init__(self, architecture, labels):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.image = f"127.0.0.1:{self.server_port}/n8n:latest"
        layer = _layer()
        root = {"type": "layers", "diff_ids": [_digest(layer)]}
        config = {"architecture": architecture, "os": "linux", "rootfs": root}
        config["config"] = {"Labels": labels, "Entrypoint": ["/bin/tini"]}
        config = json.dumps(config).encode()
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST}
        manifest["config"] = _descriptor("config.v1+json", config)
        manifest["layers"] = [_descriptor("layer.v1.tar", layer)]
        manifest = json.dumps(manifest).encode()
        self.contents = {_digest(each): each for each in (config, manifest, layer)}
        self.contents |= {"latest": manifest, "": b"{}"}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        """Docker tries TLS first, and goes on without it once it gets an answer in HTTP."""
        if self.rfile.peek().startswith(TLS_GREETING):
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_HEAD(self):
        content = self.server.contents.get(self.path.rpartition("/")[2])
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Type", MANIFEST)
        self.send_header("Content-Length", str(len(content or b"")))
        self.send_header("Docker-Content-Digest", _digest(content or b""))
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass
