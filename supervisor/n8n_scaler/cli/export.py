"""`export helm`: prints the stack's scaling as values for n8n's Helm chart."""

from contextlib import closing

from n8n_scaler.cli.options import Options
from n8n_scaler.export.helm import render
from n8n_scaler.n8n.database import Database
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.n8n.sizing import measure
from n8n_scaler.runtime.docker import connect


def helm(options: Options) -> int:
    settings, runtime = options.settings(), connect()
    stack = discover(runtime, settings)
    with closing(Database(stack.database)) as database:
        longest = database.longest_execution()
    print(render(stack, settings, measure(runtime, stack, settings), longest), end="")
    return 0
