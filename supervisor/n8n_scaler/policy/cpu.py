"""Whether the host's CPU has room for another worker."""

from dataclasses import dataclass

from n8n_scaler.policy.trend import Trend

# Once over the limit, CPU must fall this many points under it to count as free.
HYSTERESIS = 10.0
MOMENT = 0.6
# A boot with less than 40% of a full host is fighting work that would use it all.
WORK_TO_BOOT = 1.5
SHORT_JOB = 4.0


@dataclass(frozen=True, slots=True)
class HostCpu:
    # On average, without our boots.
    pegged: bool = False
    # Right now, and by more than the passing effort of taking a burst in. Boots would hide
    # this from the average, by taking from the work the very CPU that is then subtracted.
    crowded: bool = False

    def after(self, trend: Trend, limit: float) -> HostCpu:
        def over(percent: float | None, already: bool) -> bool:
            release = max(limit - HYSTERESIS, 0.8 * limit)
            return percent is not None and percent > (release if already else limit)

        work, boots = trend.cpu_percent(MOMENT) or 0.0, trend.boot_percent(MOMENT)
        full = over(min(100.0, work + boots), self.crowded) and work >= WORK_TO_BOOT * boots
        lasting = self.crowded or boots > 0 or trend.turns_over(SHORT_JOB, 1.0)
        return HostCpu(over(trend.cpu_percent(), self.pegged), full and lasting)
