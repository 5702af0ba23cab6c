"""The rollout that an operator has asked for, as the commands that follow it see it."""

import threading
import uuid
from collections.abc import Mapping
from typing import Any

from n8n_scaler.control.client import Message
from n8n_scaler.domain import formatting
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.domain.events import Event, EventKind, Level
from n8n_scaler.fleet.drain import Terms
from n8n_scaler.fleet.manager import Fleet
from n8n_scaler.fleet.rollout import Rollout, in_order
from n8n_scaler.fleet.site import Cancelled, Claim
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Process
from n8n_scaler.runtime.container import Container
from n8n_scaler.runtime.docker.copies import Design
from n8n_scaler.runtime.docker.engine import ENGINE_ERRORS, explain

MOST_LINES = 10_000


class Rollouts:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._lock = threading.Lock()
        self._id = ""
        self._lines: list[str] = []
        self._outcome: Message | None = {}

    def start(self, request: Message) -> Message:
        """Replaces the `targets`, or else all running workers and the processors that we scale."""
        site = self._fleet.site
        with self._lock:
            if self._outcome is None:
                raise ScalerError(
                    "A restart or deploy is already under way; see `n8n-scaler status`."
                )
            if blind := site.snapshot and site.snapshot.blind:
                raise ScalerError(blind.message)
            wish, stack = site.settings.webhooks, site.stack
            processors = stack.webhooks if wish.min or wish.max else ()
            ordered = in_order(processors, stack.workers)
            everyone = [i.container.id for i in ordered if i.container.running]
            targets = request.get("targets", everyone)
            if not targets:
                raise ScalerError("No worker is running, so there is none to restart.")
            designs = {
                name: self._design(sent) for name, sent in request.get("designs", {}).items()
            }
            terms = Terms(site.settings.drain.patience, bool(request["force"]))
            self._fleet.rollout = rollout = Rollout(site, targets, terms, designs)
            self._id, self._lines, self._outcome = uuid.uuid4().hex, [], None
            self._fleet.tasks.spawn(Claim(""), lambda _: self._run(rollout))
            return {"id": self._id}

    def follow(self, request: Message) -> Message:
        if request["id"] != self._id:
            raise ScalerError(
                "The daemon was restarted, which ends a rollout. It finishes the worker in hand; "
                "run this command again for the rest."
            )
        rollout, outcome = self._fleet.rollout, self._outcome
        if rollout and request["cancel"]:
            rollout.terms.cancel.set()
        progress = rollout.progress if rollout else ""
        return {"lines": self._lines[request["seen"] :], "progress": progress, "outcome": outcome}

    def hear(self, event: Event) -> None:
        ending = event.kind in (EventKind.ROLLOUT_FINISHED, EventKind.ROLLOUT_FAILED)
        if self._outcome is None and not ending and len(self._lines) < MOST_LINES:
            self._lines.append(event.message)

    def _design(self, sent: Mapping[str, Any]) -> Design:
        current = self._fleet.site.stack.instance(sent["like"])
        if current is None:
            raise ScalerError("The stack changed while the deploy was planned. Run it again.")
        container = Container(sent["container"])
        # A wrapper hides the new arguments until it runs. Of two flags, the later counts.
        process = Process(
            current.role, [*current.process.arguments, *container.command], container.env
        )
        instance = Instance(container, process, current.read_file)
        return Design(instance, tuple(map(Container, sent["sidecars"])), current.container)

    def _run(self, rollout: Rollout) -> None:
        site = self._fleet.site
        kind, level, message = EventKind.ROLLOUT_FAILED, Level.ERROR, "The rollout was interrupted."
        try:
            rollout.run()
            kind, level = EventKind.ROLLOUT_FINISHED, Level.INFO
            message = f"Replaced {formatting.count(rollout.replaced, 'container')}."
        except Cancelled as error:
            kind, level, message = EventKind.NOTICE, Level.INFO, str(error)
        except (ScalerError, *ENGINE_ERRORS) as error:
            done = f"{rollout.replaced} of {len(rollout.targets)} replaced"
            why = site.stack.template.redact(explain(error))
            message = f"{why}\nThe rollout has stopped with {done}."
        finally:
            self._fleet.rollout = None
            self._outcome = {"ok": kind is EventKind.ROLLOUT_FINISHED, "message": message}
            site.emit(Event(kind, message, level))
