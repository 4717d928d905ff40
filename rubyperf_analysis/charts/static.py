"""Draws with matplotlib, without pyplot and its global state."""

import functools
import io
import math
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colors, dates, font_manager, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis as DrawnAxis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.transforms import Bbox, TransformedBbox
from rich.cells import cell_len

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.drawing import Axis, Drawing, Rows, fit_name, wrap_text
from rubyperf_analysis.charts.marks import SPAN_OPACITY, Boxes, Dots, Heatmap, Label, Mark, Span

_WIDTH_PIXELS, _DPI = 1000, 100
_TITLE_LINE_PIXELS, _NOTE_LINE_PIXELS, _LEGEND_PIXELS, _BOTTOM_PIXELS = 23, 16, 26, 56
_LABEL_COLUMNS = 138
_DASHES = {"solid": "-", "dash": "--", "dot": ":"}
_SHAPES = {"circle": "o", "diamond": "D", "square": "s", "ring": "o"}
_SPELLED_OUT = "Characters that no installed font has are shown as code points; plot(interactive=True) shows them."
_BUNDLED_FONT = "DejaVu Sans"
_CJK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans JP", "Source Han Sans JP", "Source Han Sans", "Hiragino Sans"),
    *("Hiragino Kaku Gothic ProN", "Yu Gothic", "Meiryo", "MS Gothic", "IPAexGothic", "IPAGothic", "TakaoGothic"),
    *("VL Gothic", "PingFang SC", "Microsoft YaHei", "Malgun Gothic", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    "Arial Unicode MS",
)
_LEGEND_LETTERS, _KEY_LETTERS = 135, 9
"""A line of the legend holds this many letters, and each entry's key and gap take the room of this many."""


class _ShownFigure(Figure):
    """Jupyter shows a plain Figure only once pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        return as_png(self)


def as_png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=_DPI, metadata={"Software": None})
    return image.getvalue()


def draw_figure(drawing: Drawing) -> Figure:
    title = wrap_text(spell_out_missing(drawing.title), 88)
    note = " ".join(filter(None, [drawing.note, _SPELLED_OUT if _lacks_fonts(drawing) else ""]))
    notes = wrap_text(spell_out_missing(note), 150) if note else []
    legend_lines = math.ceil(sum(len(name) + _KEY_LETTERS for name in drawing.legend) / _LEGEND_LETTERS)
    heading = 14 + _TITLE_LINE_PIXELS * len(title) + _NOTE_LINE_PIXELS * len(notes)
    height = heading + _LEGEND_PIXELS * legend_lines + drawing.height + _BOTTOM_PIXELS
    made = _ShownFigure(figsize=(_WIDTH_PIXELS / _DPI, height / _DPI), dpi=_DPI, facecolor=palette.PAPER)
    FigureCanvasAgg(made)
    made.set_layout_engine(
        "constrained", rect=(0.006, 0, 0.988, 1 - (heading + _LEGEND_PIXELS * legend_lines) / height)
    )
    made.suptitle("\n".join(title), x=0.012, y=1 - 10 / height, ha="left", **_make_font(13))
    below_title = 1 - (12 + _TITLE_LINE_PIXELS * len(title)) / height
    made.text(0.012, below_title, "\n".join(notes), va="top", **_make_font(8.5, palette.QUIET))
    axes = made.add_subplot(facecolor=palette.PAPER)
    drawn = {mark: _draw_mark(axes, mark, drawing) for mark in drawing.marks}
    _draw_frame(axes, drawing)
    if legend_lines:
        handles, names = [drawn[mark] for mark in drawing.legend.values()], list(drawing.legend)
        corner = (0.006, 1 - (heading - 2) / height)
        columns = math.ceil(len(names) / legend_lines)
        legend = made.legend(
            handles, names, loc="upper left", bbox_to_anchor=corner, ncols=columns, frameon=False, fontsize=9
        )
        for text in legend.get_texts():
            text.update(_make_font(9))
    return made


def _make_font(size: float, colour: str = palette.INK) -> dict[str, Any]:
    return {"fontsize": size, "color": colour, "fontfamily": font_families(), "parse_math": False, "usetex": False}


def _lacks_fonts(drawing: Drawing) -> bool:
    labels = (mark.table["label"] for mark in drawing.marks if isinstance(mark, Boxes) and "label" in mark.table)
    names = drawing.y.names if isinstance(drawing.y, Rows) else ()
    text = "".join({*drawing.title, *"".join(names), *"".join("".join(each) for each in labels)})
    return spell_out_missing(text) != text


def _draw_mark(axes: Axes, mark: Mark, drawing: Drawing) -> Artist:
    if isinstance(mark, Label):
        side = -1 if mark.leftwards else 1
        spot: Any = (mark.x, mark.y)
        return axes.annotate(
            spell_out_missing(mark.text),
            spot,
            xytext=(3 * side, 0),
            textcoords="offset points",
            ha="right" if mark.leftwards else "left",
            va="center",
            bbox={"facecolor": palette.PAPER, "edgecolor": "none", "pad": 1, "alpha": 0.85},
            **_make_font(8.5, palette.darken_for_text(mark.colour)),
        )
    if isinstance(mark, Boxes):
        return _draw_boxes(axes, mark, drawing.x)
    if isinstance(mark, Span):
        ends: Any = (mark.x0, mark.x1)
        return axes.axvspan(*ends, color=mark.colour, alpha=SPAN_OPACITY, linewidth=0.5, zorder=0.6)
    if isinstance(mark, Heatmap):
        shades = colors.LinearSegmentedColormap.from_list("", [(mark.colour, mark.faintest), (mark.colour, 1)])
        norm = colors.LogNorm(1, mark.fullest)
        axes.pcolormesh(np.array(mark.x), mark.y, mark.counts, cmap=shades, norm=norm)
        return Patch(facecolor=mark.colour)
    style: dict[str, Any]
    if isinstance(mark, Dots):
        face = palette.PAPER if mark.shape == "ring" else mark.colour
        size = 8.5 if mark.shape == "diamond" else 6
        style = {"linestyle": "", "marker": _SHAPES[mark.shape], "markersize": size, "markerfacecolor": face}
    else:
        style = {"linestyle": _DASHES[mark.dash], "linewidth": mark.width, "markersize": 3}
        style["marker"] = "o" if mark.marks_points and "hover" in mark.table else ""
    return axes.plot(mark.table["x"].to_numpy(), mark.table["y"].to_numpy(), color=mark.colour, **style)[0]


def _draw_boxes(axes: Axes, mark: Boxes, x: Axis) -> Artist:
    edges = mark.table.select(pl.col("x0", "y0", "x1", "y1").cast(pl.Float64)).to_numpy()
    corners: Any = np.stack([edges[:, pair] for pair in ([0, 1], [2, 1], [2, 3], [0, 3])], axis=1)
    outline = {"edgecolors": palette.PAPER, "linewidths": 0.5} if mark.outlined else {"linewidths": 0}
    axes.add_collection(PolyCollection(corners, facecolors=mark.colour, **outline))
    if "label" in mark.table and not isinstance(x.high, datetime):
        for x0, x1, y0, y1, label in mark.table.select("x0", "x1", "y0", "y1", "label").rows():
            room, name = int((x1 - x0) / x.high * _LABEL_COLUMNS) - 1, spell_out_missing(label)
            if room >= min(6, cell_len(name)):
                font = _make_font(7.5, palette.choose_ink(mark.colour))
                text = axes.text(x0 + x.high / 400, (y0 + y1) / 2, fit_name(name, room), va="center_baseline", **font)
                text.set_in_layout(False)
                # Room is only an estimate, which wide letters exceed.
                text.set(clip_on=True, clip_box=TransformedBbox(Bbox([[x0, y0], [x1, y1]]), axes.transData))
    return Patch(facecolor=mark.colour)


def _draw_frame(axes: Axes, drawing: Drawing) -> None:
    limits: Any = (drawing.x.low, drawing.x.high)
    if drawing.x.log:
        axes.set_xscale("log")
    _draw_axis(axes.xaxis, drawing.x)
    axes.set_xlim(limits)
    if isinstance(drawing.y, Rows):
        places = range(len(drawing.y.names))
        axes.set_yticks(places, [fit_name(spell_out_missing(name)) for name in drawing.y.names], **_make_font(9))
        axes.set_ylim(len(places) - 0.5, -0.5)
        if drawing.y.figures:
            beside = axes.secondary_yaxis("right")
            beside.set_ticks(places, drawing.y.figures, **_make_font(8.5, palette.QUIET))
            beside.tick_params(length=0)
            beside.spines["right"].set_visible(False)
    else:
        limits = (drawing.y.low, drawing.y.high)
        if drawing.y.log:
            axes.set_yscale("log")
        _draw_axis(axes.yaxis, drawing.y)
        axes.set_ylim(limits)
    axes.set_axisbelow(True)
    axes.tick_params(length=0, pad=5)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(palette.GREY)


def _draw_axis(drawn: DrawnAxis, axis: Axis) -> None:
    drawn.set_label_text(axis.label, **_make_font(9, palette.QUIET))
    drawn.set_minor_locator(ticker.NullLocator())
    if axis.ticks is not None:
        drawn.set_ticks([value for value, _ in axis.ticks], [text for _, text in axis.ticks])
    elif isinstance(axis.low, datetime):
        locator = dates.AutoDateLocator(minticks=3, maxticks=9)  # type: ignore[no-untyped-call]
        formats = ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S"]
        starts = ["", "%Y", "%b %d", "%b %d", "%H:%M", "%H:%M:%S"]
        drawn.set_major_locator(locator)
        drawn.set_major_formatter(dates.ConciseDateFormatter(locator, None, formats, None, starts, False))  # type: ignore[no-untyped-call]
    else:
        drawn.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
    drawn.set_tick_params(labelsize=9, labelcolor=palette.QUIET)
    drawn.grid(True, color=palette.GRID, linewidth=0.8)


@functools.cache
def font_families() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [_BUNDLED_FONT, *(name for name in _CJK_FONTS if name in installed)]


@functools.cache
def _list_characters(family: str) -> frozenset[int]:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return frozenset(font_manager.get_font(path).get_charmap())


def spell_out_missing(text: str) -> str:
    """A code point such as \\u691c can be looked up and tells names apart, which an empty box cannot."""
    return "".join(
        each
        if each.isascii() or any(ord(each) in _list_characters(family) for family in font_families())
        else each.encode("unicode_escape").decode()
        for each in text
    )
