"""`export helm`: prints the stack's scaling as values for n8n's Helm chart."""

from n8n_scaler.cli.options import Options
from n8n_scaler.doctor.facts import gather
from n8n_scaler.export.helm import render
from n8n_scaler.n8n.discovery import discover
from n8n_scaler.runtime.docker import engine


def helm(options: Options) -> int:
    settings = options.settings()
    docker = engine.connect()
    print(render(gather(docker, discover(docker, settings), settings)), end="")
    return 0
