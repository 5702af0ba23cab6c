"""`report`: a period's figures, and what they say to do."""

import json
import sys
import textwrap
import time
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from n8n_scaler.cli.options import Options
from n8n_scaler.domain.errors import ScalerError
from n8n_scaler.history import reader
from n8n_scaler.history.period import start_of
from n8n_scaler.report.report import Report, build

WIDTH = 80


def run(options: Options, as_json: bool, html: Path | None, since: str) -> int:
    now = time.time()
    start = start_of(since, now)
    settings = options.settings()
    history = reader.find(settings.project)
    samples = history.samples(start, now)
    report = build(history.project, samples, start, now, settings)
    if html:
        from n8n_scaler.report.page import render

        try:
            html.write_text(render(report, samples), encoding="utf-8")
        except OSError as error:
            raise ScalerError(
                f"Cannot write {html}: {error.strerror}. Name another file."
            ) from None
        print(f"Wrote {html}.", file=sys.stderr)
    if as_json:
        period = {"start": _iso(report.start), "end": _iso(report.end)}
        print(json.dumps(asdict(report) | period, indent=2))
    elif not html:
        _show(report)
    return 0


def _iso(at: float) -> str:
    return datetime.fromtimestamp(round(at)).astimezone().isoformat()


def _show(report: Report) -> None:
    if not report.observed_seconds and not report.hold_seconds:
        print(
            f"Too little data: nothing is recorded for {report.project} in that period.\n"
            "The daemon records once a minute. For earlier times, try a longer --since."
        )
        return
    print(f"{report.project}: {report.period}\n")
    _show_table(report.figures())
    print("\nTime in each hold")
    _show_table(report.holds())
    for question, verdict in report.answers().items():
        print(f"\n{question}")
        print(textwrap.fill(verdict.message, WIDTH, initial_indent="  ", subsequent_indent="  "))
        if verdict.snippet:
            print("\n" + textwrap.indent(verdict.snippet, "    "))


def _show_table(rows: dict[str, str]) -> None:
    for name, text in rows.items():
        print(f"  {name:18} {text}")
