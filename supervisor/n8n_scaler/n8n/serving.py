"""Whether a main or a webhook processor answers requests."""

from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from urllib.parse import quote

from n8n_scaler.n8n.instance import Instance
from n8n_scaler.runtime.errors import RuntimeRefused
from n8n_scaler.runtime.interface import Runtime

# The kernel accepts a connection at once, even for a process that hangs.
CONNECT_TIMEOUT, ANSWER_TIMEOUT = 0.1, 2.0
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


def _scheme(instance: Instance) -> str:
    return instance.choice("N8N_PROTOCOL", "http") if instance.text("N8N_SSL_KEY") else "http"


def _path(instance: Instance) -> str:
    return f"/{quote(instance.text('N8N_ENDPOINT_HEALTH', 'healthz').strip('/'))}/readiness"


def ask_from_host(instance: Instance) -> bool | None:
    """Whether it is ready, at little cost. None where no connection can be made."""
    addresses = sorted(instance.container.addresses)
    if not addresses or _scheme(instance) != "http":
        return None
    with closing(HTTPConnection(addresses[0], port_of(instance), CONNECT_TIMEOUT)) as connection:
        try:
            connection.connect()
        except OSError, OverflowError:
            return None
        connection.sock.settimeout(ANSWER_TIMEOUT)
        try:
            connection.request("GET", _path(instance))
            return connection.getresponse().status == HTTPStatus.OK
        except OSError, HTTPException:
            return False


def is_serving(runtime: Runtime, instance: Instance) -> bool:
    """Asked from inside, since the host may have no route to the container."""
    command = ["node", "-e", _ASK, _scheme(instance), str(port_of(instance)), _path(instance)]
    try:
        return runtime.execute(instance.container, command, {"NODE_OPTIONS": ""}).status == 0
    except RuntimeRefused:
        return False
