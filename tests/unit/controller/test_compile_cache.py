"""When the daemon fills the compile cache, on fakes."""

import pytest

from n8n_scaler.config.schema import Limits, Settings, Workers
from n8n_scaler.controller.loop import Mode
from n8n_scaler.domain.formatting import GIB
from tests.support.daemon_on_fakes import DaemonOnFakes


def test_it_is_filled_once_and_only_when_the_server_is_quiet():
    with DaemonOnFakes(Settings()) as stage:
        stage.host.cpu_percent = 70.0
        stage.run(20)
        assert stage.runtime.cache_fills == []
        stage.host.cpu_percent = 10.0
        stage.run(120)
        assert stage.runtime.cache_fills == ["started"]


def test_it_gives_way_to_a_backlog():
    with DaemonOnFakes(Settings()) as stage:
        assert stage.run(10, until=lambda: stage.runtime.cache_fills)
        stage.world.enqueue(10, 1)
        stage.run(60)
        assert stage.runtime.cache_fills == ["started", "stopped"]


@pytest.mark.parametrize(
    ("settings", "mode"),
    [
        (Settings(), Mode.ASSIST),
        (Settings(workers=Workers(max=1)), Mode.SCALE),
        (Settings(limits=Limits(memory_reserve=24 * GIB)), Mode.SCALE),
    ],
)
def test_it_is_not_filled_where_no_worker_would_be_added(settings, mode):
    with DaemonOnFakes(settings, mode) as stage:
        stage.run(20)
        assert stage.runtime.cache_fills == []
