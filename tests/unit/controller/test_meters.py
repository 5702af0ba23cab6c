from types import SimpleNamespace

from n8n_scaler.controller.meters import Meters

CONNECTED = [SimpleNamespace(local_port=5679)]
WORKER = SimpleNamespace(
    container=SimpleNamespace(run_id="run"), broker_port=5679, external_runners=True
)
STACK = SimpleNamespace(workers=[WORKER])


def test_a_runner_stays_as_last_seen_between_a_containers_rare_looks():
    looks = iter([CONNECTED, None, [], None])
    meters = Meters(SimpleNamespace(tcp_connections=lambda container: next(looks)))

    for turn, connected in enumerate((True, True, False, False)):
        meters.follow_runners(STACK, {"run"}, 10 * turn)
        assert meters.runner_connected == {"run": connected}
    meters.follow_runners(STACK, set(), 50)
    assert meters.runner_connected == {}


def test_connections_are_listed_seldom_and_never_during_a_boot():
    looks = []

    def look(container):
        looks.append(now)
        return CONNECTED if now >= 8 else []

    meters = Meters(SimpleNamespace(tcp_connections=look))
    for now in (tick / 4 for tick in range(120)):
        meters.follow_runners(STACK, {"run"} if now >= 5 else set(), now)
    assert looks == [5, 7, 9, 19, 29]
