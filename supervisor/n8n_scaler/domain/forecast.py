"""Load that has come before and is expected again."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ExpectedLoad:
    # Unix time.
    at: float
    # Until the earliest that it may begin. Zero or less while it is awaited.
    in_seconds: float
    # Waiting or running at its peak, with the other load of that moment.
    jobs: int
    # Why it is expected, to end a sentence: "every 5 min".
    recurs: str
