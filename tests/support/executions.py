"""What became of the requested executions, by n8n's database and the sink."""

import time
from collections import Counter, defaultdict

from tests.support.database import DatabaseError
from tests.support.load import REQUEST_ID_PATTERN
from tests.support.waiting import wait_until
from tests.support.workflows import OUTCOMES, expected_reports

UNFINISHED = ("new", "running", "waiting")


class Executions:
    def __init__(self, database, load, sink):
        self._database = database
        self._load = load
        self._sink = sink

    def statuses(self):
        rows = self._database.query("SELECT status, count(*) FROM execution_entity GROUP BY status")
        return Counter({row["status"]: row["count"] for row in rows})

    def ever_crashed(self):
        return [row["id"] for row in self._database.query("SELECT DISTINCT id FROM ever_crashed")]

    def queue_waits(self):
        """Seconds that each started execution spent in the queue, in order of arrival."""
        rows = self._database.query(
            'SELECT extract(epoch FROM "startedAt" - "createdAt") AS wait FROM execution_entity'
            ' WHERE "startedAt" IS NOT NULL ORDER BY id'
        )
        return [row["wait"] for row in rows]

    def running(self, mode):
        """The ids of those running in a mode; a sub-workflow's is `integrated`."""
        rows = self._database.query(
            f"SELECT id FROM execution_entity WHERE status = 'running' AND mode = '{mode}'"
        )
        return sorted(row["id"] for row in rows)

    def wait_subworkflows(self, count):
        """Wait until that many run on their own, their parents' jobs having ended."""
        __tracebackhide__ = True
        wait_until(
            lambda: len(self.running("integrated")) == count and not self.running("webhook"),
            what=f"{count} sub-workflows",
            explain=self.statuses,
        )

    def wait_running(self, count, timeout=30):
        __tracebackhide__ = True
        what = f"{count} running executions"
        wait_until(
            lambda: self.statuses()["running"] >= count, timeout, what, explain=self.statuses
        )

    def wait_done(self, timeout=150):
        """The default timeout outlasts the 90 s that n8n takes to fail a killed worker's jobs."""
        __tracebackhide__ = True

        def done():
            if any(request.pending for request in self._load.requests):
                return False
            return not self.statuses().keys() & UNFINISHED

        what = "all executions to end"
        wait_until(done, timeout, what, interval=0.5, ignore=DatabaseError, explain=self.statuses)

    def problems(self, allow_refused=False):
        """One line for each execution that was lost, damaged or repeated so far."""
        rows = self._database.query(
            f"SELECT status, substring(data FROM '{REQUEST_ID_PATTERN}') AS request"
            ' FROM execution_entity LEFT JOIN execution_data ON id = "executionId"'
        )
        statuses = defaultdict(list)
        for row in rows:
            statuses[row["request"]].append(row["status"])
        reports = self._sink.counts()

        found = [f"execution {id} was marked crashed" for id in self.ever_crashed()]
        for request in self._load.requests:
            label = f"{request.id} ({request.kind}, {request.seconds} s)"
            for report in expected_reports(request):
                if reports[report] > 1 or (request.accepted and not reports[report]):
                    what = label.replace(request.id, report)
                    found.append(f"{what} reached the sink {reports[report]} times")
            if not request.accepted:
                if not allow_refused:
                    found.append(f"{label} was answered {request.status}: {request.body}")
            elif sorted(statuses[request.id]) != OUTCOMES[request.kind]:
                found.append(f"{label} has executions {statuses[request.id]}")
            elif request.kind == "respond" and request.id not in request.body:
                found.append(f"{label} got the wrong response: {request.body}")
        return found

    def assert_nothing_lost(self, timeout=150, allow_refused=False):
        """Wait for the end; then every request ran exactly once, and nothing ever crashed.

        `allow_refused` excuses requests that got no 200, for tests that take n8n or Redis away.
        """
        __tracebackhide__ = True
        self.wait_done(timeout)
        total = sum(request.accepted for request in self._load.requests)
        assert total, "No request was accepted, so nothing is proved"
        if found := self.problems(allow_refused):
            # An error workflow gets its row only after the failed execution has ended.
            time.sleep(3)
            self.wait_done(timeout)
            found = self.problems(allow_refused)
        assert not found, f"{len(found)} problems in {total} requests:\n" + "\n".join(found[:20])
