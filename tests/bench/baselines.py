"""The scalers that n8n-scaler is measured against, as rules with no clock or Docker of their own.

Call `step` every `period` seconds and scale to what it returns. Each object is good for one run.
"""

import math
from dataclasses import dataclass, field


@dataclass
class Threshold:
    """One more if over 5 jobs wait, one fewer if none do."""

    lowest: int = 1
    highest: int = 5
    period: float = 10.0
    cooldown: float = 10.0
    changed_at: float = -math.inf

    def step(self, now, waiting, current):
        change = 1 if waiting > 5 else -1 if waiting == 0 else 0
        replicas = min(self.highest, max(self.lowest, current + change))
        # Rounded, or a step that a real clock delivers a millisecond early would be lost.
        if replicas == current or round(now - self.changed_at, 0) < self.cooldown:
            return current
        self.changed_at = now
        return replicas


@dataclass
class Keda:
    """One worker for each 5 waiting; down only to the most that the last 300 s asked for."""

    lowest: int = 1
    highest: int = 5
    period: float = 15.0
    stabilization: float = 300.0
    asked: list[tuple[float, int]] = field(default_factory=list)

    def step(self, now, waiting, current):
        # The HPA ignores a metric that is within a tenth of its target.
        on_target = 4.5 * current <= waiting <= 5.5 * current
        aim = current if on_target else math.ceil(waiting / 5)
        self.asked = [(at, n) for at, n in self.asked if now - at < self.stabilization]
        self.asked.append((now, aim))
        replicas = max(aim, min(current, max(n for _, n in self.asked)))
        return min(self.highest, max(self.lowest, replicas))
