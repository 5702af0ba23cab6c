import pytest

from n8n_scaler.config.schema import Settings
from n8n_scaler.domain.errors import ScalerError
from tests.support.daemon_on_fakes import DaemonOnFakes
from tests.support.waiting import wait_until


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_daemon_ends_when_the_thread_that_follows_docker_has_died():
    def events(project, since, follow):
        if follow:
            raise KeyError("a field that this engine leaves out")
        return []

    with DaemonOnFakes(Settings()) as stage:
        stage.runtime.events = events
        stage.watcher.start()
        wait_until(lambda: not stage.watcher.alive, 5)
        with pytest.raises(ScalerError, match="follows Docker has died"):
            stage.daemon.tick()
        stage.watcher.close()
