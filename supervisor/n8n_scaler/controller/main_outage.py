"""How long a deploy leaves the stack with no main that answers."""

from collections.abc import Sequence

from n8n_scaler.controller.members import Member
from n8n_scaler.domain.formatting import span
from n8n_scaler.domain.lifecycle import State


class MainOutage:
    def __init__(self, targets: Sequence[str], resumed: bool) -> None:
        self._targets = targets
        # An earlier daemon saw the beginning.
        self._at_least = "at least " if resumed else ""
        self._since: float | None = None
        self._seconds = 0.0
        # So that the alert has it too, where nobody reads the command's output.
        self._old_image: str | None = None

    def follow(self, mains: Sequence[Member], now: float) -> str | None:
        """Returns a sentence when the main is back."""
        if any(main.state is State.READY for main in mains):
            if self._since is None:
                return None
            self._seconds, self._since = self._seconds + now - self._since, None
            return self.describe(now)
        for main in mains:
            container, old = main.container, main.container.id in self._targets
            if old:
                version = f" (n8n {main.instance.version})" if main.instance.version else ""
                self._old_image = container.image + version
            # A main that a new daemon has yet to ask counts as starting, and may well be up.
            down = main.state is not State.STARTING
            if down and self._since is None and (old or container.replaces in self._targets):
                self._since = now
        return None

    def describe(self, now: float) -> str | None:
        if self._since is None:
            took = self._at_least + span(self._seconds)
            return f"The main was down for {took}." if self._seconds else None
        took = self._at_least + span(self._seconds + now - self._since)
        before = f" Before the deploy it ran {self._old_image}." if self._old_image else ""
        return f"The main has been down for {took}, and still is.{before}"
