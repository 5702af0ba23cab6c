"""Real apprise and a real HTTP receiver: too slow for a unit test, but needs no stack."""

import sys

from n8n_scaler.cli import alert
from n8n_scaler.cli.options import Options
from n8n_scaler.config import schema
from n8n_scaler.domain.decision import Reason
from n8n_scaler.telemetry import outbox, sender
from n8n_scaler.telemetry.alerts import Alerts
from tests.support.receiver import TOKEN, Receiver
from tests.support.ticks import tick
from tests.support.waiting import wait_until


def test_an_alert_is_retried_until_a_real_receiver_takes_it(monkeypatch):
    monkeypatch.setattr(outbox, "RETRY_DELAYS", (0.0,))
    warnings = []
    with Receiver(refusals=[503]) as receiver:
        alerts = Alerts(schema.Alerts(urls=(receiver.url,), after=0), "shop", warnings.append)
        trouble = tick(reason=Reason.CPU_PEGGED, message="CPU <b>97%</b> & é")
        alerts.tick(*trouble)
        [got] = wait_until(lambda: receiver.alerts, interval=0.01)
        alerts.tick(*trouble)
        alerts.close()
    assert (got["title"], got["type"]) == ("shop: the server is too small", "failure")
    assert got["message"] == "CPU <b>97%</b> & é"
    assert warnings == [
        "alerts.urls[1] answered with HTTP status 503. Check its path and token. Trying again."
    ]
    assert "apprise" not in sys.modules


def test_a_name_mentions_nobody_in_a_chat_and_reaches_a_webhook_as_it_is():
    body = '"@channel <!here> [pay](x)" of ann@example.com'
    with Receiver() as receiver:
        for url in (receiver.url, receiver.url.replace("json", "mmost")):
            assert sender.send(url, sender.Message("died", body, sender.Tone.FAILURE)) is None
    webhook, chat = receiver.alerts
    assert webhook["message"] == body
    assert (
        chat["text"]
        .replace("\u200b", "~")
        .endswith('"@~channel <~!~here> [pay]~(x)" of ann@example.com')
    )


def test_the_command_names_each_url_by_position_alone(tmp_path, capfd):
    config = tmp_path / "config.toml"
    with Receiver() as receiver:
        config.write_text(f'[alerts]\nurls = ["slak://{TOKEN}", "{receiver.url}"]')
        assert alert.test(Options(config, "shop")) == 1
    assert [got["title"] for got in receiver.alerts] == ["shop: test alert"]
    output = "".join(capfd.readouterr())
    assert "alerts.urls[1] is not a URL" in output
    assert "alerts.urls[2] took the test message" in output
    assert TOKEN not in output
