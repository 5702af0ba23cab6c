"""`reload`: have the daemon read its config again, and say whether it was accepted."""

import os
import signal
import sys

from n8n_scaler.cli.options import Options
from n8n_scaler.control.client import Client, NotRunning
from n8n_scaler.control.messages import Done, Reload
from n8n_scaler.domain.errors import UsageError


def run(options: Options) -> None:
    try:
        project, broken = options.settings().project, None
    except UsageError as error:
        # The daemon may read another file, and says for itself what is wrong with it.
        project, broken = options.project, error
    try:
        print(Client(project).ask(Reload(), Done).message, file=sys.stderr)
    except NotRunning as absent:
        # Set by `systemctl reload`. A daemon that still waits for its stack has no socket.
        pid = os.environ.get("MAINPID", "")
        if broken or not pid.isdecimal():
            raise (broken or absent) from None
        os.kill(int(pid), signal.SIGHUP)
