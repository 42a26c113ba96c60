"""Curves over training steps, as Matplotlib figures that need no display."""

import io
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter
from matplotlib.transforms import Bbox

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#aa4499", "#595959", "#b07c00", "#3a9bd5", "#332288")
"""After Okabe and Ito's and Tol's palettes for colour blindness. The light ones are darkened for text."""
MARKERS = "os^DvPX*"
INK = "#16202e"
LABEL_POINTS = 9
LABEL_WIDTH = 17  # characters
_STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,  # labels hold users' names for things
    "svg.fonttype": "path",
    "svg.hashsalt": "zerorl",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "xtick.color": "#4b5563",
    "ytick.color": "#4b5563",
    "axes.labelcolor": "#4b5563",
    "lines.markersize": 4,
}


class NotebookFigure(Figure):
    """It shows itself in a notebook, without pyplot."""

    def _repr_png_(self) -> bytes:
        return png(self)


@contextmanager
def chart(
    xlabel: str, size: tuple[float, float] = (4.6, 2.8), name_one_line: bool = False
) -> Iterator[tuple[Figure, Axes]]:
    """Lines that are given a label get it where they end, in place of a legend."""
    with matplotlib.rc_context(_STYLE):
        figure = NotebookFigure(figsize=size)
        axes = figure.subplots()
        axes.set_xlabel(xlabel)
        # The number of ticks must not follow the axes' height, or the layout would leave room for other labels.
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        yield figure, axes
        named = [line for line in axes.lines if not re.fullmatch(r"(_child\d+)?", str(line.get_label()))]
        if len(named) > 1 or (named and name_one_line):
            _label_ends(figure, axes, [line for line in named if np.isfinite(line.get_xydata()).all(1).any()])
        # The layout is fixed now, since an automatic one would draw the figure twice each time that it is saved.
        figure.tight_layout(pad=0.4)
        figure.set_layout_engine(None)


def _label_ends(figure: Figure, axes: Axes, lines: Sequence[Line2D]) -> None:
    """Labels stand right of the axes, moved apart where they would overlap. A thin line leads to each."""
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    to_fractions, labels = axes.transData + axes.transAxes.inverted(), []
    for line in lines:
        points = np.asarray(line.get_xydata())
        points = points[np.isfinite(points).all(1)]
        x, y = to_fractions.transform(points[np.argmax(points[:, 0])]).clip(0, 1)
        labels.append((y, x, textwrap.fill(str(line.get_label()), LABEL_WIDTH), line.get_color()))
    labels.sort(key=lambda label: label[0])
    inches = np.array([1.25 * LABEL_POINTS * (text.count("\n") + 1.15) / 72 for _, _, text, _ in labels])
    figure.set_figheight(max(figure.get_figheight(), inches.sum() + 0.7))
    heights = inches / (figure.get_figheight() - 0.7)
    # Less the room of the labels below it, a label's place must not fall. Both ways of ensuring that are averaged.
    below = heights.cumsum() - heights / 2
    wanted = np.array([y for y, *_ in labels]) - below
    rising = (np.maximum.accumulate(wanted) + np.minimum.accumulate(wanted[::-1])[::-1]) / 2
    places = rising.clip(-0.04, 1.02 - heights.sum()) + below
    for (y, x, text, colour), place in zip(labels, places, strict=True):
        common: Any = {"color": colour, "transform": axes.transAxes, "clip_on": False}
        axes.add_line(Line2D([x, 1.04, 1.08], [y, y, place], linewidth=0.5, alpha=0.5, **common))
        axes.text(1.09, place, text, va="center", fontsize=LABEL_POINTS, **common)


def mark_gap(axes: Axes, levels: tuple[float, float], text: str) -> None:
    """A bracket at the right edge between two levels, with their difference beside it."""
    bottom, top = axes.get_ylim()
    low, high = sorted((level - bottom) / (top - bottom) for level in levels)
    common: Any = {"color": INK, "transform": axes.transAxes, "clip_on": False, "zorder": 6}
    height = _free_height(axes, low, high, width=0.04 * len(text))
    axes.add_line(Line2D([1.01, 1.035, 1.035, 1.01], [low, low, high, high], linewidth=1.2, **common))
    backdrop = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1.5}
    axes.text(1.01, height, text, ha="right", va="center", fontweight="bold", bbox=backdrop, **common)


def _free_height(axes: Axes, low: float, high: float, width: float) -> float:
    """Where a bracket's label hides the fewest lines, and is still next to it. All are fractions of the axes."""
    axes.autoscale_view()
    paths = [line.get_path().transformed(line.get_transform() + axes.transAxes.inverted()) for line in axes.lines]

    def hidden(height: float, width: float) -> int:
        label = Bbox.from_extents(1.01 - width, height - 0.06, 1.01, height + 0.06)
        return sum(path.intersects_bbox(label, filled=False) for path in paths)

    def cost(height: float) -> tuple[int, int, float]:
        """The lines' ends matter most."""
        return hidden(height, width / 2), hidden(height, width), abs(height - (low + high) / 2)

    return min(np.linspace(max(0.06, low - 0.2), min(1.06, high + 0.2), 41), key=cost)


def mark_point(axes: Axes, x: float, y: float, text: str) -> None:
    across, up = (axes.transData + axes.transAxes.inverted()).transform((x, y))
    axes.plot(x, y, "o", color=INK, mfc="none", markersize=9, clip_on=False)
    offset = (-6 if across > 0.6 else 6, -16 if up > 0.85 else 8)
    side = "right" if across > 0.6 else "left"
    axes.annotate(text, (x, y), offset, textcoords="offset points", ha=side, color=INK, fontweight="bold")


def style(place: int, points: int = 1) -> dict[str, Any]:
    """An arm looks the same in every figure. Its marker tells it from the others without colour."""
    colour, lap = place % len(COLOURS), place // len(COLOURS)
    marked = list(range(points - 1, -1, -(1 + points // 8)))
    look = {"color": COLOURS[colour], "marker": MARKERS[colour], "linestyle": ("-", "--", ":", "-.")[lap % 4]}
    return look | ({"markevery": marked} if points > 8 else {})


def curves(
    rows: Sequence[Mapping[str, Any]],
    keys: Mapping[str, str],
    fraction: bool = False,
    gap: tuple[tuple[float, float], str] | None = None,
) -> Figure:
    """One line for each metric in `keys`, which maps it to its label. `gap` is for `mark_gap`."""
    with chart("step") as (figure, axes):
        for place, (key, label) in enumerate(keys.items()):
            if points := [(row["step"], row[key]) for row in rows if key in row]:
                axes.plot(*zip(*points, strict=True), label=label, clip_on=False, **style(place, len(points)))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.margins(x=0)
        axes.set_ylim(min(0.0, axes.dataLim.ymin) if axes.lines else 0, 1 if fraction else None)
        if fraction:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if gap:
            mark_gap(axes, *gap)
    return figure


def short_labels(names: Collection[str], width: int = 24) -> dict[str, str]:
    """Each name cut to fit beside a line, in such a way that no two come out the same."""

    def cut(name: str, start: int) -> str:
        if len(name) <= width:
            return name
        start = min(start, len(name) - width)
        return "…" * bool(start) + name[start : start + width] + "…" * (start + width < len(name))

    for start in range(0, max(map(len, names), default=1), 4):
        if len(set((labels := {name: cut(name, start) for name in names}).values())) == len(names):
            return labels
    return {name: f"{place}: {cut(name, 0)}" for place, name in enumerate(names, 1)}


def png(figure: Figure) -> bytes:
    data = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(data, format="png", dpi=min(150, 1500 / figure.get_figheight()), metadata={"Software": None})
    return data.getvalue()


def pdf(figure: Figure) -> bytes:
    """With TrueType fonts, since many publishers refuse Matplotlib's usual Type 3."""
    data = io.BytesIO()
    with matplotlib.rc_context(_STYLE | {"pdf.fonttype": 42}):
        figure.savefig(data, format="pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None})
    return data.getvalue()


@lru_cache(64)
def svg(figure: Figure) -> str:
    """A figure is drawn once, for the page, its export and a notebook's card."""
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
