"""Describes a drawing as plotly's traces and layout, for zoom and hover.

They are plain dicts, because plotly's own classes take 0.7 s to check those of one day's report.
"""

import html
import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import polars as pl
from rich.cells import cell_len

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.drawing import Axis, Drawing, Rows, fit_name, wrap_text
from rubyperf_analysis.charts.marks import SPAN_OPACITY, Boxes, Dots, Heatmap, Label, Line, Mark, Span
from rubyperf_analysis.common.text import make_printable

Json = dict[str, Any]

_TITLE_LINE_PIXELS, _NOTE_LINE_PIXELS, _LEGEND_PIXELS, _BOTTOM_PIXELS = 21, 17, 28, 56
_TITLE_COLUMNS, _NOTE_COLUMNS, _HOVER_COLUMNS = 92, 132, 110
_COLOUR_STOPS = 8
_ZOOMED_TICKS = 4
"""With more, plotly labels every digit of a log axis, and the labels run together."""
_SI_PREFIXES = {-3: "n", -2: "µ", -1: "m", 1: "k", 2: "M", 3: "G", 4: "T"}


def describe_figure(drawing: Drawing, *, bare: bool = False) -> Json:
    """A `bare` figure has no title, notes or legend, since a page sets those as text, which wraps."""
    title = [] if bare or not drawing.title else wrap_text(drawing.title, _TITLE_COLUMNS)
    notes = [] if bare or not drawing.note else wrap_text(drawing.note, _NOTE_COLUMNS)
    has_legend = bool(drawing.legend) and not bare
    heading = _TITLE_LINE_PIXELS * len(title) + _NOTE_LINE_PIXELS * len(notes) + _LEGEND_PIXELS * has_legend
    top = heading + (8 if bare else 24)
    height, y = top + drawing.height + _BOTTOM_PIXELS, drawing.y
    figures = y.figures if isinstance(y, Rows) else ()
    layout = {
        "height": height,
        "margin": {"t": top, "b": _BOTTOM_PIXELS, "l": 30, "r": 36 + 6.5 * max(map(cell_len, figures), default=0)},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": palette.INK},
        "paper_bgcolor": palette.PAPER,
        "plot_bgcolor": palette.PAPER,
        "title": {
            "text": _escape_lines(title),
            "font": {"size": 16},
            "subtitle": {"text": _escape_lines(notes), "font": {"size": 12, "color": palette.QUIET}},
            "x": 0.012,
            "xanchor": "left",
            "y": 1 - 26 / height,
            "yanchor": "bottom",
        },
        "showlegend": has_legend,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "modebar": {"orientation": "v", "remove": ["select", "lasso", "autoscale"]},
        "barmode": "overlay",
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": palette.PAPER, "font": {"color": palette.INK}, "align": "left"},
        # A label that does not fit is hidden, and comes back on zooming in.
        "uniformtext": {"mode": "hide", "minsize": 10},
        "xaxis": _describe_zoomable_axis(drawing.x, bare=bare),
        "yaxis": (_describe_rows(y) if isinstance(y, Rows) else _describe_axis(y)) | {"fixedrange": True},
        "shapes": [_describe_span(mark, drawing) for mark in drawing.marks if isinstance(mark, Span)],
        "annotations": [
            *(_describe_label(mark, drawing) for mark in drawing.marks if isinstance(mark, Label)),
            *(_describe_row_figure(row, text) for row, text in enumerate(figures)),
        ],
    }
    data = [_describe_icicle(drawing)] if drawing.tree else describe_traces(drawing, drawing.marks)
    return {"data": data, "layout": layout}


def describe_traces(drawing: Drawing, marks: Sequence[Mark]) -> list[Json]:
    legend, traces = drawing.legend, []
    for mark in marks:
        match mark:
            case Heatmap():
                trace = _describe_heatmap(mark)
            case Boxes():
                trace = _describe_boxes(mark)
            case Line() | Dots():
                trace = _describe_points(mark)
            case _:
                continue
        entry = {"name": _escape(mark.name), "legendgroup": mark.colour + mark.name}
        traces.append(trace | entry | {"showlegend": legend.get(mark.name) is mark})
    return traces


def _describe_boxes(mark: Boxes) -> Json:
    x0, x1, y0, y1 = (mark.table[name].cast(pl.Float64).to_numpy() for name in ("x0", "x1", "y0", "y1"))
    outline = {"color": palette.PAPER, "width": 0.5 * mark.outlined}
    return _describe_hover(mark.table) | {
        "type": "bar",
        "orientation": "h",
        "base": x0,
        "x": x1 - x0,
        "y": ((y0 + y1) / 2).round(4).tolist(),
        "width": (y1 - y0).round(4).tolist(),
        # Plotly widens an opaque bar to a whole pixel, which would make a microsecond's wait look like a long one.
        "marker": {"color": _add_opacity(mark.colour, 0.99), "line": outline},
    }


def _describe_points(mark: Line | Dots) -> Json:
    table = mark.table
    points = _describe_hover(table) | {"type": "scatter", "x": table["x"].to_list(), "y": table["y"].to_list()}
    if isinstance(mark, Dots):
        symbol, size = "circle-open" if mark.shape == "ring" else mark.shape, 12 if mark.shape == "diamond" else 9
        return points | {"mode": "markers", "marker": {"color": mark.colour, "symbol": symbol, "size": size}}
    mode = "lines+markers" if mark.marks_points and "hover" in table else "lines"
    line = {"color": mark.colour, "dash": mark.dash, "width": mark.width * 1.3}
    return points | {"mode": mode, "line": line, "marker": {"size": 4}}


def _describe_heatmap(mark: Heatmap) -> Json:
    """Plotly has no logarithmic scale of colour, so the scale's stops are placed at powers."""
    fullest = mark.fullest
    stops = [
        ((fullest**part - 1) / (fullest - 1), _add_opacity(mark.colour, mark.faintest + (1 - mark.faintest) * part))
        for part in (step / _COLOUR_STOPS for step in range(_COLOUR_STOPS + 1))
    ]
    counts, names = mark.counts.astype(int).tolist(), map(_escape, mark.row_names)
    return {
        "type": "heatmap",
        "x": list(mark.x),
        "y": list(mark.y),
        "z": [[count or None for count in row] for row in counts],
        "text": [[name if count else "" for count in row] for name, row in zip(names, counts, strict=True)],
        "hovertemplate": "%{z:,} took %{text}<br>%{x}<extra>%{fullData.name}</extra>",
        "hoverongaps": False,
        "colorscale": stops,
        "zmin": 1,
        "zmax": fullest,
        "showscale": False,
    }


def _describe_icicle(drawing: Drawing) -> Json:
    """A flame graph in which a click fills the width with a frame, and the bar above leads back."""
    parts = (mark.table.with_columns(colour=pl.lit(mark.colour)) for mark in drawing.marks if isinstance(mark, Boxes))
    boxes, callers, parents = pl.concat(parts).sort("order"), {-1: ""}, []
    for index, level in enumerate(boxes["y0"]):
        parents.append(callers[level - 1])
        callers[level] = str(index)
    return _describe_hover(boxes) | {
        "type": "icicle",
        "ids": list(map(str, range(boxes.height))),
        "parents": parents,
        "labels": [_escape(fit_name(label, 70)) for label in boxes["label"]],
        # Plotly draws nothing if rounding lets callees exceed their caller.
        "values": ((boxes["x1"] - boxes["x0"]) * (1 - 1e-9 * boxes["y0"])).to_list(),
        "branchvalues": "total",
        "sort": False,
        "tiling": {"orientation": "v", "pad": 0},
        "marker": {"colors": boxes["colour"].to_list(), "line": {"color": palette.PAPER, "width": 0.5}},
        "leaf": {"opacity": 1},
        "textfont": {"size": 10},
    }


def _describe_hover(table: pl.DataFrame) -> Json:
    if "hover" not in table:
        return {"hoverinfo": "skip"}
    texts = [_escape_lines(fit_name(line, _HOVER_COLUMNS) for line in each or ()) for each in table["hover"].to_list()]
    return {"hovertext": texts, "hoverinfo": "text"}


def _describe_span(span: Span, drawing: Drawing) -> Json:
    """Its outline keeps a span of a few seconds visible in a day."""
    place = {"type": "rect", "x0": span.x0, "x1": span.x1, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    look = {"fillcolor": _add_opacity(span.colour, SPAN_OPACITY), "line": {"color": span.colour, "width": 0.5}}
    return place | look | {"name": _escape(span.name), "showlegend": drawing.legend.get(span.name) is span}


def _describe_label(label: Label, drawing: Drawing) -> Json:
    """A label at the left edge names a band or a level line, and so stays there on a zoom."""
    return {
        "text": _escape(label.text),
        **({"xref": "paper", "x": 0} if label.x == drawing.x.low else {"x": _place_on(drawing.x, label.x)}),
        "y": _place_on(drawing.y, label.y),
        "xanchor": "right" if label.leftwards else "left",
        "xshift": -2 if label.leftwards else 2,
        "font": {"size": 11, "color": palette.darken_for_text(label.colour)},
        "showarrow": False,
        "bgcolor": "rgba(255,255,255,0.85)",
        "borderpad": 0,
    }


def _describe_row_figure(row: int, text: str) -> Json:
    place = {"name": "figure", "xref": "paper", "x": 1, "xanchor": "left", "xshift": 6, "y": row, "showarrow": False}
    return {"text": _escape(text), "font": {"size": 11, "color": palette.QUIET}, **place}


def _describe_rows(rows: Rows) -> Json:
    return {
        "tickvals": list(range(len(rows.names))),
        "ticktext": [_escape(fit_name(name)) for name in rows.names],
        "range": [len(rows.names) - 0.5, -0.5],
        "showgrid": False,
        "zeroline": False,
        "automargin": True,
        "ticklabelstandoff": 6,
    }


def _describe_axis(axis: Axis) -> Json:
    ticks: Json = {"exponentformat": "none"}
    if axis.ticks is not None:
        ticks = {"tickvals": [at for at, _ in axis.ticks], "ticktext": [_escape(text) for _, text in axis.ticks]}
    return ticks | {
        "title": {"text": _escape(axis.label), "font": {"size": 12, "color": palette.QUIET}, "standoff": 10},
        "type": "log" if axis.log else "date" if isinstance(axis.low, datetime) else "linear",
        "range": [_place_on(axis, axis.low), _place_on(axis, axis.high)],
        "gridcolor": palette.GRID,
        "zeroline": False,
        "automargin": True,
        "tickfont": {"color": palette.QUIET},
    }


def _describe_zoomable_axis(axis: Axis, *, bare: bool) -> Json:
    """Our own ticks may all lie outside a zoom, so plotly is told how to label its own.

    A page switches to plotly's ticks on a zoom. Jupyter cannot, and has them from the start, unless one of ours stands
    for zero on a log axis.
    """
    made: Json = _describe_axis(axis) | {"showline": True, "linecolor": palette.GREY}
    if axis.unit is None:
        return made
    formats = {"%": {"tickformat": "~%"}, "x": {"tickformat": "~g", "ticksuffix": "x"}}
    made |= formats.get(axis.unit, {"tickformat": ".3~s", "ticksuffix": axis.unit})
    mode = "array" if bare or "0" in made["ticktext"] else "auto"
    return made | {"tickmode": mode, "nticks": _ZOOMED_TICKS, "labelalias": _add_unit_to_minor_labels(axis)}


def _add_unit_to_minor_labels(axis: Axis) -> dict[str, str]:
    """Between two powers of ten, plotly leaves the suffix out, and so 30 ms would read "30m"."""
    assert isinstance(axis.low, float) and isinstance(axis.high, float)
    labels = []
    for power in range(math.floor(math.log10(axis.low)), math.ceil(math.log10(axis.high))):
        thousands, rest = (0, power) if axis.unit == "x" else divmod(power, 3)
        labels += [f"{digit * 10.0**rest:g}{_SI_PREFIXES.get(thousands, '')}" for digit in range(2, 10)]
    return {label: f"{label}{axis.unit}" for label in labels}


def _place_on(axis: Axis | Rows, value: float | datetime) -> float | datetime:
    """On a log axis plotly takes ranges and annotations, but not data, as powers of ten."""
    return math.log10(value) if isinstance(axis, Axis) and axis.log and not isinstance(value, datetime) else value


def _escape(plain: str) -> str:
    """Plotly reads some HTML in every text, and TeX between dollars."""
    return html.escape(make_printable(plain), quote=False).replace("$", "&#36;")


def _escape_lines(lines: Iterable[str]) -> str:
    return "<br>".join(map(_escape, lines))


def _add_opacity(colour: str, opacity: float) -> str:
    return "rgba({}, {}, {}, {:.3g})".format(*bytes.fromhex(colour[1:]), opacity)
