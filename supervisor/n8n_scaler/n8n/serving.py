"""Whether a main or a webhook processor answers requests."""

from docker.errors import APIError

from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.engine import Engine, execute


def is_serving(engine: Engine, container: Container, settings: Instance) -> bool:
    """Asked from inside, since the host may have no route to the container."""
    secure = settings.choice("N8N_PROTOCOL", "http") == "https" and settings.text("N8N_SSL_KEY")
    port = int(settings.number("N8N_PORT", 5678))
    path = settings.text("N8N_ENDPOINT_HEALTH", "healthz").strip("/")
    url = f"{'https' if secure else 'http'}://127.0.0.1:{port}/{path}/readiness"
    command = ["wget", "-q", "-T", "2", "-O", "/dev/null", "--no-check-certificate", url]
    try:
        return (
            execute(engine, container.id, command, {"http_proxy": "", "https_proxy": ""}).status
            == 0
        )
    except APIError:
        return False
