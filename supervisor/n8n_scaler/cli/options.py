"""The options that come before any command."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from n8n_scaler.config.load import load
from n8n_scaler.config.schema import Settings
from n8n_scaler.control.client import Client, NotRunning
from n8n_scaler.domain.errors import UsageError


@dataclass(frozen=True)
class Options:
    config: Path | None
    project: str | None

    def settings(self) -> Settings:
        return load(self.config, self.project, os.environ)

    def settings_beside_daemon(self) -> Settings:
        """A running daemon keeps its old settings, so a broken file need not hide it."""
        try:
            return self.settings()
        except UsageError as error:
            try:
                Client(self.project).find()
            except NotRunning:
                raise error from None
            print(error, file=sys.stderr)
            return Settings(project=self.project)
