"""The shipped lock workflow, set up as docs/locking.md says, around a section with a journal."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import redis

from tests.support import workflows
from tests.support.waiting import wait_until


class LockWorkflow:
    LOCK_SECONDS = 8

    def __init__(self, reference, workers):
        self._reference = reference
        self.workers = workers
        password = reference.settings["REDIS_PASSWORD"]
        self.redis = redis.Redis(
            reference.address("redis"), db=1, password=password, decode_responses=True
        )
        credential = reference.editor.add_credential(
            "Lock Redis", "redis", host="redis", port=6379, database=1, password=password
        )
        self._credentials = {"redis": {"id": credential, "name": "Lock Redis"}}
        section_id = reference.editor.publish(self._section())
        self._id = reference.editor.publish(self._lock(section_id))

    def deliver(self, *bodies):
        """Returns each answer's HTTP code and `status`."""
        post = functools.partial(self._reference.request, "POST")
        with ThreadPoolExecutor(len(bodies)) as pool:
            responses = pool.map(lambda body: post("/webhook/locked", json=body), bodies)
            return [(each.status_code, each.json().get("status")) for each in responses]

    def journal(self):
        return self.redis.lrange("journal", 0, -1)

    def wait_for(self, entry):
        wait_until(lambda: entry in self.journal(), 30, entry, explain=self.journal)

    def executions(self):
        return self._reference.database.query(
            "SELECT id, status FROM execution_entity"
            f" WHERE \"workflowId\" = '{self._id}' ORDER BY id"
        )

    def outcomes(self):
        def ended():
            statuses = [row["status"] for row in self.executions()]
            return not {"new", "running"}.intersection(statuses) and statuses

        return wait_until(ended, 60, interval=0.5, explain=self.executions)

    def reset(self):
        self.redis.flushdb()
        self._reference.database.execute(
            f"DELETE FROM execution_entity WHERE \"workflowId\" = '{self._id}'"
        )

    def _shipped(self, name):
        return json.loads((self._reference.folder / "workflows" / name).read_text())

    def _lock(self, section_id):
        workflow = self._shipped("lock.json")
        nodes = {node["name"]: node for node in workflow["nodes"]}
        for node in nodes.values():
            if "credentials" in node:
                node["credentials"] = self._credentials
        nodes["Guarded section"]["parameters"]["workflowId"]["value"] = section_id
        for setting in nodes["Settings"]["parameters"]["assignments"]["assignments"]:
            if setting["name"] == "lockSeconds":
                setting["value"] = self.LOCK_SECONDS
        return workflow

    def _section(self):
        body = "$('Start').first().json"

        def note(event):
            entry = f"={event} {{{{ {body}.delivery ?? {body}.key }}}}"
            node = workflows.node(
                event, "redis", 1, operation="push", list="journal", messageData=entry, tail=True
            )
            return node | {"credentials": self._credentials}

        seconds = f"={{{{ {body}.seconds ?? 0 }}}}"
        # A Set node fails on text that is not JSON.
        outcome = f"={{{{ {body}.fail ? 'broken' : '{{}}' }}}}"
        return workflows.chain(
            "section",
            *self._shipped("guarded-section.json")["nodes"],
            note("enter"),
            workflows.node("Work", "wait", 1.1, amount=seconds, unit="seconds"),
            workflows.node("Outcome", "set", 3.4, mode="raw", jsonOutput=outcome),
            note("leave"),
        )
