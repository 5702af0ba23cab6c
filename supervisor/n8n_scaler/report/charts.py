"""Charts over time, as SVG with no script, with incidents marked."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import pygal  # type: ignore[import-untyped]

from n8n_scaler.domain import formatting
from n8n_scaler.history import histogram
from n8n_scaler.history.sample import DAY, HOUR, MINUTE, Sample, coarsen, grouped

MOST_POINTS = 240
MOST_Y_STEPS = 4
# The width that a date on the time axis needs.
LABEL_PIXELS = 72
FONT = "system-ui, sans-serif"
COLOURS, INCIDENT_COLOUR = ("#2563eb", "#93b4f5"), "#dc2626"
_TIME_STEPS = (
    *(n * MINUTE for n in (1, 2, 5, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 4, 7, 14, 28, 56, 112, 364)),
)
_WHOLE_STEPS = tuple(digit * 10**power for power in range(19) for digit in (1, 2, 5))
_WAIT_STEPS = (1, 2, 5, 10, 20, 30, *_TIME_STEPS)

Points = list[tuple[float, float | None]]


@dataclass(frozen=True)
class Chart:
    title: str
    # The main line first. A value is None where nothing was observed.
    lines: dict[str, Points]
    # The round values that its axis may step by, and how they are written.
    steps: Sequence[float] = _WHOLE_STEPS
    write: Callable[[float], str] = "{:,.0f}".format
    # What the axis reaches at least.
    top: float = 1


class Timeline:
    def __init__(self, samples: Sequence[Sample]) -> None:
        length = samples[-1].start - samples[0].start
        finest = max(length / MOST_POINTS, *(sample.span for sample in samples))
        self.step = next((step for step in _TIME_STEPS if step >= finest), _TIME_STEPS[-1])
        self._groups = grouped(samples, self.step)
        self._totals = {sample.start: sample for sample in coarsen(samples, self.step)}

    def host_charts(self) -> list[Chart]:
        def cpu(sample: Sample) -> float | None:
            return (
                100 * sample.host_cpu_seconds / cores
                if (cores := sample.host_core_seconds)
                else None
            )

        memory = max(sample.memory_total_bytes for sample in self._totals.values())
        cpu_lines = {"Mean": self._line(cpu), "Busiest minute": self._highest(cpu)}
        memory_lines = {
            "Whole server": self._line(lambda s: s.peak_host_memory_bytes or None),
            "Largest worker": self._line(lambda s: s.peak_worker_memory_bytes or None),
        }
        gibs = [formatting.GIB * 2**power for power in range(30)]
        charts = [
            Chart("CPU", cpu_lines, (25,), "{:.0f}%".format, 100),
            Chart(
                f"Memory in use, of {formatting.size(memory)}", memory_lines, gibs, _gibs, memory
            ),
        ]
        return _measured(charts)

    def load_charts(self) -> list[Chart]:
        def rate(sample: Sample) -> float:
            return sample.arrivals * MINUTE / max(MINUTE, sample.observed_seconds)

        waits = {
            "95% of jobs": self._line(
                lambda s: min(s.worst_wait, histogram.quantile(s.waits, 0.95))
            ),
            "Worst": self._line(lambda s: s.worst_wait),
        }
        charts = [
            Chart("Jobs a minute", {"Mean": self._line(rate)}),
            Chart("Workers", {"Most at once": self._line(lambda s: s.peak_workers)}),
            Chart("Queue wait", waits, _WAIT_STEPS, formatting.span),
        ]
        has_workers = any(sample.peak_workers for sample in self._totals.values())
        return charts if has_workers else [charts[0], charts[2]]

    def _line(self, read: Callable[[Sample], float | None]) -> Points:
        return self._points({at: read(s) for at, s in self._totals.items() if s.observed_seconds})

    def _highest(self, read: Callable[[Sample], float | None]) -> Points:
        return self._points(
            {
                at: max((value for value in map(read, group) if value is not None), default=None)
                for at, group in self._groups.items()
            }
        )

    def _points(self, values: dict[int, float | None]) -> Points:
        """Flat over each step, so that a lone one shows too."""
        points: Points = []
        for at, value in values.items():
            if points and points[-1][0] != at:
                points.append((at, None))
            points += [(at, value), (at + self.step, value)]
        return points


def _gibs(amount: float) -> str:
    return f"{amount / formatting.GIB:.0f} GiB"


def _measured(charts: list[Chart]) -> list[Chart]:
    return [c for c in charts if any(y is not None for line in c.lines.values() for _, y in line)]


def svg(chart: Chart, start: float, end: float, incidents: Sequence[float], width: int) -> str:
    end = max(end, start + MINUTE)
    highest = max([chart.top, *(y or 0 for line in chart.lines.values() for _, y in line)])
    step = next((s for s in chart.steps if s * MOST_Y_STEPS >= highest), highest / MOST_Y_STEPS)
    ticks = [step * n for n in range(math.ceil(highest / step - 1e-9) + 1)]
    # The main line is drawn last, on top.
    lines = list(zip(chart.lines.values(), COLOURS, strict=False))[::-1]
    drawing = pygal.XY(
        style=_style([INCIDENT_COLOUR, *(colour for _, colour in lines)]),
        js=[],
        width=width,
        height=170,
        margin=8,
        margin_right=24,
        range=(0, ticks[-1]),
        xrange=(start, end),
        x_labels=list(_time_labels(start, end, width // LABEL_PIXELS - 1)),
        # Padded alike, so that every chart's time axis begins at the same place.
        y_labels=[{"value": y, "label": chart.write(y).rjust(7, "\N{EN SPACE}")} for y in ticks],
        show_x_guides=True,
        show_dots=False,
        show_legend=False,
        allow_interruptions=True,
        truncate_label=-1,
        disable_xml_declaration=True,
    )
    # One mark for each pixel at most.
    marks = {round((at - start) / (end - start) * width): at for at in incidents}.values()
    drawing.add("", [(at, y) for at in marks for y in (0, ticks[-1], None)])
    for line, _ in lines:
        drawing.add("", [(min(end, max(start, x)), y) for x, y in line])
    tree = drawing.render_tree()
    # pygal adds its settings as a script, for tooltips that would need another from the web.
    for definitions in tree.findall("defs"):
        for script in definitions.findall("script"):
            definitions.remove(script)
    for title in tree.findall("title"):
        title.text = chart.title
    return str(pygal.etree.etree.tostring(tree, encoding="unicode"))


def _time_labels(start: float, end: float, most: int) -> Iterator[dict[str, object]]:
    """At round times on this host's clock."""
    step = next((s for s in _TIME_STEPS if s * most >= end - start), (end - start) / most)
    midnight = datetime.fromtimestamp(start).replace(hour=0, minute=0, second=0, microsecond=0)
    moments = ((midnight + timedelta(seconds=n * step)).timestamp() for n in itertools.count())
    for at in itertools.takewhile(lambda at: at <= end, moments):
        if at >= start:
            wall = time.localtime(at)
            clock = step < DAY and (wall.tm_hour or wall.tm_min)
            yield {"value": at, "label": time.strftime("%H:%M" if clock else "%d %b", wall)}


def _style(colours: list[str]) -> object:
    return pygal.style.Style(
        background="transparent",
        plot_background="transparent",
        foreground="#596273",
        foreground_strong="#596273",
        guide_stroke_color="#e5e7eb",
        major_guide_stroke_color="#e5e7eb",
        colors=colours,
        font_family=FONT,
        label_font_size=12,
        major_label_font_size=12,
        stroke_width=1.5,
        stroke_opacity=1,
    )
