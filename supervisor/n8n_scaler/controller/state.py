"""What the daemon keeps across restarts: the operator's orders, and a worker's peak memory."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from n8n_scaler.config.schema import MOST_WORKERS
from n8n_scaler.controller.rollout import RolloutGoal
from n8n_scaler.controller.workload import Peak, Workload
from n8n_scaler.domain import formatting
from n8n_scaler.domain.snapshot import Overrides

# Format 1 has no rollout, and a peak of job times that nothing uses.
VERSION = 2


class State:
    def __init__(self, folder: Path, workload: Workload, warn: Callable[[str], None]) -> None:
        self.paused = False
        # A count of workers, and the Unix time at which it lapses, if it does.
        self.pin: tuple[int, float | None] | None = None
        self.rollout: RolloutGoal | None = None
        self._file, self._workload, self._warn = folder / "state.json", workload, warn
        self._saved = self._text()
        self._failing = self._from_later_release = False
        self._load()

    def overrides(self, calendar: Overrides, now: float) -> Overrides:
        pin = self.pin
        if pin and (pin[1] is None or now < pin[1]):
            more = "" if pin[1] is None else f" (for {formatting.span(round(pin[1] - now))} more)"
            calendar = replace(calendar, min=pin[0], max=pin[0], source=f"`scale {pin[0]}`{more}")
        return replace(calendar, paused=True) if self.paused else calendar

    def save(self) -> bool:
        """False if it could not be written. Scaling goes on regardless."""
        text = self._text()
        if text == self._saved or self._from_later_release:
            return not self._from_later_release
        draft = self._file.with_suffix(".new")
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(text)
            draft.replace(self._file)
        except OSError as error:
            if not self._failing:
                self._warn(f"Cannot write {self._file}: {error.strerror}. Scaling goes on.")
            self._failing = True
            return False
        self._saved, self._failing = text, False
        return True

    def _text(self) -> str:
        orders = {"paused": self.paused, "pin": self.pin}
        rollout, memory = self.rollout and asdict(self.rollout), asdict(self._workload.memory)
        return json.dumps({"version": VERSION, **orders, "rollout": rollout, "memory": memory})

    def _load(self) -> None:
        try:
            stored = json.loads(self._file.read_bytes())
            if stored["version"] > VERSION:
                self._from_later_release = True
                self._warn(f"{self._file} is from a later release, so it is left as it is.")
                return
            memory = Peak(*(_number(stored["memory"][key]) for key in ("value", "at")))
            rollout = pin = None
            if goal := stored.get("rollout"):
                targets = tuple(map(str, goal["targets"]))
                rollout = RolloutGoal(str(goal["id"]), goal["deploy"] is True, targets)
            count, until = stored["pin"] or (None, None)
            if count is not None:
                pin = (
                    min(int(_number(count)), MOST_WORKERS),
                    None if until is None else _number(until),
                )
        except FileNotFoundError, NotADirectoryError:
            return
        except OSError, ValueError, KeyError, TypeError, RecursionError:
            self._warn(f"{self._file} cannot be read, so any `pause` or `scale` is forgotten.")
            return
        self.paused, self.pin, self.rollout = stored.get("paused") is True, pin, rollout
        self._workload.memory = memory
        self._saved = self._text()


def _number(value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(value)
    return value
