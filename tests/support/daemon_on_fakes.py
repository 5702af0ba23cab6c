"""The real daemon (probes, policy, fleet and rollouts) running on the pretend stack."""

import os
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from unittest import mock

from n8n_scaler.controller.loop import Daemon, Mode
from n8n_scaler.controller.observer import Observer
from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.n8n import shutdown_signal
from n8n_scaler.n8n.discovery import ProjectReader
from n8n_scaler.n8n.queue import QueueError
from tests.support import fake_stack
from tests.support.clock import STEP, Clock, Event, Lock
from tests.support.described_stack import PROJECT

STEPS_A_TICK = 5


class Host:
    cpu_percent = 20.0

    def read(self, boot_cores=0.0):
        return HostReading(4, 32 * GIB, 24 * GIB, self.cpu_percent)


@contextmanager
def _guarded(queue, token, *_):
    try:
        yield
    finally:
        with suppress(QueueError):
            queue.release(token)


class Rehearsal(ExitStack):
    def __init__(self, settings, **shape):
        super().__init__()
        self.settings, self.host = settings, Host()
        self.clock = Clock()
        self.world = pretend.World(self.clock, **shape)
        self.engine = pretend.Engine(self.world)
        self.after_step = self.after_tick = lambda: None
        self._steps = 0
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise

    def _set_up(self):
        folder = self.enter_context(tempfile.TemporaryDirectory())
        stand_ins = {
            "probes.observer.Queue": partial(pretend.Queue, self.world),
            "fleet.fence.guarded": _guarded,
            "fleet.signal.send": self._send,
            "fleet.signal.never_sent": self._never_sent,
        }
        for name, stand_in in stand_ins.items():
            self.enter_context(mock.patch(f"n8n_scaler.{name}", stand_in))
        self.enter_context(mock.patch.dict(os.environ, N8N_SCALER_STATE_DIR=folder))
        self.enter_context(self.clock.installed())
        self.replace_daemon()

    def _send(self, engine, container):
        box = engine.reach(container.id)
        if box.status != "running":
            raise shutdown_signal.NotSent("n8n is not running in it")
        self.world.signal(box)

    def _never_sent(self, engine, container):
        return engine.reach(container.id).live

    def replace_daemon(self):
        """As after SIGKILL: the new one knows only what the containers say."""
        self.clock.kill_tasks()
        reader = ProjectReader(self.engine, PROJECT, self.settings)
        watcher = Watcher(reader, reader.read())
        watcher.start()
        self.daemon = Daemon(Observer(watcher, self.settings, self.host), "rehearsal", Mode.SCALE)
        site = self.daemon.fleet.site
        site.closing, site.fence_lock = Event(self.clock), Lock(self.clock)
        self.daemon.tick()

    @property
    def decision(self):
        return self.daemon.latest[1]

    def restart(self):
        self.daemon.handle({"command": "roll_out", "force": False})

    def run(self, seconds, until=lambda: False):
        """Returns whether `until` came true in that time."""
        for _ in range(round(seconds / STEP)):
            self.clock.step()
            self.world.step()
            self._steps += 1
            if self._steps % STEPS_A_TICK == 0:
                self.daemon.tick()
                self.after_tick()
            self.after_step()
            if until():
                return True
        return False
