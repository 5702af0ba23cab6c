"""Serves the last tick's readings, and running totals, to Prometheus."""

import errno
import socket
import time
from collections.abc import Iterator, Mapping

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from n8n_scaler.config import schema
from n8n_scaler.domain.decision import Action, Decision, Reason
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import INCIDENTS, Event, EventKind
from n8n_scaler.domain.health import Health
from n8n_scaler.domain.lifecycle import PUBLIC_STATES, WorkerState
from n8n_scaler.domain.snapshot import Snapshot

PREFIX = "n8n_scaler_"
# Each makes two more series for Prometheus to keep.
MOST_WORKFLOWS = 20
BUCKETS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


class Metrics:
    def __init__(self, settings: schema.Metrics, project: str) -> None:
        assert settings.port is not None
        registry = prometheus.CollectorRegistry()
        self._readings = _Readings(project)
        registry.register(self._readings)
        prometheus.ProcessCollector(registry=registry)

        def histogram(name: str, text: str) -> prometheus.Histogram:
            return prometheus.Histogram(
                PREFIX + name, text, ["project"], registry=registry, buckets=BUCKETS
            ).labels(project)

        self._waits = histogram("job_wait_seconds", "Queue wait of the jobs seen running.")
        self._runs = histogram("job_run_seconds", "Run time of the jobs seen running.")
        events = prometheus.Counter(
            PREFIX + "events_total", "Events by kind.", ["project", "kind"], registry=registry
        )
        self._events = {kind: events.labels(project, kind.value) for kind in EventKind}
        self._lost = prometheus.Counter(
            PREFIX + "lost_executions_total",
            "Executions known to be cut off.",
            ["project"],
            registry=registry,
        ).labels(project)
        incidents = prometheus.Counter(
            PREFIX + "incidents_total", "Incidents by kind.", ["project", "kind"], registry=registry
        )
        self._incidents = {kind: incidents.labels(project, kind.value) for kind in INCIDENTS}
        try:
            self._server, _ = prometheus.start_http_server(settings.port, settings.host, registry)
        except (OSError, UnicodeError) as error:
            raise ScalerError(_cannot_listen(settings, error)) from None
        # A scraper that hangs up would otherwise leave a traceback in the log.
        self._server.handle_error = lambda request, client_address: None  # type: ignore[method-assign]

    def tick(self, snapshot: Snapshot, decision: Decision) -> None:
        self._readings.latest = snapshot, decision, time.time()
        for job in snapshot.finished_jobs:
            self._waits.observe(job.wait_seconds)
            self._runs.observe(job.run_seconds)

    def event(self, event: Event) -> None:
        self._events[event.kind].inc()
        self._lost.inc(len(event.executions))
        if event.kind in INCIDENTS:
            self._incidents[event.kind].inc()

    def close(self) -> None:
        if self._server.fileno() >= 0:
            # Wakes the server, which would notice only at its next poll, half a second on.
            self._server.socket.shutdown(socket.SHUT_RDWR)
            self._server.shutdown()
            self._server.server_close()


def _cannot_listen(settings: schema.Metrics, error: Exception) -> str:
    match getattr(error, "errno", None):
        case errno.EADDRINUSE:
            why = "the port is taken. Set metrics.port to a free one; each stack needs its own"
        case errno.EACCES:
            why = "that port is privileged. Set metrics.port to 1024 or above"
        case _:
            why = "that is no address of this host. Correct metrics.host, or remove it"
    return f"Cannot serve metrics on {settings.host!r}, port {settings.port}: {why}."


class _Readings(Collector):
    """Built when scraped, so that a tick costs one assignment."""

    def __init__(self, project: str) -> None:
        self._project = project
        self.latest: tuple[Snapshot, Decision, float] | None = None

    def collect(self) -> Iterator[Metric]:
        if not self.latest:
            return
        snapshot, decision, at = self.latest
        yield from self._gauge("last_tick_timestamp_seconds", "When these were read.", at)
        yield from self._decision(snapshot, decision)
        yield from self._queue(snapshot)
        yield from self._host(snapshot)
        blind = snapshot.blind or decision
        docker_up = blind.reason is not Reason.DOCKER_UNREACHABLE
        yield from self._gauge("docker_up", "Whether Docker answers.", docker_up)
        if docker_up:
            yield from self._workers(snapshot)
            yield from self._serving(snapshot)

    def _decision(self, snapshot: Snapshot, decision: Decision) -> Iterator[Metric]:
        actions = {action.value: action is decision.action for action in Action}
        reasons = {reason.value: reason is decision.reason for reason in Reason}
        yield self._by("action", "decision_action", "1 for the current action.", actions)
        yield self._by("reason", "decision_reason", "1 for the current reason.", reasons)
        yield from self._gauge("paused", "Whether scaling is paused.", snapshot.overrides.paused)
        yield from self._gauge("workers_min", "The lower bound in force.", decision.bounds.min)
        yield from self._gauge("workers_max", "The upper bound in force.", decision.bounds.max)
        yield from self._gauge("workers_wanted", "Workers that demand asks for.", decision.wanted)

    def _queue(self, snapshot: Snapshot) -> Iterator[Metric]:
        queue = snapshot.queue
        yield from self._gauge("queue_up", "Whether the queue can be read.", queue is not None)
        if not queue:
            return
        yield from self._gauge("queue_waiting_jobs", "Jobs waiting for a slot.", queue.waiting)
        yield from self._gauge("queue_active_jobs", "Jobs being run.", queue.running)
        yield from self._gauge("queue_lost_jobs", "Jobs held by a dead worker.", queue.lost)
        yield from self._gauge(
            "queue_oldest_wait_seconds", "Age of the oldest waiting job.", queue.oldest_wait_seconds
        )
        arrivals = CounterMetricFamily(
            PREFIX + "queue_enqueued_jobs_total", "Jobs ever enqueued.", labels=["project"]
        )
        arrivals.add_metric([self._project], queue.arrivals)
        yield arrivals
        for state in ("waiting", "running"):
            family = GaugeMetricFamily(
                f"{PREFIX}workflow_{state}",
                f"Executions {state}, of the busiest workflows.",
                labels=["project", "workflow_id", "workflow_name"],
            )
            for load in snapshot.workflows[:MOST_WORKFLOWS]:
                family.add_metric([self._project, load.id, load.name or ""], getattr(load, state))
            yield family

    def _serving(self, snapshot: Snapshot) -> Iterator[Metric]:
        processors = snapshot.processors.members if snapshot.processors else ()
        for name, text, members in (
            ("main_up", "Mains that answer.", snapshot.mains),
            ("webhook_processors_up", "Webhook processors that answer.", processors),
        ):
            if members and all(member.health for member in members):
                yield from self._gauge(name, text, sum(m.health is Health.UP for m in members))

    def _host(self, snapshot: Snapshot) -> Iterator[Metric]:
        yield from self._gauge(
            "database_free_connections",
            "Connections that Postgres has left.",
            snapshot.database_free_connections,
        )
        if host := snapshot.host:
            busy = None if host.cpu_percent is None else host.cpu_percent / 100
            yield from self._gauge("host_cpu_usage_ratio", "Busy share of all cores.", busy)
            yield from self._gauge(
                "host_memory_available_bytes", "Memory left.", host.memory_available_bytes
            )

    def _workers(self, snapshot: Snapshot) -> Iterator[Metric]:
        workers = snapshot.workers.members
        states = {state: sum(w.state.public == state for w in workers) for state in PUBLIC_STATES}
        slots = sum(w.slots for w in workers if w.state is WorkerState.READY)
        memory = [w.memory_bytes for w in workers if w.state.running]
        yield self._by("state", "workers", "Workers on this host by state.", states)
        yield from self._gauge("worker_slots", "Concurrency of all ready workers.", slots)
        yield from self._gauge(
            "workers_memory_bytes",
            "Memory of all workers and their runners.",
            None if None in memory else sum(filter(None, memory)),
        )
        remote = snapshot.remote_workers if snapshot.queue else None
        yield from self._gauge("remote_workers", "Workers of this queue on other hosts.", remote)

    def _gauge(self, name: str, text: str, value: float | None) -> Iterator[Metric]:
        if value is not None:
            family = GaugeMetricFamily(PREFIX + name, text, labels=["project"])
            family.add_metric([self._project], value)
            yield family

    def _by(self, label: str, name: str, text: str, values: Mapping[str, float]) -> Metric:
        family = GaugeMetricFamily(PREFIX + name, text, labels=["project", label])
        for key, value in values.items():
            family.add_metric([self._project, key], value)
        return family
