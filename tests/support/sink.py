"""An HTTP server that workflows report to, so that a repeated run is seen outside n8n.

It is nginx writing one line per request to a file on the host, which outlives `compose down`.
"""

from collections import Counter

from tests.support.environment import NGINX_IMAGE

URL = "http://sink/"

_CONFIG = """
events {}
http {
    log_format report '$arg_id';
    access_log /sink/reports report;
    server { listen 80; return 200 'noted'; }
}
"""


def service():
    return {
        "image": NGINX_IMAGE,
        "restart": "unless-stopped",
        "command": ["nginx", "-c", "/sink/nginx.conf", "-g", "daemon off;"],
        "volumes": ["./sink:/sink"],
    }


class Sink:
    def __init__(self, project_folder):
        folder = project_folder / "sink"
        folder.mkdir(exist_ok=True)
        (folder / "nginx.conf").write_text(_CONFIG)
        self._reports = folder / "reports"
        self.clear()

    def clear(self):
        self._reports.write_text("")

    def counts(self):
        """How often each id was reported."""
        return Counter(self._reports.read_text().split())
