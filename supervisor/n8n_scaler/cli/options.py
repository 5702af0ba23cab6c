"""The options that come before any command."""

from dataclasses import dataclass
from pathlib import Path

from n8n_scaler.config.load import load
from n8n_scaler.config.schema import Settings


@dataclass(frozen=True)
class Options:
    config: Path | None
    project: str | None

    def settings(self) -> Settings:
        return load(self.config, self.project)
