"""Real executions, requested over HTTP. Every load is bounded in count and time."""

import contextlib
import itertools
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from tests.support.background import in_background
from tests.support.workflows import KINDS

REQUEST_ID_PATTERN = "request-[0-9a-f]{12}"
MAX_REQUESTS = 20_000
RESPONSE_TIMEOUT = 240


@dataclass
class Request:
    id: str
    kind: str
    seconds: float
    sent_at: float  # time.time()
    pending: bool = True
    status: int | None = None  # None if no response came
    body: str = ""  # or the error, if no response came

    @property
    def accepted(self):
        return self.status == 200


class Load:
    def __init__(self, locate):
        """`locate()` gives the (host, port) that takes webhooks; it is asked again after errors."""
        self.requests = []
        self._locate = locate
        self._target = None

    def send(self, seconds=0, kind="sleep"):
        """Request one execution, and wait for the HTTP response."""
        return self._deliver(self._new_request(seconds, kind))

    def burst(self, count, seconds=0, kind="sleep"):
        """Request `count` executions at once; return when n8n has queued them.

        A `respond` request is answered only when its execution ends, so those return at once.
        """
        requests = [self._new_request(seconds, kind) for _ in range(count)]
        if kind == "respond":
            for request in requests:
                self._deliver_in_background(request)
            return requests
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(self._deliver, requests))
        refused = [request for request in requests if not request.accepted]
        assert not refused, f"n8n refused {len(refused)} of {count} requests, first {refused[0]}"
        return requests

    @contextlib.contextmanager
    def steady(self, rate, mix=(("plain", 0.05),), *, at_most_seconds=600):
        """Send `rate` requests a second during the block, cycling through (kind, seconds) pairs.

        Yields the growing list of these requests.
        """
        sent = []

        def keep_sending(stop):
            began = time.monotonic()
            jobs = itertools.islice(itertools.cycle(mix), int(rate * at_most_seconds))
            for number, (kind, seconds) in enumerate(jobs):
                if stop.wait(began + number / rate - time.monotonic()):
                    return
                sent.append(self._new_request(seconds, kind))
                self._deliver_in_background(sent[-1])

        with in_background(keep_sending):
            yield sent

    def forget_address(self):
        self._target = None

    def _new_request(self, seconds, kind):
        assert kind in KINDS, f"{kind} is none of {KINDS}"
        assert seconds < 65, "n8n gives up the worker's slot during a longer wait"
        assert len(self.requests) < MAX_REQUESTS
        request = Request(f"request-{secrets.token_hex(6)}", kind, seconds, time.time())
        self.requests.append(request)
        return request

    def _deliver_in_background(self, request):
        threading.Thread(target=self._deliver, args=[request], daemon=True).start()

    def _deliver(self, request):
        try:
            target = self._target = self._target or self._locate()
            with contextlib.closing(HTTPConnection(*target, timeout=RESPONSE_TIMEOUT)) as http:
                http.request("GET", f"/webhook/{request.kind}?s={request.seconds}&id={request.id}")
                response = http.getresponse()
                request.status, request.body = response.status, response.read().decode()
        except (OSError, HTTPException, LookupError) as error:
            request.body = repr(error)
            self.forget_address()
        finally:
            request.pending = False
        return request
