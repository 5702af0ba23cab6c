"""Links into n8n's editor."""

import re
from urllib.parse import quote

from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.serving import port_of


def execution_url(instance: Instance, workflow_id: str, execution_id: int) -> str:
    return f"{_base_url(instance)}/workflow/{quote(workflow_id, safe='')}/executions/{execution_id}"


def _base_url(instance: Instance) -> str:
    """By n8n's own precedence, and without any password."""
    scheme, port = instance.choice("N8N_PROTOCOL", "http"), port_of(instance)
    shown_port = "" if (scheme, port) in (("http", 80), ("https", 443)) else f":{port}"
    host, path = instance.choice("N8N_HOST", "localhost"), instance.choice("N8N_PATH", "/")
    written = map(instance.text, ("N8N_EDITOR_BASE_URL", "N8N_WEBHOOK_URL", "WEBHOOK_URL"))
    url = next(filter(None, written), f"{scheme}://{host}{shown_port}{path}")
    return re.sub("[^/]*@", "", url).rstrip("/")
