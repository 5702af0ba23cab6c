"""`report`: a period's incidents and figures, and what they say to do."""

import json
import sys
from pathlib import Path

from n8n_scaler.cli.options import Options
from n8n_scaler.cli.past import Past
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.report import terminal
from n8n_scaler.report.report import build
lazy from n8n_scaler.report.page import render


def run(options: Options, as_json: bool, html: Path | None, since: str) -> int:
    settings = options.settings()
    past = Past(settings, since)
    recording = past.read()
    report = build(recording, settings, past.workers())
    if html:
        try:
            html.write_text(render(report, recording.samples), encoding="utf-8")
        except OSError as error:
            raise ScalerError(
                f"Cannot write {html}: {error.strerror}. Name another file."
            ) from None
        print(f"Wrote {html}.", file=sys.stderr)
    if as_json:
        print(json.dumps(report.as_json(), indent=2))
    elif not html:
        print(terminal.render(report))
    return 0
