"""The report as one HTML page that loads nothing and runs no script."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from n8n_scaler.domain import formatting
from n8n_scaler.domain.workflows import Execution, by_workflow
from n8n_scaler.history.entry import COST_UNKNOWN, Entry
from n8n_scaler.history.sample import Sample
from n8n_scaler.report import charts, wording
from n8n_scaler.report.report import Report
from n8n_scaler.report.verdict import Verdict

MOST_INCIDENTS, UNFOLDED_INCIDENTS = 200, 5
# Each chart is drawn twice, since a wide one's text is too small to read on a phone.
_WIDTHS = {"wide": 880, "narrow": 360}
_CSS = f"""
body {{ font: 16px/1.5 {charts.FONT}; color: #1f2937; background: #fff; max-width: 55rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h1 {{ font-size: 1.6rem; line-height: 1.2; margin-bottom: 0 }}
h2 {{ font-size: 1.2rem; margin: 2.2rem 0 .4rem }}
h3 {{ font-size: 1rem; margin: 1.2rem 0 0 }}
p {{ margin: .4rem 0 }}
a {{ color: #1d4ed8 }}
summary {{ cursor: pointer }}
.quiet, th {{ color: #596273 }}
.incident {{ border-left: 3px solid {charts.INCIDENT_COLOUR}; padding-left: .8rem; margin: 1rem 0 }}
.incident p {{ margin: .1rem 0; white-space: pre-line }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100% }}
th, td {{ text-align: left; vertical-align: top; font-weight: normal; padding: .25rem 0 }}
tr {{ border-bottom: 1px solid #e5e7eb }}
tr > :not(:last-child) {{ white-space: nowrap; padding-right: 1.2rem; width: 1% }}
.numbers tr > :not(:last-child) {{ text-align: right }}
pre {{ background: #f3f4f6; padding: .7rem 1rem; border-radius: 6px; overflow-x: auto }}
svg {{ width: 100%; height: auto; display: block; pointer-events: none }}
.legend {{ font-size: .85rem; margin: 0 }}
.legend span {{ white-space: nowrap; margin-right: 1rem }}
.legend i {{ display: inline-block; width: .9rem; height: 3px; margin: 0 .3rem .2rem 0 }}
.narrow {{ display: none }}
@media (max-width: 40rem) {{
  .wide {{ display: none }}
  .narrow {{ display: block }}
  .stacked tr {{ display: flex; flex-wrap: wrap; column-gap: .6rem; padding: .3rem 0 }}
  .stacked tr > :nth-child(n) {{ width: auto; padding: 0 }}
  .stacked tr > :last-child {{ flex-basis: 100% }}
  .stacked.numbers tr > :last-child {{ order: -1 }}
  .stacked.numbers tr > :not(:last-child) {{ flex: 1 1 0; min-width: 0; font-size: .8rem;
                                            white-space: normal }}
}}
"""


def render(report: Report, samples: Sequence[Sample]) -> str:
    title = _text(f"n8n-scaler report: {report.project}")
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>{title}</title><style>{_CSS}</style>\n<h1>{title}</h1>\n"
        + "\n".join(_sections(report, samples))
        + "</html>\n"
    )


def _sections(report: Report, samples: Sequence[Sample]) -> Iterator[str]:
    timeline = charts.Timeline(samples) if samples else None
    yield f'<p class="quiet">{wording.period(report)}</p>'
    if report.caveat:
        yield f"<p>{_prose(report.caveat)}</p>"
    yield f"<h2>Incidents</h2><p>{_prose(wording.incidents(report, MOST_INCIDENTS))}</p>"
    incidents = list(map(_incident, reversed((report.incidents or [])[-MOST_INCIDENTS:])))
    yield from incidents[:UNFOLDED_INCIDENTS]
    if earlier := incidents[UNFOLDED_INCIDENTS:]:
        yield f"<details><summary>{len(earlier)} earlier</summary>{''.join(earlier)}</details>"
    yield "<h2>Workflows</h2>"
    if rows := wording.workflow_rows(report):
        yield _table(rows, "stacked numbers", wording.WORKFLOW_COLUMNS)
    yield from (f'<p class="quiet">{_text(note)}</p>' for note in wording.workflow_notes(report))
    if advice := wording.fair_order(report):
        yield f"<h2>{wording.FAIR_ORDER_TITLE}</h2><p>{_text(advice)}</p>"
    if report.memory_peaks:
        yield f"<h2>{_text(wording.PEAKS_TITLE)}</h2>"
        yield _table(map(wording.peak, report.memory_peaks), "stacked")
    yield _answer(wording.SERVER_QUESTION, report.server)
    if timeline:
        yield from (_chart(chart, timeline, report) for chart in timeline.host_charts())
    yield "<h2>Figures</h2>" + _table(wording.figures(report).items(), "stacked")
    if timeline:
        yield from (_chart(chart, timeline, report) for chart in timeline.load_charts())
    if holds := wording.holds(report):
        yield f"<h2>{wording.HOLDS_TITLE}</h2>{_table(holds, 'numbers')}"
    yield from (_answer(*answer) for answer in wording.further_answers(report).items())


def _text(text: str) -> str:
    return escape(formatting.printable(text))


def _prose(text: str) -> str:
    """Only for our own sentences: a backtick in a workflow's name is no markup."""
    return re.sub("`(.+?)`", r"<code>\1</code>", _text(text))


def _incident(entry: Entry) -> str:
    lines = ["\n".join(map(_text, entry.message.splitlines()))]
    lines += [COST_UNKNOWN] if entry.cost_unknown else []
    lines += [
        f"<bdi>{_text(name)}</bdi>: {', '.join(map(_link, executions))}"
        for name, executions in by_workflow(entry.executions or ())
    ]
    body = "".join(f"<p>{line}</p>" for line in lines)
    return f'<div class="incident"><p class="quiet">{wording.moment(entry.at)}</p>{body}</div>'


def _link(execution: Execution) -> str:
    if execution.url and execution.url.lower().startswith(("http://", "https://")):
        return f'<a href="{_text(execution.url)}" rel="noreferrer">#{execution.id}</a>'
    return f"#{execution.id}"


def _answer(question: str, verdict: Verdict) -> str:
    snippet = f"<pre>{escape(verdict.snippet)}</pre>" if verdict.snippet else ""
    return f"<h2>{question}</h2><p>{_prose(verdict.message)}</p>{snippet}"


def _table(rows: Iterable[Sequence[str]], style: str, columns: Sequence[str] = ()) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    head = row(columns, "th") if columns else ""
    return f'<table class="{style}">{head}{"".join(row(cells, "td") for cells in rows)}</table>'


def _chart(chart: charts.Chart, timeline: charts.Timeline, report: Report) -> str:
    incidents = [entry.at for entry in report.incidents or ()]
    keys = list(zip(chart.lines, charts.COLOURS, strict=False))
    keys += [("Incident", charts.INCIDENT_COLOUR)] if incidents else []
    legend = "".join(f'<span><i style="background:{c}"></i>{name}</span> ' for name, c in keys)
    drawings = "".join(
        f'<div class="{name}">{charts.svg(chart, report.start, report.end, incidents, width)}</div>'
        for name, width in _WIDTHS.items()
    )
    steps = f"<span>In steps of {formatting.span(timeline.step)}</span>"
    return f'<h3>{chart.title}</h3><p class="legend quiet">{legend}{steps}</p>{drawings}'
