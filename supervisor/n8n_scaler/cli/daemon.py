"""`run`. The daemon would keep the parsers of the command line and the config for good: 13 MiB.

So the command starts again in the same process, with its options already parsed, and has each
config read by a child.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

from n8n_scaler.cli.options import Options
lazy from n8n_scaler.controller import child_process
lazy from n8n_scaler.controller.service import Service

PARSED = "N8N_SCALER_PARSED_RUN"
CONFIG_TIMEOUT = 60


def start_again(options: Options, dry_run: bool, wait: bool) -> None:
    parsed = json.dumps([options.config and str(options.config), options.project, dry_run, wait])
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {PARSED: parsed})


def run() -> None:
    config, project, dry_run, wait = json.loads(os.environ.pop(PARSED))
    options = Options(config and Path(config), project)
    Service(partial(child_process.call, options.settings, CONFIG_TIMEOUT), dry_run, wait).run()
