"""An answer to one of the report's questions. The codes are public: scripts match on them."""

from dataclasses import dataclass
from enum import StrEnum

FEWEST_JOBS = 20


class VerdictCode(StrEnum):
    TOO_LITTLE_DATA = "too_little_data"
    NO_LOAD = "no_load"
    AT_MAX = "at_max"
    FIXED = "fixed"
    SCHEDULE = "schedule"
    UNPREDICTABLE = "unpredictable"
    CPU_BOUND = "cpu_bound"
    CPU_SHARED = "cpu_shared"
    NETWORK = "network"
    TIMEOUT = "timeout"
    ENOUGH = "enough"
    RARELY_FULL = "rarely_full"
    MORE_CORES = "more_cores"
    MORE_MEMORY = "more_memory"
    MORE_OF_BOTH = "more_of_both"
    DATABASE_FULL = "database_full"


@dataclass(frozen=True)
class Verdict:
    code: VerdictCode
    message: str
    # Lines to paste.
    snippet: str | None = None
    # The figure that the message recommends: workers, concurrency or seconds.
    value: int | None = None
