"""What a check reports, and the Compose lines that go into its fix."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from n8n_scaler.n8n.endpoints import without_credentials


class Severity(StrEnum):
    ERROR = "error"  # loses executions or data, or does not work
    WARNING = "warning"  # will, given the occasion
    INFO = "info"


@dataclass(frozen=True, slots=True)
class Finding:
    """`code` is public: scripts match on it. No field holds a secret."""

    code: str
    severity: Severity
    message: str
    fix: str


Findings = Iterator[Finding]


def urgency(finding: Finding) -> int:
    """Sorts errors first."""
    return list(Severity).index(finding.severity)


def quoted(value: object) -> str:
    """A value from a container, safe in a terminal and as YAML."""
    return json.dumps(without_credentials(str(value)))


def listed(names: Iterable[str]) -> str:
    *first, last = dict.fromkeys(names)
    return f"{', '.join(first)} and {last}" if first else last


def setting(name: str, value: object) -> str:
    return f"  {name}: {quoted(value)}"


def in_service(service: str, *lines: str) -> str:
    return "\n".join([f"In the service {service}:", *(f"  {line}" for line in lines)])


def set_variable(service: str, name: str, value: object) -> str:
    return in_service(service, "environment:", setting(name, value))


def remove_variable(services: Iterable[str], name: str) -> str:
    return f"Remove {name} from the environment of {listed(services)}."
