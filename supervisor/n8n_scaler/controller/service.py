"""The daemon as a process: start-up, signals, reload, and who listens to it."""

import gc
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from n8n_scaler.config import paths
from n8n_scaler.config.advice import surprises
from n8n_scaler.config.schema import Settings
from n8n_scaler.controller import fence_container
from n8n_scaler.controller.commands import handle
from n8n_scaler.controller.loop import Daemon, Mode
from n8n_scaler.controller.other_stacks import OtherStacks
from n8n_scaler.controller.services import Services
from n8n_scaler.controller.stack_lock import StackLock
from n8n_scaler.controller.startup_check import find_errors
from n8n_scaler.controller.watcher import Watcher
from n8n_scaler.domain.decision import Blocker, Reason
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.domain.pool import Pool, Role
from n8n_scaler.domain.snapshot import Snapshot
from n8n_scaler.domain.worker import WorkerCost
from n8n_scaler.history.database import FILE_NAME
from n8n_scaler.history.recorder import Recorder
from n8n_scaler.n8n.copies import differences
from n8n_scaler.n8n.discovery import find_project
from n8n_scaler.policy.decide import decide
from n8n_scaler.policy.state import PolicyState
from n8n_scaler.policy.trend import CPU_WINDOW
from n8n_scaler.runtime.contained import Contained
from n8n_scaler.runtime.docker import connect
from n8n_scaler.runtime.errors import RuntimeFailure
from n8n_scaler.runtime.host import SHORTEST_SAMPLE, HostProbe
from n8n_scaler.systemd.notifier import Notifier
from n8n_scaler.telemetry.alerts import Alerts
from n8n_scaler.telemetry.listener import Listener
from n8n_scaler.telemetry.log import Log
lazy from n8n_scaler.telemetry.metrics import Metrics

RETRY_AFTER = 2.0


def assemble(settings: Settings, mode: Mode, patient: bool) -> tuple[Daemon, StackLock | None]:
    """All but a dry run take the lock that makes them the stack's one actor."""
    host = HostProbe()
    reader = find_project(connect(for_loop=True), settings)
    watcher = Watcher(reader, time)
    services = Services(reader.runtime, host)
    if isinstance(runtime := reader.runtime, Contained):
        services = replace(services, fence_watchdog=partial(fence_container.watched, runtime))
    daemon = Daemon(services, watcher, settings, mode)
    daemon.observer.connect(strict=not patient)
    control = None if mode is Mode.DRY_RUN else StackLock(watcher)
    try:
        if control:
            daemon.other_stacks = OtherStacks(control.folder, reader.project)
            daemon.take_over()
        watcher.start()
    except RuntimeFailure:
        if control:
            control.close()
        raise
    time.sleep(SHORTEST_SAMPLE)
    return daemon, control


@contextmanager
def assisting(settings: Settings) -> Iterator[None]:
    """Stands in for the daemon, on a thread, for as long as one command needs it."""
    daemon, control = assemble(settings, Mode.ASSIST, patient=False)
    assert control
    daemon.listeners = [Recorder(paths.state_root() / daemon.project, daemon.warn)]
    done = threading.Event()

    def loop() -> None:
        # If it dies, the command finds that nobody answers.
        with closing(control), closing(daemon):
            while not done.is_set():
                daemon.rest()
                daemon.tick()

    daemon.tick()
    control.serve(partial(handle, daemon))
    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        daemon.wake()
        thread.join()


class Service:
    def __init__(self, load_settings: Callable[[], Settings], dry_run: bool, wait: bool) -> None:
        self._load_settings, self._wait = load_settings, wait
        self._mode = Mode.DRY_RUN if dry_run else Mode.SCALE
        self._settings = load_settings()
        self._log, self._notifier = Log(self._settings.log.format), Notifier()
        self._daemon: Daemon | None = None
        self._alerts: Alerts | None = None
        self._metrics: Listener | None = None
        self._recorder: Listener | None = None
        self._stopping = self._reloading = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        # From here on, collect often and look only at what is new.
        gc.freeze()
        gc.set_threshold(700)
        self._notifier.ready()
        self._point_out_surprises()
        if not (assembled := self._start()):
            return
        daemon, control = assembled
        self._daemon, daemon.reload = daemon, self._reload
        daemon.forecasts.history = paths.state_root() / daemon.project / FILE_NAME
        self._listen(daemon, self._settings, None)
        try:
            daemon.tick()
            if control:
                control.serve(partial(handle, daemon))
            threading.Thread(target=self._advise, args=(daemon,), daemon=True).start()
            while not self._stopping:
                daemon.rest()
                self._reload_if_signalled()
                if control and not control.alive:
                    raise ScalerError(
                        "The thread that takes commands has died, so the daemon ends."
                    )
                if control:
                    control.require_precedence()
                daemon.tick()
            daemon.emit(Event(EventKind.NOTICE, "Stopping. The workers keep running."))
        finally:
            daemon.close()
            if control:
                control.close()

    def _on_signal(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self._reloading = True
        else:
            self._stopping = True
        if self._daemon:
            self._daemon.wake()

    def _say(self, message: str, level: Level = Level.INFO) -> None:
        self._log.event(Event(EventKind.NOTICE, message, level))

    def _start(self) -> tuple[Daemon, StackLock | None] | None:
        said = ""
        while not self._stopping:
            try:
                return assemble(self._settings, self._mode, self._wait)
            except ScalerError as error:
                if not self._wait:
                    raise
                message = f"Waiting: {error}"
                self._alert_while_waiting(error)
            if message != said:
                said = message
                self._say(message, Level.WARNING)
            self._notifier.waiting(message)
            time.sleep(RETRY_AFTER)
            self._reload_if_signalled()
        return None

    def _alert_while_waiting(self, error: ScalerError) -> None:
        """Docker may never come up after a reboot, and nobody is watching."""
        settings = self._settings
        lost = isinstance(error, RuntimeFailure)
        blind = Blocker(Reason.DOCKER_UNREACHABLE if lost else Reason.STACK_STOPPED, str(error))
        nobody = Pool(Role.WORKER, (), WorkerCost(1, 0))
        snapshot = Snapshot(time.monotonic(), None, None, nobody, blind=blind)
        alerts = self._alerts_for(settings.project or "n8n", settings)
        alerts.tick(snapshot, decide(snapshot, settings, PolicyState())[0])

    def _alerts_for(self, project: str, settings: Settings) -> Alerts:
        warn = partial(self._say, level=Level.WARNING)
        self._alerts = self._alerts or Alerts(settings.alerts, project, warn)
        self._alerts.configure(settings.alerts)
        return self._alerts

    def _listen(self, daemon: Daemon, settings: Settings, before: Settings | None) -> None:
        self._log = Log(settings.log.format)
        if self._mode is Mode.SCALE:
            folder = paths.state_root() / daemon.project
            self._recorder = self._recorder or Recorder(folder, daemon.warn)
            self._alerts_for(daemon.project, settings)
            if before is None or settings.metrics != before.metrics:
                self._serve_metrics(daemon, settings)
        listeners = (self._log, self._notifier, self._recorder, self._alerts, self._metrics)
        daemon.listeners = [listener for listener in listeners if listener]

    def _serve_metrics(self, daemon: Daemon, settings: Settings) -> None:
        if self._metrics:
            self._metrics.close()
        self._metrics = None
        if settings.metrics.port:
            try:
                self._metrics = Metrics(settings.metrics, daemon.project)
            except ScalerError as error:
                self._say(f"{error} Scaling goes on without metrics.", Level.ERROR)

    def _reload_if_signalled(self) -> None:
        if self._reloading:
            self._reloading = False
            with suppress(ScalerError):  # it is in the log
                self._reload()

    def _reload(self) -> str:
        self._notifier.reloading()
        try:
            settings = self._load_settings()
            if self._daemon and settings.project not in (None, self._daemon.project):
                raise ScalerError("The project cannot change without a restart.")
        except ScalerError as error:
            message = f"The reload failed, so the old settings stay. {error}"
            self._say(message, Level.ERROR)
            raise ScalerError(message) from None
        else:
            if self._daemon:
                self._daemon.configure(settings)
                self._listen(self._daemon, settings, self._settings)
            self._settings = settings
            self._say("Reloaded the settings.")
            return "\n".join(["Reloaded the settings.", *self._point_out_surprises()])
        finally:
            self._notifier.ready()

    def _point_out_surprises(self) -> list[str]:
        for surprise in (found := surprises(self._settings)):
            self._say(surprise, Level.WARNING)
        return found

    def _advise(self, daemon: Daemon) -> None:
        """Logs what `doctor` would call an error, and in a dry run how a copy would differ."""
        stack = daemon.observer.watcher.view.stack
        if self._mode is Mode.DRY_RUN:
            listed = "".join(f"\n  - {line}" for line in differences(stack.template))
            message = f"An extra would be a copy of {stack.template.container.name}, except that:"
            daemon.emit(Event(EventKind.NOTICE, message + listed))
        else:
            # In a CPU average that has only just begun, the check would look like a full host.
            time.sleep(CPU_WINDOW)
        for error in find_errors(replace(self._settings, project=daemon.project)):
            message = f"{error} `n8n-scaler doctor` shows the fix."
            daemon.emit(Event(EventKind.NOTICE, message, Level.ERROR))
