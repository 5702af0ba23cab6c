"""The pace of the loop and of boots, shared by the daemon and its simulator."""

from n8n_scaler.model import Decision, Reason

BUSY_TICK, IDLE_TICK = 0.25, 0.75
# A boot keeps about two cores busy. Started together, none is ready until all are.
STAGGER = 3.0


def gap_between_boots(cores: int) -> float:
    return STAGGER / max(1, cores // 2)


def still_wanted(decision: Decision, started: list[int], usual: int) -> bool:
    """Whether a start that has waited its turn should go ahead, beside workers this wide."""
    if decision.wanted is None or decision.reason in (Reason.CPU_PEGGED, Reason.PAUSED):
        return False
    short = sum(started) < decision.wanted * usual and len(started) < decision.bounds.max
    return short or len(started) < decision.bounds.min


def schedule_lead(boot_seconds: float) -> float:
    """How early a window's workers are started, to be ready when it opens."""
    return 20 + 2 * boot_seconds
