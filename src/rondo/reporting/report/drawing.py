"""A chart as a PNG, drawn without pyplot and whatever the user's matplotlibrc says."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import (
    EngFormatter,
    FuncFormatter,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from rondo.reporting.report.charts import Chart, Mark
from rondo.reporting.report.fonts import Fonts
from rondo.reporting.report.groups import shortened

_COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #6f4c9b #7f7f7f #8c510a #999933".split()  # noqa: SIM905
_DASHES = "-", "--", ":", "-."
_INK, _FAINT = "#1f2933", "#616e7c"
_WIDTH, _HEIGHT, _LEGEND_ROW, _DPI = 6.4, 3.7, 0.19, 150  # In inches.
_LEGEND_LETTERS = 88  # That fit across a figure.
_WIDE = 100  # Values that span this factor get a log axis.
_MOST_RULES = 12  # More changes than this become ticks, which do not hide the curves.
_MOST_LABELLED = 12  # The rows of a matrix whose cells have room for their figures.
_STYLE = {
    "text.parse_math": False,
    "font.size": 10,
    "text.color": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa5b1",
    "axes.labelcolor": _FAINT,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.02,
    "grid.color": "#e9ecf0",
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


def colour_of(number: int) -> str:
    """The colour of the group or line with this number."""
    return _COLOURS[number % len(_COLOURS)]


def texts_of(chart: Chart) -> list[str]:
    """The texts in a chart that may hold a user's words."""
    parts = [chart.title, chart.x_label, chart.y_label, *(chart.ticks or ())]
    return parts + [line.label for line in chart.lines] + [mark.text for mark in chart.marks]


def draw(chart: Chart, fonts: Fonts) -> bytes:
    """The chart as a PNG."""
    style: Any = ["default", _STYLE, {"font.family": fonts.families}]
    with matplotlib.style.context(style):
        figure = Figure((_WIDTH, _HEIGHT), _DPI, layout="constrained")
        axes, spell = figure.add_subplot(), fonts.spell
        axes.set_title(textwrap.fill(shortened(spell(chart.title), 110), 56), loc="left", size=12)
        axes.set(xlabel=shortened(spell(chart.x_label), 70), ylabel=spell(chart.y_label))
        if chart.cells is None:
            _draw_lines(figure, axes, chart, fonts)
        else:
            _draw_cells(figure, axes, chart, fonts)
        png = io.BytesIO()
        figure.savefig(png, format="png", metadata={"Software": None})
    return png.getvalue()


def _draw_cells(figure: Figure, axes: Axes, chart: Chart, fonts: Fonts) -> None:
    assert chart.cells is not None and chart.ticks is not None
    count = len(chart.ticks)
    figure.set_figheight(min(_WIDTH, 2.4 + 0.35 * count))
    image = axes.imshow(chart.cells, "RdBu", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, format=PercentFormatter(1), label="games won by the row's player")
    _scale_x(axes, chart, fonts)
    axes.set_yticks(range(count), [shortened(fonts.spell(name), 28) for name in chart.ticks])
    axes.grid(False)
    if count <= _MOST_LABELLED:
        for row, column in np.argwhere(~np.isnan(chart.cells)):
            share = chart.cells[row, column]
            colour = "white" if abs(share - 0.5) > 0.3 else _INK
            axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour, size=8)


def _draw_lines(figure: Figure, axes: Axes, chart: Chart, fonts: Fonts) -> None:
    labels = [textwrap.fill(fonts.spell(one.label), _LEGEND_LETTERS - 8) for one in chart.lines]
    columns = min(len(labels), 4, max(1, _LEGEND_LETTERS // (max(map(len, labels)) + 8)))
    rows = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure.set_figheight(_HEIGHT + rows * _LEGEND_ROW)
    handles = [_draw_line(axes, chart, place) for place in range(len(chart.lines))]
    _scale_x(axes, chart, fonts)
    _scale_y(axes, chart)
    _draw_marks(axes, chart.marks, fonts)
    # Labels are set afterwards, since a legend may drop one that starts with an underscore.
    legend = figure.legend(handles, ["-"] * len(handles), loc="outside lower center", ncols=columns)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def _draw_line(axes: Axes, chart: Chart, place: int) -> Line2D:
    line = chart.lines[place]
    x, mean, low, high, complete = line.band
    colour, sparse = colour_of(line.colour), all(len(each.band.x) <= 12 for each in chart.lines)
    style: dict[str, Any] = {
        "color": colour,
        "linestyle": _DASHES[(line.dash + line.colour // len(_COLOURS)) % len(_DASHES)],
        "linewidth": 1.6 if len(x) < 200 else 1.1,
        "marker": "o" if chart.swept or sparse or complete.sum() == 1 else "",
        "markersize": 4,
    }
    if chart.ticks is not None:  # Nothing lies between two names, so no line joins them.
        x = x + (place - (len(chart.lines) - 1) / 2) * min(0.1, 0.6 / len(chart.lines))
    points_only = chart.ticks is not None or not chart.joined
    if points_only:
        style |= {"linestyle": "", "markersize": 6}
    if points_only or len(x) == 1:
        axes.vlines(x, low, high, colour, alpha=0.5, linewidth=2)
    elif (high > low).any():
        axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
    if not complete.all():
        axes.plot(x, mean, alpha=0.4, **style)
    return axes.plot(x, np.where(complete, mean, np.nan), **style)[0]


def _scale_x(axes: Axes, chart: Chart, fonts: Fonts) -> None:
    if chart.ticks is not None:
        names = [shortened(fonts.spell(name), 28) for name in chart.ticks]
        crowded = max(map(len, names)) * len(names) > 60
        tilt: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
        axes.set_xticks(range(len(names)), names, **tilt)
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif chart.swept:
        x = np.unique(np.concatenate([line.band.x for line in chart.lines]))
        positive = x[x > 0]
        is_wide = len(positive) > 1 and x[0] >= 0 and round(x[-1] / positive[0]) >= _WIDE
        if is_wide and np.median(positive[:-1]) < x[-1] / 5:  # Not evenly spaced.
            if x[0] > 0:
                axes.set_xscale("log")
            else:
                axes.set_xscale("symlog", linthresh=positive[0])
            axes.xaxis.set_minor_formatter(NullFormatter())
        elif (x == x.round()).all():
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(FuncFormatter(_number))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _scale_y(axes: Axes, chart: Chart) -> None:
    """Format the y axis, and make it logarithmic where large values would flatten the rest."""
    means = np.concatenate([line.band.mean for line in chart.lines])
    sizes = [np.abs(line.band.mean[line.band.mean != 0]) for line in chart.lines]
    typical = [np.median(size) for size in sizes if len(size)]  # Zeros show on any axis.
    is_one_sided = means.min() > 0 or means.max() < 0
    if "return" in chart.y_label and means.max() > -means.min():
        # The high returns are the ones to tell apart, however near zero the others stay.
        is_wide = means.max() > _WIDE / 2 * max(typical)
    else:
        small, large = np.percentile(abs(means), [20, 80])
        is_wide = abs(means).max() > _WIDE / 2 * min(typical, default=0)
        is_wide |= is_one_sided and large >= _WIDE * small
    if is_wide:
        if min(line.band.low.min() for line in chart.lines) > 0:
            axes.set_yscale("log")
        else:  # Logarithmic on both sides of a linear stretch around zero.
            least = abs(means).min() if is_one_sided else min(typical)
            axes.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(least)))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set_ylabel(f"{axes.get_ylabel()} (log scale)" if chart.y_label else "log scale")
    axes.yaxis.set_major_formatter(FuncFormatter(_number))


def _number(value: float, position: object) -> str:
    return f"{value:,.7g}".replace("-", "\N{MINUS SIGN}")


def _draw_marks(axes: Axes, marks: Sequence[Mark], fonts: Fonts) -> None:
    colours = [_FAINT if mark.colour is None else colour_of(mark.colour) for mark in marks]
    across = axes.get_xaxis_transform()
    if len(marks) > _MOST_RULES:
        axes.vlines([mark.x for mark in marks], 0, 0.03, colours, lw=0.8, transform=across)
        return
    for mark, colour in zip(marks, colours, strict=True):
        axes.axvline(mark.x, color=colour, linestyle=(0, (4, 3)), linewidth=0.9, zorder=1)
    left, right = axes.get_xlim()
    free_from = -math.inf
    for mark, colour in sorted(zip(marks, colours, strict=True), key=lambda pair: pair[0].x):
        if mark.x >= free_from:  # The page's table has those whose texts would overlap.
            free_from = mark.x + (right - left) * 0.035
            axes.annotate(
                shortened(fonts.spell(mark.text), 40),
                (mark.x, 0.99),
                (3, 0),
                across,
                "offset points",
                rotation=90,
                va="top",
                size=8,
                color=colour,
                bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1},
            )
