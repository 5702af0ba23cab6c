"""The report as plain text."""

import textwrap
from collections.abc import Iterator, Sequence

from n8n_scaler.domain.formatting import printable
from n8n_scaler.domain.workflows import describe_executions
from n8n_scaler.history.entry import COST_UNKNOWN, Entry
from n8n_scaler.report import wording
from n8n_scaler.report.report import Report
from n8n_scaler.report.verdict import Verdict

WIDTH = 80
MOST_INCIDENTS = 10
MOST_EXECUTIONS = 50


def render(report: Report) -> str:
    return "\n".join(map(printable, _lines(report)))


def _lines(report: Report) -> Iterator[str]:
    if not report.observed_seconds and not report.hold_seconds:
        yield f"Too little data: no load is recorded for {report.project} in that period."
        yield "The daemon records once a minute. For earlier times, try a longer --since."
        yield from _wrapped(report.caveat or "", 0)
        if report.incidents:
            yield from _incidents(report)
        return
    yield f"{report.project}: {wording.period(report)}"
    yield from _wrapped(report.caveat or "", 0)
    yield from _incidents(report)
    yield from ("", "Workflows")
    if rows := wording.workflow_rows(report):
        yield from _table([wording.WORKFLOW_COLUMNS, *rows])
    for note in wording.workflow_notes(report):
        yield from _wrapped(note)
    if advice := wording.fair_order(report):
        yield from ("", wording.FAIR_ORDER_TITLE, *_wrapped(advice))
    if report.memory_peaks:
        yield from ("", wording.PEAKS_TITLE)
        yield from _table([wording.peak(peak) for peak in report.memory_peaks])
    yield from _answer(wording.SERVER_QUESTION, report.server)
    yield from ("", "Figures")
    yield from (f"  {name:15} {text}" for name, text in wording.figures(report).items())
    if holds := wording.holds(report):
        yield from ("", wording.HOLDS_TITLE, *_table(holds))
    for question, verdict in wording.further_answers(report).items():
        yield from _answer(question, verdict)


def _incidents(report: Report) -> Iterator[str]:
    yield from ("", "Incidents", *_wrapped(wording.incidents(report, MOST_INCIDENTS)))
    for entry in reversed((report.incidents or [])[-MOST_INCIDENTS:]):
        yield from ("", f"  {wording.moment(entry.at)}", *_incident(entry))


def _incident(entry: Entry) -> Iterator[str]:
    for line in [*entry.message.splitlines(), COST_UNKNOWN if entry.cost_unknown else ""]:
        yield from _wrapped(line, 4)
    executions = entry.executions or ()
    yield from (f"    {line}" for line in describe_executions(executions[:MOST_EXECUTIONS]))
    if more := executions[MOST_EXECUTIONS:]:
        yield f"    `n8n-scaler history --problems` has {len(more):,} more."


def _answer(question: str, verdict: Verdict) -> Iterator[str]:
    yield from ("", question, *_wrapped(verdict.message))
    if verdict.snippet:
        yield from ("", *textwrap.indent(verdict.snippet, "    ").splitlines())


def _wrapped(text: str, indent: int = 2) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=margin,
        subsequent_indent=margin,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The last column is free text, so that no name can push the others out of line."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, text in rows:
        yield "  ".join(["", *map(str.rjust, cells, widths, strict=False), text])
