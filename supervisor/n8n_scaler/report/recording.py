"""What is known of a period, from the daemon's history or else from n8n's execution table."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from n8n_scaler.history.entry import Entry
from n8n_scaler.history.sample import Sample
from n8n_scaler.history.usage import Usage


class Source(StrEnum):
    HISTORY = "history"
    EXECUTIONS = "executions"


@dataclass(frozen=True)
class Recording:
    project: str
    # Unix time: the period that was asked for.
    start: float
    end: float
    source: Source = Source.HISTORY
    # Oldest first.
    samples: Sequence[Sample] = ()
    usage: Sequence[Usage] = ()
    # In seconds, also from before the period.
    boots: Sequence[float] = ()
    # Those that the report tells of. None where no daemon has kept any.
    events: Sequence[Entry] | None = None
    # What the reader should know about the source.
    caveat: str | None = None
