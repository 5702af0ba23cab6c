"""The scaler in a container of its own: how it is recognised, and what it can do there."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

lazy from n8n_scaler.runtime.container import Container
lazy from n8n_scaler.runtime.interface import Runtime

# The Dockerfile sets both.
TITLE_LABEL, TITLE = "org.opencontainers.image.title", "n8n-scaler"
INSIDE = "N8N_SCALER_IN_CONTAINER"
# Longer than a tick in which Docker and Redis both time out.
LONGEST_TICK = 60


class Channel(Protocol):
    """A helper's standard input and output."""

    def send(self, data: bytes) -> None:
        """Lost without an error if the helper has gone."""

    def answers(self) -> bool:
        """Waits for it to print something."""


class Contained(ABC):
    """A runtime used from inside the scaler's own container."""

    @property
    @abstractmethod
    def own(self) -> Container: ...

    @abstractmethod
    def join(self, networks: Iterable[str]) -> None:
        """Connects the own container to those that it is not on."""

    @abstractmethod
    def helper(self, command: Sequence[str]) -> AbstractContextManager[Channel]:
        """Runs a command in a new container, with our image and networks, which outlives ours.

        Its input ends with the block, or when this process dies. It is removed when it exits.
        """


def is_inside() -> bool:
    return bool(os.environ.get(INSIDE))


def is_scaler(container: Container) -> bool:
    return container.labels.get(TITLE_LABEL) == TITLE


def may_act(container: Container) -> bool:
    """Whether it is a scaler that may be changing its project."""
    return is_scaler(container) and container.running and "--dry-run" not in container.command


def find_scalers(runtime: Runtime, project: str) -> list[Container]:
    """Those that may act, oldest first. One that `docker compose run` made counts too."""
    hinted = (
        runtime.inspect(listing.id)
        for listing in runtime.listings()
        if listing.project == project and TITLE in listing.description.split()
    )
    return sorted((c for c in hinted if c and may_act(c)), key=lambda c: c.started_at)
