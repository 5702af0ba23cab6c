"""Whether a main or a webhook processor serves requests, and how a process ended."""

from dataclasses import dataclass
from enum import StrEnum

from n8n_scaler.domain.formatting import size

# 128 plus the signal's number.
ABORTED, KILLED = 134, 137


class Health(StrEnum):
    """Public, as `main.state`. From the best to the worst."""

    UP = "up"
    STARTING = "starting"
    STOPPING = "stopping"
    HUNG = "hung"
    CRASH_LOOPING = "crash_looping"
    DOWN = "down"

    @property
    def troubling(self) -> bool:
        return self in (Health.HUNG, Health.CRASH_LOOPING, Health.DOWN)


@dataclass(frozen=True, slots=True)
class Exit:
    code: int
    # The kernel ended it for lack of memory.
    out_of_memory: bool = False

    def describe(self, memory_limit: int | None) -> str:
        """To follow the container's name."""
        if self.out_of_memory:
            limit = (
                f"its limit is {size(memory_limit)}" if memory_limit else "the server had none left"
            )
            return f"ran out of memory ({limit})"
        if self.code == ABORTED:
            return "was aborted, which is how Node.js ends when it runs out of memory"
        return "was killed" if self.code == KILLED else f"crashed with status {self.code}"
