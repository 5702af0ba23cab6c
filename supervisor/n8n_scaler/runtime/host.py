"""The host's CPU and memory."""

import time

import psutil

from n8n_scaler.domain.readings import HostReading

# The kernel counts CPU time in hundredths of a second, so shorter samples are noise.
SHORTEST_SAMPLE = 0.08


class HostProbe:
    def __init__(self, without_own_use: bool = False) -> None:
        self._cores = psutil.cpu_count() or 1
        self._without_own_use = without_own_use
        self._busy, self._total = self._cpu_seconds()
        self._percent: float | None = None

    def read(self, boot_cores: float = 0.0) -> HostReading:
        """CPU is measured since the previous reading. Our booting workers used `boot_cores`."""
        busy, total = self._cpu_seconds()
        if total - self._total >= SHORTEST_SAMPLE * self._cores:
            self._percent = min(100.0, max(0.0, 100 * (busy - self._busy) / (total - self._total)))
            self._busy, self._total = busy, total
        memory = psutil.virtual_memory()
        boot_percent = min(self._percent or 0.0, 100 * boot_cores / self._cores)
        return HostReading(self._cores, memory.total, memory.available, self._percent, boot_percent)

    def _cpu_seconds(self) -> tuple[float, float]:
        """Busy and total. Steal is busy: it is time that we wanted and could not have."""
        times = psutil.cpu_times()
        total = sum(times) - times.guest - times.guest_nice
        own = time.process_time() if self._without_own_use else 0.0
        return total - times.idle - times.iowait - own, total
