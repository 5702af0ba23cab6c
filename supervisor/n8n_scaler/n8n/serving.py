"""Whether a main or a webhook processor answers requests."""

from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.errors import RuntimeRefused
from n8n_scaler.runtime.interface import Runtime

# Asked with node: the image's wget may have no TLS. Before 2.0 readiness is 200 while every other
# path still says that n8n is starting up.
_ASK = """
const [scheme, port, path] = process.argv.slice(1);
const get = (path, then) => require(scheme)
  .get({ host: '127.0.0.1', port, path, rejectUnauthorized: false, timeout: 2000 }, then)
  .on('timeout', () => process.exit(1));
get(path, (ready) => ready.statusCode !== 200 ? process.exit(1) : get('/webhook/', (answer) =>
  answer.on('data', (text) => /starting up/.test(text) && process.exit(1))
    .on('end', () => process.exit(0))));
"""


def port_of(instance: Instance) -> int:
    return int(instance.number("N8N_PORT", 5678))


def is_serving(runtime: Runtime, instance: Instance) -> bool:
    """Asked from inside, since the host may have no route to the container."""
    secure = instance.choice("N8N_PROTOCOL", "http") == "https" and instance.text("N8N_SSL_KEY")
    path = f"/{instance.text('N8N_ENDPOINT_HEALTH', 'healthz').strip('/')}/readiness"
    command = ["node", "-e", _ASK, "https" if secure else "http", str(port_of(instance)), path]
    try:
        return runtime.execute(instance.container, command, {"NODE_OPTIONS": ""}).status == 0
    except RuntimeRefused:
        return False
