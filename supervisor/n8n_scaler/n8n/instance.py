"""An n8n process and its settings, by n8n's own precedence."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.images import version_of
from n8n_scaler.n8n.process import Process
from n8n_scaler.runtime.container import Container

CONCURRENCY_LIMIT = "N8N_CONCURRENCY_PRODUCTION_LIMIT"
SHUTDOWN_TIMEOUT = "N8N_GRACEFUL_SHUTDOWN_TIMEOUT"
OLD_SHUTDOWN_TIMEOUT = "QUEUE_WORKER_TIMEOUT"
DEFAULT_CONCURRENCY = 10
DEFAULT_SHUTDOWN_TIMEOUT = 30
# One shorter than this is blanked only as a whole word: `n8n` is also part of `n8n-worker-1`.
SHORT_SECRET = 6

_SECRET_NAME = re.compile("PASS|SECRET|KEY|TOKEN|CREDENTIAL|AUTH|DSN|OVERWRITE_DATA", re.I)
_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s]+)@")


@dataclass(frozen=True, eq=False, repr=False)
class Instance:
    container: Container
    process: Process
    # Reads a file of the container, once.
    read_file: Callable[[str], str | None]

    @property
    def role(self) -> Role:
        return self.process.role

    @property
    def env(self) -> Mapping[str, str]:
        return self.process.env

    @cached_property
    def as_written(self) -> Instance:
        """The same instance without the changes that we make to a copy."""
        env = self.container.env_as_written(self.env)
        return replace(self, process=replace(self.process, env=env))

    def text(self, name: str, default: str = "") -> str:
        """Trimmed and out of its quotes, as n8n reads text."""
        return re.sub(r"""^(['"])(.*)\1$""", r"\2", self._raw(name, default).strip())

    def _raw(self, name: str, default: str = "") -> str:
        """The plain variable beats NAME_FILE, even when it is empty."""
        if name in self.env:
            return self.env[name]
        if path := self.env.get(f"{name}_FILE"):
            return (self.read_file(path) or "").strip()
        return default

    def number(self, name: str, default: float) -> float:
        try:
            # JavaScript reads an empty string as 0.
            number = float(self._raw(name, str(default)).strip() or 0)
        except ValueError:
            return default
        return number if math.isfinite(number) else default

    def flag(self, name: str, default: bool = False) -> bool:
        meanings = {"true": True, "1": True, "false": False, "0": False}
        return meanings.get(self._raw(name).lower(), default)

    def choice(self, name: str, default: str) -> str:
        return self.text(name) or default

    @property
    def queue_mode(self) -> bool:
        return self.choice("EXECUTIONS_MODE", "regular") == "queue"

    @property
    def concurrency_flag(self) -> int | None:
        flags = re.findall(r"--concurrency[= ](\d+)\b", " ".join(self.process.arguments))
        return int(flags[-1]) if flags else None

    @cached_property
    def concurrency(self) -> int:
        limit = int(self.number(CONCURRENCY_LIMIT, -1))
        return max(1, limit if limit != -1 else self.concurrency_flag or DEFAULT_CONCURRENCY)

    @cached_property
    def shutdown_timeout(self) -> float:
        """How long after a signal n8n exits by itself, whatever still runs."""
        if self.role is Role.WORKER and (old := self.env.get(OLD_SHUTDOWN_TIMEOUT)):
            # From 2.41 a value such as 600s is invalid. Before, the unit was ignored.
            digits = re.match(r"\s*(\d+)" if self.is_before((2, 41)) else r"\s*(\d+)\s*$", old)
            return (digits and int(digits[1])) or DEFAULT_SHUTDOWN_TIMEOUT
        return self.number(SHUTDOWN_TIMEOUT, DEFAULT_SHUTDOWN_TIMEOUT)

    @property
    def worker_pool(self) -> str:
        """The name of n8n's own worker pool that it serves, if not the default one."""
        enabled = self.flag("N8N_WORKER_POOLS_ENABLED") and not self.is_before((2, 39))
        return self.text("N8N_WORKER_POOL_NAME") if enabled and self.role is Role.WORKER else ""

    @property
    def pool_size(self) -> int:
        return max(1, int(self.number("DB_POSTGRESDB_POOL_SIZE", 2)))

    @property
    def has_broker(self) -> bool:
        """Without one, Code nodes run in n8n's own process and no runner can connect."""
        return not self.is_before((2, 0)) or self.flag("N8N_RUNNERS_ENABLED")

    @property
    def external_runners(self) -> bool:
        return self.has_broker and self.choice("N8N_RUNNERS_MODE", "internal") == "external"

    @property
    def broker_port(self) -> int:
        return int(self.number("N8N_RUNNERS_BROKER_PORT", 5679))

    @property
    def folder(self) -> str:
        home = self.env.get("N8N_USER_FOLDER") or self.env.get("HOME")
        root = self.container.user.split(":")[0] in ("", "0", "root")
        return f"{(home or ('/root' if root else '/home/node')).rstrip('/')}/.n8n"

    @cached_property
    def version(self) -> str | None:
        return version_of(self.container)

    def is_before(self, version: tuple[int, ...]) -> bool:
        """An unknown version counts as current."""
        return bool(self.version and tuple(map(int, self.version.split("."))) < version)

    def same_version(self, other: Instance) -> bool:
        """True unless the two are known to differ."""
        return not (self.version and other.version) or self.version == other.version

    def redact(self, text: str) -> str:
        """Blanks its secrets in text from a container or from Compose. Not for our own words."""
        names = {name.removesuffix("_FILE") for name in self.env if _SECRET_NAME.search(name)}
        secrets = {self.text(name) for name in names}
        secrets.update(_PASSWORD_IN_URL.findall(" ".join([*self.env.values(), text])))
        for secret in sorted(secrets - {"", "true", "false"}, key=len, reverse=True):
            pattern = re.escape(secret)
            if len(secret) < SHORT_SECRET:
                pattern = rf"(?<![\w-]){pattern}(?![\w-])"
            text = re.sub(pattern, "***", text)
        return text
