"""The report as one HTML page that loads nothing and runs no script."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from html import escape

import pygal  # type: ignore[import-untyped]

from n8n_scaler.domain import formatting
from n8n_scaler.history import histogram
from n8n_scaler.history.sample import DAY, HOUR, MINUTE, Sample, coarsen
from n8n_scaler.report.report import Report

MOST_POINTS = 400
_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY)
_FONT = "system-ui, sans-serif"
_CSS = f"""
body {{ font: 16px/1.5 {_FONT}; color: #1f2937; background: #fff; max-width: 60rem;
       margin: 2rem auto; padding: 0 1rem }}
h1 {{ margin-bottom: 0; overflow-wrap: anywhere }}
h2 {{ font-size: 1.1rem; margin: 1.8rem 0 .4rem }}
p {{ margin: .4rem 0 }}
th {{ text-align: left; vertical-align: top; font-weight: normal; color: #596273;
     padding-right: 1.5rem }}
pre {{ background: #f3f4f6; padding: .7rem 1rem; border-radius: 6px; overflow-x: auto }}
svg {{ width: 100%; height: auto }}
"""
_STYLE = pygal.style.Style(
    background="transparent",
    plot_background="transparent",
    foreground="#596273",
    foreground_strong="#596273",
    guide_stroke_color="#e5e7eb",
    major_guide_stroke_color="#e5e7eb",
    colors=("#2563eb", "#ea580c"),
    font_family=_FONT,
    label_font_size=12,
    major_label_font_size=12,
    legend_font_size=13,
    stroke_width=1.5,
)


def render(report: Report, samples: Sequence[Sample]) -> str:
    title = escape(f"n8n-scaler report: {report.project}")
    parts = [f"<h1>{title}</h1><p>{escape(report.period)}</p>", _table(report.figures())]
    for question, verdict in report.answers().items():
        parts.append(f"<h2>{escape(question)}</h2><p>{_prose(verdict.message)}</p>")
        if verdict.snippet:
            parts.append(f"<pre>{escape(verdict.snippet)}</pre>")
    if samples:
        parts += _charts(samples)
    if report.hold_seconds:
        parts += ["<h2>Time in each hold</h2>", _table(report.holds())]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>{title}</title><style>{_CSS}</style>\n" + "\n".join(parts) + "</html>\n"
    )


def _prose(text: str) -> str:
    return re.sub("`(.+?)`", r"<code>\1</code>", escape(text))


def _table(rows: dict[str, str]) -> str:
    cells = (
        f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>" for name, text in rows.items()
    )
    return f"<table>{''.join(cells)}</table>"


def _charts(samples: Sequence[Sample]) -> Iterator[str]:
    length = samples[-1].start - samples[0].start
    finest = max(length / MOST_POINTS, *(sample.span for sample in samples))
    step = next((step for step in _STEPS if step >= finest), _STEPS[-1])
    seen = {sample.start: sample for sample in coarsen(samples, step)}
    starts = range(min(seen), max(seen) + 1, step)[-MOST_POINTS - 2 :]
    charts: dict[str, dict[str, Callable[[Sample], float]]] = {
        "Jobs a minute": {"mean": lambda s: s.arrivals * MINUTE / s.observed_seconds},
        "Workers": {
            "mean": lambda s: s.worker_seconds / s.observed_seconds,
            "peak": lambda s: s.peak_workers,
        },
        "Queue wait in seconds": {
            "p95": lambda s: min(s.worst_wait, histogram.quantile(s.waits, 0.95)),
            "worst": lambda s: s.worst_wait,
        },
    }
    points = [seen.get(start) for start in starts]
    for title, series in charts.items():
        lines = {
            name: [round(read(s), 2) if s and s.observed_seconds else None for s in points]
            for name, read in series.items()
        }
        yield f"<h2>{title}, in steps of {formatting.span(step)}</h2>{_chart(starts, lines)}"


def _chart(starts: range, lines: dict[str, list[float | None]]) -> str:
    highest = max((value or 0 for line in lines.values() for value in line), default=0)
    chart = pygal.Line(
        style=_STYLE,
        js=[],
        width=960,
        height=240,
        margin_right=45,
        range=(0, max(1, highest)),
        max_scale=5,
        show_dots=len(starts) < 30,
        allow_interruptions=True,
        show_legend=len(lines) > 1,
        legend_at_bottom=True,
        legend_at_bottom_columns=6,
        show_minor_x_labels=False,
        truncate_label=-1,
        disable_xml_declaration=True,
    )
    pattern = "%Y-%m-%d" if starts.step >= 6 * HOUR else "%a %d %H:%M"
    chart.x_labels = [time.strftime(pattern, time.localtime(start)) for start in starts]
    chart.x_labels_major_every = math.ceil(len(starts) / 7.1)
    for name, line in lines.items():
        chart.add(name, line)
    svg = chart.render_tree()
    # pygal adds its settings as a script, for tooltips that would need another from the web.
    for definitions in svg.findall("defs"):
        for script in definitions.findall("script"):
            definitions.remove(script)
    return str(pygal.etree.etree.tostring(svg, encoding="unicode"))
