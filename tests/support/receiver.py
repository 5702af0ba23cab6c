"""A webhook on loopback that records the alerts it gets."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "s3cret-t0ken"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        receiver.called.set()
        receiver.answering.wait(30)
        status = receiver.refusals.pop(0) if receiver.refusals else 200
        if status == 200:
            receiver.alerts.append(alert)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Answers with each status in `refusals` first, and hangs while `answering` is clear."""

    def __init__(self, refusals=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"json://127.0.0.1:{self.server_port}/{TOKEN}"
        self.refusals, self.alerts = list(refusals), []
        self.called, self.answering = threading.Event(), threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()
