from types import SimpleNamespace

from n8n_scaler.controller.meters import Meters


def test_a_runner_stays_as_last_seen_between_a_containers_rare_looks():
    def stack(run_id):
        container = SimpleNamespace(run_id=run_id, running=False)
        worker = SimpleNamespace(container=container, broker_port=5679, external_runners=True)
        return SimpleNamespace(workers=[worker], webhooks=[], mains=[], sidecars=[])

    looks = iter([[SimpleNamespace(local_port=5679)], None, [], None, None])
    meters = Meters(SimpleNamespace(tcp_connections=lambda container: next(looks)))

    for connected in (True, True, False, False):
        meters.read(stack("first run"), 0)
        assert meters.runner_connected == {"first run": connected}
    meters.read(stack("next run"), 0)
    assert meters.runner_connected == {}
