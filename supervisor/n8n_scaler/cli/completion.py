"""`--install-completion`: has the user's shell complete commands and options."""

import os
import shlex
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from n8n_scaler.domain.errors import UsageError

START_FILES = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}


def install(command: click.Command) -> None:
    shell = Path(os.environ.get("SHELL", "")).name
    if shell not in START_FILES or not (completion := get_completion_class(shell)):
        raise UsageError("Completion works in bash, zsh and fish. Set SHELL to one of those.")
    script = Path.home() / f".local/share/n8n-scaler/completion.{shell}"
    start_file = Path.home() / START_FILES[shell]
    for path in (script, start_file):
        path.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(completion(command, {}, "n8n-scaler", "_N8N_SCALER_COMPLETE").source())
    line = os.fsencode(f"source {shlex.quote(str(script))}")
    with start_file.open("a+b") as file:
        file.seek(0)
        if line not in file.read().splitlines():
            file.write(b"\n%s\n" % line)
    print(f"{start_file} now loads the completion. It works in each new terminal.")
