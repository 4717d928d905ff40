"""Draws with plotly, for zoom and hover."""

import html
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import plotly.graph_objects as go
import polars as pl
from rich.cells import cell_len

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.drawing import (
    SPAN_OPACITY,
    Axis,
    Boxes,
    Dots,
    Drawing,
    Heatmap,
    Label,
    Mark,
    Rows,
    Span,
    fit_name,
    wrap_text,
)
from rubyperf_analysis.common.printable import printable

_TITLE_LINE, _NOTE_LINE, _LEGEND, _BELOW = 21, 17, 28, 56
_HOVER_COLUMNS, _COLOUR_STOPS = 110, 8
_ZOOMED_TICKS = 4
"""With more, plotly labels every digit of a log axis, and the labels run together."""
_SI_PREFIXES = {-3: "n", -2: "µ", -1: "m", 1: "k", 2: "M", 3: "G", 4: "T"}
_SHAPES = {"circle": "circle", "diamond": "diamond", "square": "square", "ring": "circle-open"}


def _escape(plain: str) -> str:
    """Plotly reads some HTML in every text, and TeX between dollars."""
    return html.escape(printable(plain), quote=False).replace("$", "&#36;")


def _escape_lines(lines: list[str]) -> str:
    return "<br>".join(map(_escape, lines))


def _hover(table: pl.DataFrame) -> dict[str, Any]:
    if "hover" not in table:
        return {"hoverinfo": "skip"}
    texts = [
        _escape_lines([fit_name(line, _HOVER_COLUMNS) for line in hover or ()]) for hover in table["hover"].to_list()
    ]
    return {"hovertext": texts, "hoverinfo": "text"}


def plotly_figure(drawing: Drawing, *, bare: bool = False) -> go.Figure:
    """A page sets the title, the notes and the legend of a `bare` figure as text, which wraps."""
    title, notes = (
        [] if bare or not text else wrap_text(text, columns)
        for text, columns in ((drawing.title, 92), (drawing.note, 132))
    )
    has_legend = bool(drawing.legend) and not bare
    above = (8 if bare else 24) + _TITLE_LINE * len(title) + _NOTE_LINE * len(notes) + _LEGEND * has_legend
    height = above + drawing.height + _BELOW
    figures = drawing.y.figures if isinstance(drawing.y, Rows) else ()
    layout = {
        "template": "none",
        "height": height,
        "margin": {"t": above, "b": _BELOW, "l": 30, "r": 36 + 6.5 * max(map(cell_len, figures), default=0)},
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
        "xaxis": _zoomable_axis(drawing.x, bare=bare),
        "yaxis": _rows(drawing.y) if isinstance(drawing.y, Rows) else _axis(drawing.y) | {"fixedrange": True},
        "shapes": [_shade(mark, drawing) for mark in drawing.marks if isinstance(mark, Span)],
        "annotations": [
            *(_label(mark, drawing) for mark in drawing.marks if isinstance(mark, Label)),
            *(_figure_beside(row, text) for row, text in enumerate(figures)),
        ],
    }
    return go.Figure([_icicle(drawing)] if drawing.tree else plotly_traces(drawing, drawing.marks), layout)


def plotly_traces(drawing: Drawing, marks: Sequence[Mark]) -> list[Any]:
    return [_trace(mark, drawing) for mark in marks if not isinstance(mark, Label | Span)]


def _shade(span: Span, drawing: Drawing) -> dict[str, Any]:
    """Its outline keeps a span of a few seconds visible in a day."""
    place = {"type": "rect", "x0": span.x0, "x1": span.x1, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    look = {"fillcolor": _with_opacity(span.colour, SPAN_OPACITY), "line": {"color": span.colour, "width": 0.5}}
    return place | look | {"name": _escape(span.name), "showlegend": drawing.legend.get(span.name) is span}


def _heatmap(mark: Heatmap, is_listed: bool) -> go.Heatmap:
    """Plotly has no logarithmic scale of colour, so the scale's stops are placed at powers."""
    fullest = mark.fullest
    stops = [
        ((fullest**part - 1) / (fullest - 1), _with_opacity(mark.colour, mark.faintest + (1 - mark.faintest) * part))
        for part in (step / _COLOUR_STOPS for step in range(_COLOUR_STOPS + 1))
    ]
    counts = [[int(count) or None for count in row] for row in mark.counts]
    return go.Heatmap(
        x=list(mark.x),
        y=list(mark.y),
        z=counts,
        text=[
            [_escape(name) if count else "" for count in row] for name, row in zip(mark.row_names, counts, strict=True)
        ],
        hovertemplate="%{z:,} took %{text}<br>%{x}<extra>%{fullData.name}</extra>",
        hoverongaps=False,
        colorscale=stops,
        zmin=1,
        zmax=fullest,
        showscale=False,
        name=_escape(mark.name),
        legendgroup=mark.colour + mark.name,
        showlegend=is_listed,
    )


def _icicle(drawing: Drawing) -> go.Icicle:
    """A click fills the width with a frame, and the bar above leads back."""
    parts = (mark.table.with_columns(colour=pl.lit(mark.colour)) for mark in drawing.marks if isinstance(mark, Boxes))
    boxes, callers, parents = pl.concat(parts).sort("order"), {-1: ""}, []
    for index, level in enumerate(boxes["y0"]):
        parents.append(callers[level - 1])
        callers[level] = str(index)
    return go.Icicle(
        ids=list(map(str, range(boxes.height))),
        parents=parents,
        labels=[_escape(fit_name(label, 70)) for label in boxes["label"]],
        # Plotly draws nothing if rounding lets callees exceed their caller.
        values=((boxes["x1"] - boxes["x0"]) * (1 - 1e-9 * boxes["y0"])).to_list(),
        branchvalues="total",
        sort=False,
        tiling={"orientation": "v", "pad": 0},
        marker={"colors": boxes["colour"].to_list(), "line": {"color": palette.PAPER, "width": 0.5}},
        leaf={"opacity": 1},
        textfont={"size": 10},
        **_hover(boxes),
    )


def _position(axis: Axis | Rows, value: float | datetime) -> float | datetime:
    """On a log axis plotly takes ranges and annotations, but not data, as powers of ten."""
    return math.log10(value) if isinstance(axis, Axis) and axis.log and not isinstance(value, datetime) else value


def _axis(axis: Axis) -> dict[str, Any]:
    ticks = {
        "tickvals": [at for at, _ in axis.ticks or ()],
        "ticktext": [_escape(text) for _, text in axis.ticks or ()],
    }
    return {
        "title": {"text": _escape(axis.label), "font": {"size": 12, "color": palette.QUIET}, "standoff": 10},
        "type": "log" if axis.log else "date" if isinstance(axis.low, datetime) else "linear",
        "range": [_position(axis, axis.low), _position(axis, axis.high)],
        **({"exponentformat": "none"} if axis.ticks is None else ticks),
        "gridcolor": palette.GRID,
        "zeroline": False,
        "automargin": True,
        "tickfont": {"color": palette.QUIET},
    }


def _zoomable_axis(axis: Axis, *, bare: bool) -> dict[str, Any]:
    """Our own ticks may all lie outside a zoom, so plotly is told how to label its own.

    A page switches to plotly's ticks on a zoom. Jupyter cannot, and has them from the start, unless one of ours stands
    for zero on a log axis.
    """
    made: dict[str, Any] = _axis(axis) | {"showline": True, "linecolor": palette.GREY}
    if axis.unit is None:
        return made
    formats = {"%": {"tickformat": "~%"}, "x": {"tickformat": "~g", "ticksuffix": "x"}}
    made |= formats.get(axis.unit, {"tickformat": ".3~s", "ticksuffix": axis.unit})
    return made | {
        "tickmode": "array" if bare or "0" in made["ticktext"] else "auto",
        "nticks": _ZOOMED_TICKS,
        "labelalias": _add_unit_to_minor_labels(axis),
    }


def _add_unit_to_minor_labels(axis: Axis) -> dict[str, str]:
    """Between two powers of ten, plotly leaves the suffix out, and so 30 ms would read "30m"."""
    assert isinstance(axis.low, float) and isinstance(axis.high, float)
    labels = []
    for power in range(math.floor(math.log10(axis.low)), math.ceil(math.log10(axis.high))):
        thousands, rest = (0, power) if axis.unit == "x" else divmod(power, 3)
        labels += [f"{digit * 10.0**rest:g}{_SI_PREFIXES.get(thousands, '')}" for digit in range(2, 10)]
    return {label: f"{label}{axis.unit}" for label in labels}


def _rows(rows: Rows) -> dict[str, Any]:
    return {
        "tickvals": list(range(len(rows.names))),
        "ticktext": [_escape(fit_name(name)) for name in rows.names],
        "range": [len(rows.names) - 0.5, -0.5],
        "showgrid": False,
        "zeroline": False,
        "automargin": True,
        "fixedrange": True,
        "ticklabelstandoff": 6,
    }


def _label(label: Label, drawing: Drawing) -> dict[str, Any]:
    """One at the left edge names a band or a level line, and so stays there on a zoom."""
    return {
        "text": _escape(label.text),
        **({"xref": "paper", "x": 0} if label.x == drawing.x.low else {"x": _position(drawing.x, label.x)}),
        "y": _position(drawing.y, label.y),
        "xanchor": "right" if label.leftwards else "left",
        "xshift": -2 if label.leftwards else 2,
        "font": {"size": 11, "color": palette.as_text(label.colour)},
        "showarrow": False,
        "bgcolor": "rgba(255,255,255,0.85)",
        "borderpad": 0,
    }


def _figure_beside(row: int, text: str) -> dict[str, Any]:
    place = {"name": "figure", "xref": "paper", "x": 1, "xanchor": "left", "xshift": 6, "y": row, "showarrow": False}
    return {"text": _escape(text), "font": {"size": 11, "color": palette.QUIET}, **place}


def _trace(mark: Mark, drawing: Drawing) -> Any:
    assert not isinstance(mark, Label | Span)
    is_listed = drawing.legend.get(mark.name) is mark
    if isinstance(mark, Heatmap):
        return _heatmap(mark, is_listed)
    table = mark.table
    shared = {
        "name": _escape(mark.name),
        "legendgroup": mark.colour + mark.name,
        "showlegend": is_listed,
        **_hover(table),
    }
    if isinstance(mark, Boxes):
        x0, x1, y0, y1 = (table[name].cast(pl.Float64).to_numpy() for name in ("x0", "x1", "y0", "y1"))
        # Plotly widens an opaque bar to a whole pixel, which would make a microsecond's wait look like a long one.
        marker = {
            "color": _with_opacity(mark.colour, 0.99),
            "line": {"color": palette.PAPER, "width": 0.5 * mark.outlined},
        }
        placed = {
            "orientation": "h",
            "base": x0,
            "x": x1 - x0,
            **{name: each.round(4).tolist() for name, each in (("y", (y0 + y1) / 2), ("width", y1 - y0))},
        }
        return go.Bar(marker=marker, **placed, **shared)
    shared |= {"x": table["x"].to_list(), "y": table["y"].to_list()}
    if isinstance(mark, Dots):
        size = 12 if mark.shape == "diamond" else 9
        return go.Scatter(
            mode="markers", marker={"color": mark.colour, "symbol": _SHAPES[mark.shape], "size": size}, **shared
        )
    line = {"color": mark.colour, "dash": mark.dash, "width": mark.width * 1.3}
    return go.Scatter(
        mode="lines+markers" if mark.marks_points and "hover" in table else "lines",
        line=line,
        marker={"size": 4},
        **shared,
    )


def _with_opacity(colour: str, opacity: float) -> str:
    return "rgba({}, {}, {}, {:.3g})".format(*bytes.fromhex(colour[1:]), opacity)
