import contextlib
import http.client
import socket

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from n8n_scaler.config import schema
from n8n_scaler.domain.decision import Reason
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind
from n8n_scaler.domain.lifecycle import WorkerState
from n8n_scaler.domain.readings import FinishedJob, HostReading, QueueReading
from n8n_scaler.domain.worker import Worker
from n8n_scaler.telemetry.metrics import Metrics
from tests.support.ticks import tick


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def metrics(port):
    with contextlib.closing(Metrics(schema.Metrics(port), "shop")) as metrics:
        yield metrics


def scrape(port):
    """Values by name and by the labels other than the project, as in "workers ready"."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    values = {}
    for name, labels, value, *_ in (sample for family in families for sample in family.samples):
        if name.startswith("n8n_scaler_"):
            assert labels.pop("project") == "shop"
            values[" ".join([name.removeprefix("n8n_scaler_"), *labels.values()])] = value
    return values


def test_a_tick_and_its_events(metrics, port):
    metrics.event(Event(EventKind.FORCED_KILL, "Killed.", worker="w-9"))
    metrics.tick(
        *tick(
            reason=Reason.CPU_PEGGED,
            queue=QueueReading(42, 10, 7.5, arrivals=900),
            host=HostReading(2, 4000, 1000, 97.0),
            workers=(
                Worker("w-1", WorkerState.READY, 10, memory_bytes=300),
                Worker("w-2", WorkerState.CORDONED, 10, memory_bytes=150),
                Worker("w-3", WorkerState.STOPPING, 10, memory_bytes=50),
                Worker("w-4", WorkerState.PARKED, 10),
                Worker("w-5", WorkerState.CRASHED, 10),
            ),
            finished_jobs=(FinishedJob(2.0, 20.0),),
        )
    )
    expected = {
        "queue_waiting_jobs": 42,
        "queue_enqueued_jobs_total": 900,
        "host_cpu_usage_ratio": 0.97,
        "worker_slots": 10,
        "workers_memory_bytes": 500,
        "decision_reason cpu_pegged": 1,
        "decision_reason steady": 0,
        "events_total forced_kill": 1,
        "events_total boot_failed": 0,
        "job_wait_seconds_bucket 1.0": 0,
        "job_wait_seconds_bucket 2.5": 1,
        "job_run_seconds_sum": 20,
    }
    assert scrape(port).items() >= expected.items()
    states = {name[8:]: n for name, n in scrape(port).items() if name.startswith("workers ")}
    assert states == {"starting": 0, "ready": 1, "draining": 2, "stopped": 2}


def test_what_is_unknown_is_absent(metrics, port):
    assert "queue_up" not in scrape(port)
    metrics.tick(*tick(queue=QueueReading(1, 1), host=HostReading(2, 4000, 1000, 5.0)))
    known = scrape(port)
    metrics.tick(*tick(0, Reason.DOCKER_UNREACHABLE, queue=None, host=HostReading(2, 9, 9, None)))
    values = scrape(port)
    assert (values["queue_up"], values["docker_up"]) == (0, 0)
    lost = known.keys() - values.keys()
    assert lost >= {"queue_waiting_jobs", "host_cpu_usage_ratio", "workers ready"}


def test_it_listens_on_loopback_alone(metrics, port):
    sockets = psutil.Process().net_connections()
    assert [each.laddr.ip for each in sockets if each.laddr.port == port] == ["127.0.0.1"]


def test_a_port_is_taken_until_its_holder_closes(metrics, port):
    with pytest.raises(ScalerError, match=r"taken\. Set metrics\.port"):
        Metrics(schema.Metrics(port), "shop")
    scrape(port)
    metrics.close()
    with contextlib.closing(Metrics(schema.Metrics(port), "shop")):
        assert scrape(port)["events_total notice"] == 0
