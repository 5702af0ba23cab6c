"""The connection to Docker, and its errors in our terms."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any

import requests
from docker import APIClient
from docker.errors import APIError, DockerException, create_api_error_from_http_exception
from docker.utils import kwargs_from_env
from urllib3.exceptions import HTTPError

from n8n_scaler.runtime.contained import is_inside
from n8n_scaler.runtime.errors import ContainerGone, NameTaken, RuntimeRefused, RuntimeUnreachable

Json = dict[str, Any]

TIMEOUT = 15
# Not OSError, of which a full disk or a closed pipe is one too.
_NO_ANSWER = (
    DockerException,
    requests.RequestException,
    HTTPError,
    HTTPException,
    ConnectionError,
    TimeoutError,
)
_SECRET_NAME = re.compile("PASS|SECRET|KEY|TOKEN|CREDENTIAL|AUTH|DSN|OVERWRITE_DATA", re.I)
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]*:)[^/\s]+@")


def open_client(host: str) -> APIClient:
    try:
        options = kwargs_from_env() | {"base_url": host}
        api = APIClient(**options, version="auto", timeout=TIMEOUT, max_pool_size=32)
    except (*_NO_ANSWER, OSError, ValueError) as error:
        shown = redact(host, {})
        if is_inside():
            raise RuntimeUnreachable(
                f"Cannot use Docker at {shown}. Give the scaler's service no `user`, and this "
                "under `volumes`: /var/run/docker.sock:/var/run/docker.sock"
            ) from None
        if "Permission denied" in str(error):
            raise RuntimeUnreachable(
                f"No permission to use Docker at {shown}. Run this with sudo, or join the docker "
                "group (`sudo usermod -aG docker $USER`) and log in again."
            ) from None
        raise RuntimeUnreachable(
            f"Docker does not answer at {shown}. Start it (`sudo systemctl start docker`), "
            "or set DOCKER_HOST to where it listens."
        ) from None
    # Otherwise requests searches the environment for proxies on every call.
    api.trust_env = False
    return api


def request(api: APIClient, method: str, path: str, **options: Any) -> requests.Response:
    """For the calls and parameters that docker-py lacks."""
    url = f"{api.base_url}/v{api.api_version}{path}"
    response = api.request(method, url, timeout=api.timeout, **options)
    try:
        response.raise_for_status()
    except requests.HTTPError as error:
        create_api_error_from_http_exception(error)
    return response


@contextmanager
def translated(env: Mapping[str, str] | None = None) -> Iterator[None]:
    """Goes around calls to Docker. `env` has the secrets that a refusal might quote."""
    try:
        yield
    except APIError as error:
        why = str(error.explanation or f"status {error.status_code}")
        message = f"Docker refused: {redact(why, env or {})}"
        if error.status_code == 404 and "no such container" in why.lower():
            raise ContainerGone(message) from None
        if "is already in use by container" in why:
            raise NameTaken(message) from None
        raise RuntimeRefused(message) from None
    except _NO_ANSWER:
        raise RuntimeUnreachable("Docker does not answer.") from None


def redact(text: str, env: Mapping[str, str]) -> str:
    secrets = {value for name, value in env.items() if value and _SECRET_NAME.search(name)}
    for secret in sorted(secrets - {"true", "false"}, key=len, reverse=True):
        # A short one only as a whole word: the password `n8n` must not blank `n8n-worker-1`.
        edge = r"[\w-]" if len(secret) < 8 else "(?!)"
        text = re.sub(f"(?<!{edge}){re.escape(secret)}(?!{edge})", "***", text)
    return _PASSWORD_IN_URL.sub(r"\1***@", text)
