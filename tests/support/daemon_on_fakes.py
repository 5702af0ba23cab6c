"""The real daemon on a fake stack. A step runs one tick after it was chosen, on old readings."""

import os
import tempfile
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from unittest import mock

from n8n_scaler.control.messages import FollowRollout, StartRollout
from n8n_scaler.controller.commands import obey
from n8n_scaler.controller.loop import Daemon, Mode
from n8n_scaler.controller.services import Services, settle
from n8n_scaler.controller.watcher import PING_EVERY, Watcher
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.formatting import GIB
from n8n_scaler.domain.readings import HostReading
from n8n_scaler.n8n.discovery import ProjectReader
from n8n_scaler.runtime.container import Status
from tests.support.described_stack import PROJECT
from tests.support.fake_services import (
    FakeCordon,
    FakeDatabase,
    FakeQueue,
    FakeRuntime,
    Killed,
    fence_watchdog,
)
from tests.support.fake_stack import World

TICK = 0.3


class FakeHost:
    cpu_percent = 20.0

    def read(self, boot_cores=0.0):
        return HostReading(4, 32 * GIB, 24 * GIB, self.cpu_percent)


class DaemonOnFakes(ExitStack):
    def __init__(self, settings, mode=Mode.SCALE, **shape):
        super().__init__()
        self.settings, self.mode, self.host = settings, mode, FakeHost()
        self.world = World(**shape)
        self.runtime, self.database = FakeRuntime(self.world), FakeDatabase(self.world)
        self.events, self.deaths = [], 0
        self.after_tick = lambda: None
        folder = self.enter_context(tempfile.TemporaryDirectory())
        self.enter_context(mock.patch.dict(os.environ, N8N_SCALER_STATE_DIR=folder))
        self.replace_daemon()

    def replace_daemon(self):
        """As after SIGKILL: the new one knows only the containers and the state folder."""
        world, self._submitted, self._events_seen = self.world, [], 0
        world.cordoned = frozenset()
        services = Services(
            self.runtime,
            self.host,
            world,
            self._submit,
            partial(FakeQueue, world),
            self.database.at,
            fence_watchdog,
            FakeCordon(world),
            world.answers,
        )
        self.watcher = Watcher(
            ProjectReader(self.runtime, PROJECT, self.settings, world.time), world
        )
        self.daemon = Daemon(services, self.watcher, self.settings, self.mode)
        self.daemon.listeners = [self]
        self.daemon.take_over()
        self._tick()

    def tick(self, snapshot, decision):
        """As a listener."""

    def event(self, event):
        self.events.append(event)

    def _submit(self, work):
        self._submitted.append((Future(), work))
        return self._submitted[-1][0]

    def _tick(self):
        news, self._events_seen = self.world.events[self._events_seen :], len(self.world.events)
        for event in news:
            self.watcher.note(event)
        if news or self.world.monotonic() - self.watcher.view.confirmed_at > PING_EVERY:
            with suppress(ScalerError):
                self.watcher.refresh()
        self.daemon.tick()

    def run(self, seconds, until=lambda: False):
        """Returns whether `until` came true in that time."""
        end = self.world.monotonic() + seconds
        while self.world.monotonic() < end:
            submitted, self._submitted = self._submitted, []
            self.world.sleep(TICK)
            try:
                for future, work in submitted:
                    settle(future, work)
            except Killed:
                self.deaths += 1
                self.replace_daemon()
            self._tick()
            self.after_tick()
            if until():
                return True
        return False

    @property
    def decision(self):
        return self.daemon.latest[2]

    @property
    def log(self):
        return "\n".join(event.message for event in self.events)

    def ask(self, request):
        return obey(self.daemon, request, self.daemon.rollouts.read_staged())

    def restart(self, force=False):
        self._rollout = self.ask(StartRollout(deploy=False, force=force)).id

    def deploy(self, *services, **changes):
        """Stages these services with the given fields of their containers changed."""
        for service in services:
            old = self.world.of(service)[0].container
            fresh = {"id": f"staged-{service}", "status": Status.CREATED, "config_hash": "second"}
            self.world.staged[service] = replace(
                old, created_at=self.world.time(), **fresh | changes
            )
        request = StartRollout(deploy=True, force=False)
        self._rollout = self.ask(request).id

    def follow(self, cancel=False):
        return self.ask(FollowRollout(self._rollout, 0, cancel))

    def outcome(self, within=120):
        assert self.run(within, until=lambda: self.follow().outcome), self.follow().step
        return self.follow().outcome
