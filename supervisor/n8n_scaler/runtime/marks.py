"""What we record on containers, so that a daemon killed at any instant can carry on.

Labels are fixed at creation, so anything later is recorded in the name.
"""

import re
from dataclasses import dataclass
from enum import StrEnum

KIND = "n8n-scaler.kind"
ROLE = "n8n-scaler.role"
REPLACES = "n8n-scaler.replaces"
# JSON: what the user wrote, for each thing that a copy changes.
AS_WRITTEN = "n8n-scaler.as-written"
# On a staged container: its project, and as JSON the name and labels that it would have there.
STAGED_FOR = "n8n-scaler.staged-for"
STAGED_AS = "n8n-scaler.staged-as"


class Kind(StrEnum):
    EXTRA = "extra"
    SIDECAR = "sidecar"
    REPLACEMENT = "replacement"
    CACHE = "cache"  # a volume


class Intent(StrEnum):
    DRAINING = "draining"  # to be removed
    REPLACING = "replacing"  # to be replaced under its own name
    PARKING = "parking"  # to be left stopped
    PARKED = "parked"


@dataclass(frozen=True)
class Mark:
    """A suffix of the container's name. It keeps the restart policy that a drain clears."""

    name: str
    intent: Intent
    restart_policy: str
    restart_retries: int = 0

    def __str__(self) -> str:
        return f"{self.name}_{self.intent}_{self.restart_policy}{self.restart_retries or ''}"

    @classmethod
    def read(cls, name: str) -> Mark | None:
        policies = "no|always|unless-stopped|on-failure"
        match = re.fullmatch(rf"(.+)_({'|'.join(Intent)})_({policies})(\d*)", name)
        return cls(match[1], Intent(match[2]), match[3], int(match[4] or 0)) if match else None
