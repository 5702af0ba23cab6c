"""A real n8n stack whose slow-booting base is kept from one test to the next."""

import copy
import json
import shutil
from http.client import HTTPConnection, HTTPException

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from n8n_scaler.runtime.docker import cache_volume
from tests.support import shapes
from tests.support.containers import VOLUME_LABEL, addresses, remove, run_in, service_of
from tests.support.database import Database
from tests.support.executions import Executions
from tests.support.load import Load
from tests.support.project import Project
from tests.support.sink import Sink
from tests.support.waiting import wait_until

STORES = ("postgres", "redis", "sink")
BASE = (*STORES, "main")
CRASH_MARKER = f"{shapes.N8N_FOLDER}/crash.journal"
# Bull names a worker's blocking connection `<prefix>:<base64 of the queue's name>`.
WORKER_CONNECTION_SUFFIX = ":am9icw=="


class Stack(Project):
    secrets = shapes.SECRETS

    def __init__(self, folder):
        super().__init__(folder)
        self.file = folder / "compose.yaml"
        self.definition = shapes.definition()
        self.database = Database(self)
        self.sink = Sink(folder)
        self.redis_options = {}
        self._booted = {}
        self._main_files = set()
        self._new_load("main")

    def start(self, *, files=None, redis_options=None, wait=True, **shape):
        """Bring up a shape (see `shapes.definition`) on an empty queue and database.

        `files` maps names in the project's folder to their text. `redis_options` tell the tests'
        own client how to reach an unusual Redis. Load goes to the service `webhook`, if any.
        """
        self.clear()
        self.definition = shapes.definition(**shape)
        self.redis_options = redis_options or {}
        for name, text in (files or {}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.write()
        self._restore_base()
        self._new_load("webhook" if "webhook" in self.definition["services"] else "main")
        if others := [name for name in self.definition["services"] if name not in BASE]:
            self._start_services(others, wait)
        return self

    def write(self):
        """Save `definition` as the Compose file, without applying it."""
        self.file.write_text(json.dumps(self.definition, indent=2))

    def clear(self):
        """Remove all that a test added to the base."""
        self.remove_containers(keep=BASE)
        mounts = [m for base in self.containers(stopped=True) for m in base.attrs["Mounts"]]
        in_use = {mount.get("Name", "").removeprefix(f"{self.name}_") for mount in mounts}
        # The compile cache stays too, which spares the suite a minute.
        caches = {each.attrs["Labels"][VOLUME_LABEL] for each in self.compile_caches()}
        self.remove_volumes(keep=in_use | caches)
        for path in self.folder.iterdir():
            if path.name != "sink" and not any(m["Source"] == str(path) for m in mounts):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def compile_caches(self):
        return self.docker.volumes.list(
            filters={"label": "n8n-scaler.kind=cache", "name": self.name}
        )

    def remove_compile_caches(self):
        cache_volume.stop_filling(self.docker.api, self.name)
        for volume in self.compile_caches():
            volume.remove()

    def wait_cache_filled(self):
        def filling():
            ours = {"label": f"{cache_volume.FILLED_FOR}={self.name}"}
            return self.docker.api.containers(all=True, filters=ours)

        wait_until(filling, 60, "the daemon to begin filling the compile cache")
        wait_until(lambda: not filling(), 120, "the compile cache to be filled")

    def change(self, service, **variables):
        """Set variables in the Compose file, without applying it."""
        self.definition["services"][service]["environment"] |= variables
        self.write()

    def ids(self, *services):
        return {container.id for container in self.containers(*services, stopped=True)}

    def down(self):
        super().down()
        self._booted = {}

    @property
    def redis(self):
        """A new client for Redis at its present address."""
        options = {"password": shapes.REDIS_PASSWORD, "socket_timeout": 5} | self.redis_options
        no_retry = Retry(NoBackoff(), 0)
        return redis.Redis(self.address("redis"), decode_responses=True, retry=no_retry, **options)

    def queue(self, prefix="bull"):
        """The lengths of Bull's lists, read at one instant."""
        names = ("wait", "active", "paused")
        with self.redis as client, client.pipeline() as transaction:
            for name in names:
                transaction.llen(f"{prefix}:jobs:{name}")
            return dict(zip(names, transaction.execute(), strict=True))

    def workers(self, stopped=False):
        """Containers of every service whose command mentions `worker`, the scaler's included."""
        services = self.definition["services"]
        names = [name for name in services if "worker" in str(services[name].get("command"))]
        return self.containers(*names, stopped=stopped) if names else []

    def taking_addresses(self):
        """Those that hold a job-taking connection to Redis."""
        with self.redis as client:
            connections = client.client_list()
        return {
            connection["addr"].rpartition(":")[0]
            for connection in connections
            if connection["name"].endswith(WORKER_CONNECTION_SUFFIX)
        }

    def ready_workers(self):
        taking = self.taking_addresses()
        return [worker for worker in self.workers() if taking.intersection(addresses(worker))]

    def wait_workers(self, count, timeout=60):
        """Wait until there are exactly `count` worker containers, all ready, and return them."""
        __tracebackhide__ = True
        wait_until(
            lambda: len(self.workers(stopped=True)) == count == len(self.ready_workers()),
            timeout,
            f"exactly {count} workers, all ready",
            ignore=(redis.RedisError, LookupError),
            explain=self.describe,
        )
        return self.workers()

    def wait_serving(self, service="main", timeout=120):
        """Wait until a main or webhook processor knows the test workflows."""

        def knows_webhooks():
            # A preflight request is answered from the registered webhooks and runs nothing.
            http = HTTPConnection(self.address(service), 5678, timeout=5)
            http.request("OPTIONS", "/webhook/respond", headers={"Origin": "http://test"})
            with http.getresponse() as response:
                return "GET" in response.getheader("Access-Control-Allow-Methods", "")

        not_yet = (OSError, HTTPException, LookupError)
        what = f"{service} to serve webhooks"
        wait_until(knows_webhooks, timeout, what, ignore=not_yet, explain=self.describe)

    def sql(self, select):
        return self.database.query(select)

    def burst(self, count, seconds=0, kind="sleep"):
        return self.load.burst(count, seconds, kind)

    def steady(self, *arguments, **options):
        return self.load.steady(*arguments, **options)

    def assert_nothing_lost(self, **options):
        __tracebackhide__ = True
        self.executions.assert_nothing_lost(**options)

    def _new_load(self, service):
        self.load = Load(lambda: (self.address(service), 5678))
        self.executions = Executions(self.database, self.load, self.sink)

    def _restore_base(self):
        changed = {name for name in BASE if self._fingerprint(name) != self._booted.get(name, "")}
        if changed - {"main"}:
            self._boot_stores()
        else:
            if changed:
                for main in self.containers("main", stopped=True):
                    remove(main)
            self._empty_stores()
        if changed:
            self._boot_main()
        self._empty_n8n_folder()
        self._booted = {name: self._fingerprint(name) for name in BASE}

    def _fingerprint(self, service):
        """Changes when a base service is redefined, stopped, frozen, restarted or reconfigured."""
        found = [
            (each.id, each.name, each.status, each.attrs["State"]["StartedAt"], addresses(each))
            for each in self.containers(service, stopped=True)
        ]
        wanted = copy.deepcopy(
            [self.definition["services"][service], self.definition.get("networks")]
        )
        return found, wanted, self._redis_settings() if service == "redis" else None

    def _redis_settings(self):
        try:
            with self.redis as client:
                return client.config_get("*") if self.container("redis").status == "running" else {}
        except redis.RedisError, LookupError:
            return {}

    def _boot_stores(self):
        self.down()
        self.compose("up", "--detach", *STORES)
        self.database.wait_ready()
        self.database.prepare()
        self.sink.clear()

    def _empty_stores(self):
        # The job counter stays: the main may still await a job of the last test by its id.
        with self.redis as client:
            if keys := [key for key in client.keys("*:jobs:*") if not key.endswith(":jobs:id")]:
                client.delete(*keys)
        self.database.execute("DELETE FROM execution_entity; DELETE FROM ever_crashed")
        self.sink.clear()

    def _boot_main(self):
        # A fresh volume, since a killed main's crash marker would delay this one by 10 s.
        self.remove_volumes(keep=self.definition["volumes"].keys() - {"n8n"})
        self.compose("up", "--detach", "--no-deps", "main")
        self.wait_serving()
        self._main_files = self._n8n_files()

    def _n8n_files(self):
        return set(run_in(self.container("main"), "find", shapes.N8N_FOLDER).splitlines())

    def _empty_n8n_folder(self):
        # Deleting the topmost new paths is enough, and keeps the command line short.
        added = self._n8n_files() - self._main_files
        topmost = [path for path in added if path.rpartition("/")[0] not in added]
        run_in(self.container("main"), "rm", "-rf", CRASH_MARKER, *topmost)

    def _start_services(self, services, wait):
        self.compose("up", "--detach", "--no-deps", *services)
        if not wait:
            return
        # Each n8n process leaves the marker as it boots, and a sibling that finds it sleeps 10 s.
        main = self.container("main")
        booting = len(self.workers(stopped=True)) + len(self.containers("webhook"))
        if booting > 1:
            sweep = f"until [ -e /tmp/booted ]; do rm -f {CRASH_MARKER}; sleep 0.02; done"
            main.exec_run(
                ["sh", "-c", f"{sweep}; rm /tmp/booted; touch {CRASH_MARKER}"], detach=True
            )
        try:
            self.wait_workers(len(self.workers(stopped=True)))
            if "webhook" in map(service_of, self.containers()):
                self.wait_serving("webhook")
        finally:
            if booting > 1:
                run_in(main, "touch", "/tmp/booted")
