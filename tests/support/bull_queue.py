"""Jobs put into a real Redis and taken out again by Bull's own scripts, one step at a time."""

import functools
import json
import time

from tests.support.containers import docker_client
from tests.support.environment import N8N_IMAGE

STEM = "bull:jobs:"
URGENT, USUAL = 50, 100
_PRINT_SCRIPTS = """
const path = require.resolve('bull/lib/scripts/', {paths: ['/usr/local/lib/node_modules/n8n']});
const named = name => Object.values(require(path)).find(script => script.name === name).content;
console.log(JSON.stringify(['addJob', 'moveToActive'].map(named)));
"""
_NO_OPTIONS = b"\xa2{}"  # "{}" in MessagePack


@functools.cache
def _scripts():
    command = ["node", "-e", _PRINT_SCRIPTS]
    options = {"entrypoint": command, "remove": True, "network_mode": "none"}
    return json.loads(docker_client().containers.run(N8N_IMAGE, **options))


def _keys(*names):
    return [STEM + name for name in names]


class BullQueue:
    def __init__(self, client):
        self.redis = client
        add, start = _scripts()
        repeated = f"local function add()\n{add}\nend for _ = 2, ARGV[15] do add() end return add()"
        self._add, self._start = map(client.register_script, (repeated, start))

    def add(self, workflow, count=1, priority=USUAL, at=None, **data):
        """Returns the ids. `at` is in Unix seconds."""
        keys = _keys("wait", "paused", "meta-paused", "id", "delayed", "priority")
        named = {"workflowId": workflow} if workflow else {}
        text = json.dumps(named | {"executionId": "1"} | data, separators=(",", ":"))
        stamp = int(1000 * (at or time.time()))
        job = [STEM, "", "job", text, _NO_OPTIONS, stamp, 0, 0, priority, "LPUSH", "t", "", "", ""]
        last = int(self._add(keys, [*job, count]))
        return list(range(last - count + 1, last + 1))

    def hand_out(self):
        """The first half of a waiting worker's start: the job is still counted in `priority`."""
        return int(self.redis.rpoplpush(*_keys("wait", "active")) or 0) or None

    def start(self, handed_out=""):
        """Returns the id of the job that started, if any."""
        names = ("wait", "active", "priority", "active@t", "stalled", "limiter", "delayed", "drain")
        job = self._start(_keys(*names), [STEM, "t", 60_000, int(1000 * time.time()), handed_out])
        return job and int(job[1])

    def finish(self, job_id):
        self.redis.lrem(STEM + "active", 1, job_id)
        self.redis.delete(*_keys(f"{job_id}", f"{job_id}:lock"))

    def waiting(self, name="wait"):
        """The next to start comes first."""
        return [int(job_id) for job_id in reversed(self.redis.lrange(STEM + name, 0, -1))]
